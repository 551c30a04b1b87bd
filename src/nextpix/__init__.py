"""A learned codec for image arrays in zarr and HDF5."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextpix.errors import CorruptDataError, ModelError, NextpixError, SettingsError
from nextpix.runtime.forks import delays_forks

if TYPE_CHECKING:
    from nextpix.api import Noise, decode, encode, info, load_model
    from nextpix.measuring.noise import measure_noise

__all__ = [
    "CorruptDataError",
    "ModelError",
    "NextpixError",
    "Noise",
    "SettingsError",
    "decode",
    "encode",
    "info",
    "load_model",
    "measure_noise",
]


def __getattr__(name: str) -> Any:
    # On demand, so that `nextpix --help` does not wait for numpy and numba.
    if name in __all__:
        module = "nextpix.measuring.noise" if name == "measure_noise" else "nextpix.api"
        return getattr(delays_forks(import_module)(module), name)
    raise AttributeError(f"module 'nextpix' has no attribute {name!r}")
