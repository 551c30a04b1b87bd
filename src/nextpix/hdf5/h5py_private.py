"""All that the filter takes from h5py's insides. Its test fails when h5py changes them."""

from typing import Any

from h5py import _objects

from nextpix.stores.creation import arguments_of

# HDF5 is not thread-safe. h5py holds this while a callback runs; any other caller must take it.
lock = _objects.phil


def shapes_if_chunks_were_guessed() -> tuple[Any, Any] | None:
    """The shape and largest shape of the dataset that h5py is creating, if it was given no chunks."""
    call = arguments_of("h5py", "make_new_dset")
    if call.get("chunks", ()) in (None, True) and call.get("shape"):
        return call["shape"], call.get("maxshape")
    return None
