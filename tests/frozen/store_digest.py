"""How the content of the frozen stores, and of the first release's archive, is pinned."""

import hashlib

import h5py
import numpy as np
import zarr
from frozen.release import FIRST

import nextpix.hdf5  # noqa: F401

ARCHIVE, ARCHIVE_VALUES = FIRST.stores / "archive.tar.gz", FIRST.stores / "archive-values.json"


def digest(array):
    """Of the shape and values, whatever the byte order."""
    little = np.asarray(array, array.dtype.newbyteorder("<"))
    return hashlib.sha256(f"{little.dtype.str}{little.shape}".encode() + little.tobytes()).hexdigest()


def digests_in_archive(folder):
    """Of each array of numbers, as h5py or zarr reads it."""
    found = {}

    def note(store, name, array):
        # A long double has padding bits, and Windows has none.
        if name != "long" and getattr(array, "shape", None) and array.dtype.kind in "biufc":
            found[f"{store}:{name}"] = digest(array[...])

    for store in ("scan.h5", "climate/model.nc"):
        with h5py.File(folder / store) as file:
            file.visititems(lambda name, member, store=store: note(store, name, member))
    for path in folder.glob("*.zarr"):
        for document in [*path.rglob(".zarray"), *path.rglob("zarr.json")]:
            note(
                path.name, document.parent.relative_to(path).as_posix(), zarr.open(document.parent, mode="r")
            )
    return dict(sorted(found.items()))
