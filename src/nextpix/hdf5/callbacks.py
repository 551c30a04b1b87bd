"""The filter as an HDF5 library in this process calls it."""

import _thread
import atexit
import contextvars
import ctypes
import functools
import sys
import warnings
from typing import Any

from h5py import h5f, h5z

from nextpix.errors import SettingsError
from nextpix.hdf5 import filter, h5py_private
from nextpix.hdf5.library import Hdf5Library, checked, ffi, hdf5
from nextpix.hdf5.parameters import FILTER_ID, from_words
from nextpix.runtime import forks
from nextpix.runtime.threads import limit_threads
from nextpix.stores.creation import warn_of_slivers

# HDF5 stores this with each dataset and shows it where the filter is missing.
_NAME = b"nextpix (to read this, install the Python package nextpix)"
NEEDS_THE_WRITER = (
    "h5py's create_dataset cannot store your model with the dataset, so nobody else could read it; "
    "use nextpix.hdf5.create_dataset(group, name, ..., model=...)"
)

storing_model = contextvars.ContextVar("storing_model", default=False)
_registered: set[int] = set()  # an address in each library; h5py and netCDF4 may share one
forks.locks_around_calls.append(h5py_private.lock)


class _PendingInterrupt:
    """Ctrl-C cannot pass through HDF5, so it is signalled again once the callback has returned.

    Python frees a local variable after its function's last instruction, and this destructor runs none.
    """

    __del__ = staticmethod(_thread.interrupt_main)


def _interrupted(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if not isinstance(error, Exception):  # else a warning that was made an error, which HDF5 cannot raise
        sys.unraisablehook = _pass_on_interrupt
        _pending = _PendingInterrupt()


def _pass_on_interrupt(event: Any, usual: Any = sys.unraisablehook) -> None:
    """The first Python code after the filter is often h5py's clean-up, which would swallow Ctrl-C."""
    if isinstance(event.exc_value, KeyboardInterrupt):
        _pending = _PendingInterrupt()
    else:
        usual(event)


def _set_local(library: Hdf5Library, creation_list: int, type_id: int, space_id: int) -> int:
    try:
        _complete_parameters(library, creation_list, type_id)
        return 0
    except Exception as error:
        message = filter.explain(error)
    library.push_error(message)
    return -1


def _complete_parameters(library: Hdf5Library, creation_list: int, type_id: int) -> None:
    words, chunks = library.filter_words(creation_list), library.chunk_shape(creation_list)
    if from_words(words).model_sha256 and not storing_model.get():
        raise SettingsError(NEEDS_THE_WRITER)
    first, *later = library.filter_ids(creation_list)
    fill = library.fill_bytes(creation_list, type_id)
    words = filter.complete(words, first, library.encoded_type(type_id), chunks, fill)
    filter.check_later_filters(later)
    # Optional: a mandatory filter that fails while a file closes loses the whole file.
    checked(library.H5Pmodify_filter(creation_list, FILTER_ID, h5z.FLAG_OPTIONAL, len(words), words))
    if shapes := h5py_private.shapes_if_chunks_were_guessed():
        warn_of_slivers("h5py", shapes[0], chunks, shapes[1])


def _filter(
    library: Hdf5Library, flags: int, count: int, words: Any, size: int, capacity: Any, buffer: Any
) -> int:
    """Replaces `buffer[0]` and returns its length; on failure leaves it alone and returns 0."""
    old = buffer[0]
    try:
        code = filter.decode if flags & h5z.FLAG_REVERSE else filter.encode
        # A copy: an error's traceback may keep a view alive after HDF5 has freed the memory.
        result = code(tuple(words[0:count]), ffi.buffer(old, size)[:], library.find_attribute)
        length = len(result)
        new = library.H5allocate_memory(length, False)
        if not new:
            raise MemoryError(f"cannot allocate {length} bytes")
        ffi.memmove(new, result, length)
    except Exception as error:
        message = filter.explain(error)
    else:
        try:
            buffer[0], capacity[0] = new, length
            library.H5free_memory(old)
        except KeyboardInterrupt:  # too late to fail: HDF5 would store the new bytes as raw samples
            _pending = _PendingInterrupt()
        return length
    if flags & h5z.FLAG_REVERSE:
        if library is not hdf5:  # netCDF says only "HDF error"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        library.push_error(message)
    else:
        warnings.warn(f"a chunk is stored intact but uncompressed ({message})", RuntimeWarning, stacklevel=1)
    return 0


def _flush_open_files(library: Hdf5Library) -> None:
    """HDF5 would flush them after Python has gone, and crash in the filter."""
    with h5py_private.lock, limit_threads(1):  # no thread can start any more
        for identifier in library.open_ids(h5f.OBJ_FILE | h5f.OBJ_DATASET):
            library.H5Fflush(identifier, h5f.SCOPE_LOCAL)


def register(*libraries: Hdf5Library) -> None:
    for library in libraries:
        if (address := int(ffi.cast("uintptr_t", library.H5Zregister))) not in _registered:
            _registered.add(address)
            _register(library)


def _register(library: Hdf5Library) -> None:
    name = ffi.new("char[]", _NAME)
    set_local = ffi.callback("set_local_t", functools.partial(_set_local, library), -1, _interrupted)
    code = ffi.callback("filter_t", functools.partial(_filter, library), 0, _interrupted)
    description = ffi.new("filter_class_t *", (1, FILTER_ID, 1, 1, name, ffi.NULL, set_local, code))
    # HDF5 keeps these addresses after Python has freed its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, description, set_local, code)))
    with h5py_private.lock:
        checked(library.H5Zregister(description))
    atexit.register(_flush_open_files, library)
