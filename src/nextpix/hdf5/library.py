"""The parts of h5py's own HDF5 library that h5py does not expose, or that a filter cannot use through it.

Freeing an h5py object clears HDF5's error stack, so the callbacks hold plain ids instead.
"""

from typing import Any

import cffi
from h5py import h5f, h5z

from nextpix.errors import NextpixError
from nextpix.hdf5 import virtual
from nextpix.hdf5.parameters import FILTER_ID

ffi = cffi.FFI()
ffi.cdef("""
    typedef int64_t hid_t;
    typedef int (*set_local_t)(hid_t, hid_t, hid_t);
    typedef size_t (*filter_t)(unsigned, size_t, const unsigned *, size_t, size_t *, void **);
    typedef struct {
        int version, id;
        unsigned can_encode, can_decode;
        const char *name;
        void *can_apply;
        set_local_t set_local;
        filter_t filter;
    } filter_class_t;

    void *H5allocate_memory(size_t, bool);
    int H5free_memory(void *);
    int H5Pget_chunk(hid_t, int, uint64_t *);
    int H5Pfill_value_defined(hid_t, int *);
    int H5Pget_fill_value(hid_t, hid_t, void *);
    int H5Pget_nfilters(hid_t);
    int H5Pget_filter2(hid_t, unsigned, unsigned *, size_t *, unsigned *, size_t, char *, unsigned *);
    int H5Pget_filter_by_id2(hid_t, int, unsigned *, size_t *, unsigned *, size_t, char *, unsigned *);
    int H5Pmodify_filter(hid_t, int, unsigned, size_t, const unsigned *);
    int H5Tencode(hid_t, void *, size_t *);
    size_t H5Tget_size(hid_t);
    ssize_t H5Fget_obj_count(hid_t, unsigned);
    ssize_t H5Fget_obj_ids(hid_t, unsigned, size_t, hid_t *);
    int H5Fflush(hid_t, int);
    int H5Fset_libver_bounds(hid_t, int, int);
    int H5Dread(hid_t, hid_t, hid_t, hid_t, hid_t, void *);
    int H5Dwrite(hid_t, hid_t, hid_t, hid_t, hid_t, const void *);
    int H5Dvlen_reclaim(hid_t, hid_t, hid_t, void *);
    int H5Aexists(hid_t, const char *);
    hid_t H5Aopen(hid_t, const char *, hid_t);
    uint64_t H5Aget_storage_size(hid_t);
    int H5Aread(hid_t, hid_t, void *);
    int H5Aclose(hid_t);
    int H5Epush2(hid_t, const char *, const char *, unsigned, hid_t, hid_t, hid_t, const char *, ...);
    int H5Eis_paused(hid_t, bool *);
    int H5Epause_stack(hid_t);
    int H5Eresume_stack(hid_t);
    hid_t H5Eget_current_stack(void);
    int H5Eset_current_stack(hid_t);
    extern hid_t H5E_ERR_CLS_g, H5E_PLINE_g, H5E_CANTFILTER_g, H5T_NATIVE_UCHAR_g;
""")
hdf5: Any = ffi.dlopen(h5z.__file__)

_MOST_STORED_WORDS = 256  # HDF5's own limit on one query
_MOST_DIMENSIONS = 32


def checked(status: int) -> int:
    if status < 0:
        raise NextpixError("a call to the HDF5 library failed")
    return status


def filter_words(creation_list: int) -> tuple[int, ...]:
    count, words = ffi.new("size_t *", _MOST_STORED_WORDS), ffi.new("unsigned[]", _MOST_STORED_WORDS)
    checked(
        hdf5.H5Pget_filter_by_id2(creation_list, FILTER_ID, ffi.NULL, count, words, 0, ffi.NULL, ffi.NULL)
    )
    return tuple(words)[: count[0]]


def filter_ids(creation_list: int) -> tuple[int, ...]:
    return tuple(
        hdf5.H5Pget_filter2(creation_list, index, ffi.NULL, ffi.NULL, ffi.NULL, 0, ffi.NULL, ffi.NULL)
        for index in range(checked(hdf5.H5Pget_nfilters(creation_list)))
    )


def chunk_shape(creation_list: int) -> tuple[int, ...]:
    lengths = ffi.new("uint64_t[]", _MOST_DIMENSIONS)
    ndim = checked(hdf5.H5Pget_chunk(creation_list, _MOST_DIMENSIONS, lengths))
    return tuple(lengths)[:ndim]


def fill_bytes(creation_list: int, type_id: int) -> bytes:
    fill, is_defined = ffi.new("char[]", hdf5.H5Tget_size(type_id)), ffi.new("int *")
    checked(hdf5.H5Pfill_value_defined(creation_list, is_defined))
    if is_defined[0]:
        checked(hdf5.H5Pget_fill_value(creation_list, type_id, fill))
    return ffi.buffer(fill)[:]


def encoded_type(type_id: int) -> bytes:
    size = ffi.new("size_t *")
    checked(hdf5.H5Tencode(type_id, ffi.NULL, size))
    content = ffi.new("char[]", size[0])
    checked(hdf5.H5Tencode(type_id, content, size))
    return ffi.buffer(content)[:]


def open_ids(kinds: int) -> list[int]:
    ids = ffi.new("hid_t[]", checked(hdf5.H5Fget_obj_count(h5f.OBJ_ALL, kinds)) + 1)
    count = checked(hdf5.H5Fget_obj_ids(h5f.OBJ_ALL, kinds, len(ids), ids))
    return list(ids)[:count]


def find_attribute(name: str) -> bytes | None:
    for dataset in open_ids(h5f.OBJ_DATASET):
        if hdf5.H5Aexists(dataset, name.encode()) > 0:
            attribute = checked(hdf5.H5Aopen(dataset, name.encode(), 0))
            # Every element takes at least a byte, so this is enough whatever the stored type.
            content = ffi.new("char[]", hdf5.H5Aget_storage_size(attribute))
            status = hdf5.H5Aread(attribute, hdf5.H5T_NATIVE_UCHAR_g, content)
            hdf5.H5Aclose(attribute)
            return ffi.buffer(content)[:] if status >= 0 else b""
    return virtual.find_attribute(name)


def push_error(message: str) -> None:
    """Make `message` the cause that h5py shows. Any later call to HDF5 would clear it."""
    # From 1.14.5 the stack is paused while a filter runs, and pausing it again clears it.
    pauses, is_paused = 0, ffi.new("bool *")
    while hasattr(hdf5, "H5Eis_paused") and hdf5.H5Eis_paused(0, is_paused) >= 0 and is_paused[0]:
        hdf5.H5Eresume_stack(0)
        pauses += 1
    text = ffi.new("char[]", message.encode(errors="replace"))
    classes = hdf5.H5E_ERR_CLS_g, hdf5.H5E_PLINE_g, hdf5.H5E_CANTFILTER_g
    hdf5.H5Epush2(0, b"nextpix", b"filter", 0, *classes, b"%s", text)
    stack = hdf5.H5Eget_current_stack()
    for _ in range(pauses):
        hdf5.H5Epause_stack(0)
    hdf5.H5Eset_current_stack(stack)
