"""Makes the frozen stores, once, with release 0.1.0: `PYTHONPATH=tests python tests/frozen/make_stores.py`.

They stand for users' archives, so this refuses to replace them.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import zarr
from frozen.release import require_release
from frozen.store_digest import STORES, digest

import nextpix.hdf5
import nextpix.zarr
from nextpix import models


def cases():
    """Name, array and settings. A bound "with the codec" is given before there is data."""
    rows, columns = np.indices((40, 44))
    noise = np.random.default_rng(0).normal(0, 2, (2, 40, 44))
    field = 120 + 60 * np.sin(rows / 6) * np.cos(columns / 9) + noise
    gappy = field.astype("f4")
    gappy[:, :4, :9], gappy[1, 20, 20:24] = np.nan, [77, -1.5, 1e20, np.inf]
    shipped = models.shipped("intensity-fast")
    own = models.Model(shipped.role, shipped.params, {**shipped.tensors, "mark": np.ones(1, "u1")})
    for level in ("fast", "default", "max"):
        yield level, field.astype("u2"), {"level": level}
    yield "big-endian", (field - 120).astype(">i2"), {}
    yield "bool", field > 130, {}
    yield "labels", (field // 40).astype("u4") * 1001, {}
    yield "complex", (field + 1j * noise).astype("c8")[:1], {}
    yield "shipped-model", field.astype("u1"), {"model": "intensity-fast"}
    yield "users-model", field.astype("u1"), {"model": own}
    yield "abs-with-codec", gappy, {"abs_error": 0.1, "keep": (-1.5, 1e20, -3)}
    yield "rel-with-codec", gappy, {"rel_error": 0.01}
    yield "abs-written-once", gappy, {"abs_error": 0.1}
    yield "rms-written-once", field.astype("u1"), {"rms_error": 4}


def write_cases(create, fill_keyword):
    for name, array, settings in cases():
        options = {"chunks": (1, 40, 32), fill_keyword: np.array(77).astype(array.dtype)[()], **settings}
        if name.endswith("with-codec"):
            create(name, shape=array.shape, dtype=array.dtype, **options)[...] = array
        else:
            create(name, data=array, **options)


def main(folder=STORES):
    folder.mkdir()
    digests = {}
    zarr_stores = {
        "zarr2.zip": {"zarr_format": 2},
        "zarr2-f-order.zip": {"zarr_format": 2, "order": "F"},
        "zarr3.zip": {"zarr_format": 3},
        "zarr3-shards.zip": {"zarr_format": 3, "shards": (2, 40, 64)},
    }
    for file, options in zarr_stores.items():
        with tempfile.TemporaryDirectory() as scratch:
            group = zarr.create_group(scratch, zarr_format=options["zarr_format"])

            def create(name, group=group, options=options, **arguments):
                return nextpix.zarr.create_array(group, name=name, **options, **arguments)

            write_cases(create, "fill_value")
            digests[file] = {name: digest(array[...]) for name, array in sorted(group.arrays())}
            shutil.make_archive(str(folder / file).removesuffix(".zip"), "zip", scratch)
    with h5py.File(folder / "datasets.h5", "w") as file:
        write_cases(
            lambda name, **arguments: nextpix.hdf5.create_dataset(file, name, **arguments), "fillvalue"
        )
    with h5py.File(folder / "datasets.h5") as file:
        digests["datasets.h5"] = {name: digest(dataset[...]) for name, dataset in file.items()}
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    require_release()
    main(*map(Path, sys.argv[1:]))
