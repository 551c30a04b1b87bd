"""`doctor`: whether this installation can do each of its jobs, found by doing them."""

import functools
import importlib.metadata
import importlib.util
import io
import os
import platform
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextpix.errors import NextpixError

_LIBRARIES = ("numpy", "numba", "onnxruntime", "h5py", "zarr", "numcodecs")
_EXTRAS = {"train": "torch", "cluster": "distributed", "plot": "matplotlib", "s3": "s3fs", "serve": "aiohttp"}


@dataclass
class Finding:
    name: str
    status: str  # ok, warning, missing (an optional part) or broken
    detail: str


def doctor() -> list[Finding]:
    needed = {"versions": _versions, "models": _models, "codec": _codec, "zarr": _zarr, "h5py": _h5py}
    optional = {"native HDF5 plugin": _plugin, "other HDF5 filters": _other_filters, "threads": _threads}
    optional |= {f"extra: {name}": functools.partial(_extra, name) for name in _EXTRAS}
    optional["extra: formats"] = _formats
    return [
        _try(name, check, "broken" if name in needed else "missing")
        for name, check in (needed | optional).items()
    ]


def _try(name: str, check: Callable[[], str], on_failure: str) -> Finding:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            detail = check()
        except Exception as error:  # to report, not to stop at, is the point
            return Finding(name, on_failure, str(error) or type(error).__name__)
    doubts = [str(one.message) for one in caught if one.category is RuntimeWarning]
    return Finding(name, "warning", doubts[0]) if doubts else Finding(name, "ok", detail)


def _versions() -> str:
    found = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("nextpix", *_LIBRARIES))
    return f"{found}; Python {platform.python_version()} on {platform.system()} {platform.machine()}"


def _models() -> str:
    from nextpix.format import models
    from nextpix.format.models.shipped_names import INDEX

    return f"{len([models.shipped(name) for name in INDEX])} shipped models match their hashes"


def _image() -> np.ndarray:
    rows, columns = np.ogrid[:96, :96]
    return (1000 + 9 * rows + 5 * columns + np.random.default_rng(0).integers(0, 20, (96, 96))).astype(
        np.uint16
    )


def _expect(result: np.ndarray, array: np.ndarray) -> None:
    if not np.array_equal(result, array):
        raise NextpixError("a test image came back changed; do not use this installation")


def _codec() -> str:
    import nextpix

    for array in (_image(), _image() > 1600):
        _expect(nextpix.decode(nextpix.encode(array)), array)
    return "test images come back exactly, and onnxruntime agrees with the integer reference"


def _zarr() -> str:
    import numcodecs
    import zarr

    codec = numcodecs.get_codec({"id": "nextpix"})
    _expect(np.reshape(codec.decode(codec.encode(_image())), _image().shape), _image())
    if not hasattr(zarr, "create_array"):
        return "format 2 works; format 3 and converting zarr need: pip install 'nextpix[zarr3]'"
    array = zarr.create_array(
        {}, data=_image(), chunks=(96, 96), serializer={"name": "nextpix"}, compressors=None
    )
    _expect(np.asarray(array[...]), _image())
    return "formats 2 and 3 work"


def _h5py() -> str:
    import h5py

    from nextpix import hdf5

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        hdf5.create_dataset(file, "image", data=_image())
    with h5py.File(content, "r") as file:
        _expect(file["image"][...], _image())
    return f"filter {hdf5.FILTER_ID} works with HDF5 {h5py.version.hdf5_version}"


def _plugin() -> str:
    from nextpix.hdf5 import plugin

    plugin.check()
    is_set = str(plugin.path()) in os.environ.get("HDF5_PLUGIN_PATH", "").split(os.pathsep)
    return f"works, in {plugin.path()}" + "; to use it, export HDF5_PLUGIN_PATH=$(nextpix plugin-path)" * (
        not is_set
    )


def _other_filters() -> str:
    import hdf5plugin

    return ", ".join(hdf5plugin.get_config().registered_filters)


def _threads() -> str:
    from nextpix.runtime.threads import thread_count

    return f"up to {thread_count()} for one large chunk; NEXTPIX_THREADS changes that"


def _formats() -> str:
    from nextpix.convert.formats import FORMATS, extra

    if lacking := [format.title for format in FORMATS if not extra.is_installed(format)]:
        raise NextpixError(f"optional, for {', '.join(lacking)}: {extra.INSTALL}")
    return ", ".join(format.title for format in FORMATS if format.library)


def _extra(name: str) -> str:
    if importlib.util.find_spec(_EXTRAS[name]) is None:
        raise NextpixError(f"optional: pip install 'nextpix[{name}]'")
    return f"{_EXTRAS[name]} {importlib.metadata.version(_EXTRAS[name])}"
