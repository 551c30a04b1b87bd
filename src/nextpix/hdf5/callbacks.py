"""The filter as h5py's HDF5 library calls it."""

import _thread
import atexit
import contextvars
import ctypes
import sys
import warnings
from typing import Any

from h5py import h5f, h5z

from nextpix.errors import SettingsError
from nextpix.hdf5 import filter, h5py_private, library
from nextpix.hdf5.library import ffi, hdf5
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


@ffi.callback("set_local_t", error=-1, onerror=_interrupted)
def _set_local(creation_list: int, type_id: int, space_id: int) -> int:
    try:
        _complete_parameters(creation_list, type_id)
        return 0
    except Exception as error:
        message = filter.explain(error)
    library.push_error(message)
    return -1


def _complete_parameters(creation_list: int, type_id: int) -> None:
    words, chunks = library.filter_words(creation_list), library.chunk_shape(creation_list)
    if from_words(words).model_sha256 and not storing_model.get():
        raise SettingsError(NEEDS_THE_WRITER)
    first, *later = library.filter_ids(creation_list)
    fill = library.fill_bytes(creation_list, type_id)
    words = filter.complete(words, first, library.encoded_type(type_id), chunks, fill)
    filter.check_later_filters(later)
    # Optional: a mandatory filter that fails while a file closes loses the whole file.
    library.checked(hdf5.H5Pmodify_filter(creation_list, FILTER_ID, h5z.FLAG_OPTIONAL, len(words), words))
    if shapes := h5py_private.shapes_if_chunks_were_guessed():
        warn_of_slivers("h5py", shapes[0], chunks, shapes[1])


@ffi.callback("filter_t", error=0, onerror=_interrupted)
def _filter(flags: int, count: int, words: Any, size: int, capacity: Any, buffer: Any) -> int:
    """Replaces `buffer[0]` and returns its length; on failure leaves it alone and returns 0."""
    old = buffer[0]
    try:
        code = filter.decode if flags & h5z.FLAG_REVERSE else filter.encode
        # A copy: an error's traceback may keep a view alive after HDF5 has freed the memory.
        result = code(tuple(words[0:count]), ffi.buffer(old, size)[:], library.find_attribute)
        length = len(result)
        new = hdf5.H5allocate_memory(length, False)
        if not new:
            raise MemoryError(f"cannot allocate {length} bytes")
        ffi.memmove(new, result, length)
    except Exception as error:
        message = filter.explain(error)
    else:
        try:
            buffer[0], capacity[0] = new, length
            hdf5.H5free_memory(old)
        except KeyboardInterrupt:  # too late to fail: HDF5 would store the new bytes as raw samples
            _pending = _PendingInterrupt()
        return length
    if flags & h5z.FLAG_REVERSE:
        library.push_error(message)
    else:
        warnings.warn(f"a chunk is stored intact but uncompressed ({message})", RuntimeWarning, stacklevel=1)
    return 0


def _flush_open_files() -> None:
    """HDF5 would flush them after Python has gone, and crash in the filter."""
    with h5py_private.lock, limit_threads(1):  # no thread can start any more
        for identifier in library.open_ids(h5f.OBJ_FILE | h5f.OBJ_DATASET):
            hdf5.H5Fflush(identifier, h5f.SCOPE_LOCAL)


def register() -> None:
    name = ffi.new("char[]", _NAME)
    description = ffi.new("filter_class_t *", (1, FILTER_ID, 1, 1, name, ffi.NULL, _set_local, _filter))
    # HDF5 keeps these addresses after Python has freed its modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, description, _set_local, _filter)))
    h5z.register_filter(int(ffi.cast("uintptr_t", description)))
    atexit.register(_flush_open_files)
    forks.locks_around_calls.append(h5py_private.lock)
