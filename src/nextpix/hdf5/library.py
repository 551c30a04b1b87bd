"""An HDF5 library's C functions. h5py and netCDF4 may each bring their own, and an id is valid in only one.

Freeing an h5py object clears HDF5's error stack, so the callbacks hold plain ids instead.
"""

import os
from types import ModuleType
from typing import Any

import cffi
import numpy as np
from h5py import h5d, h5f, h5p, h5z

from nextpix.errors import NextpixError
from nextpix.hdf5 import h5py_private, virtual
from nextpix.hdf5.parameters import FILTER_ID
from nextpix.runtime.system import libraries_behind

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

    int H5Zregister(const filter_class_t *);
    int H5Iis_valid(hid_t);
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
    ssize_t H5Fget_name(hid_t, char *, size_t);
    hid_t H5Dget_create_plist(hid_t);
    int H5Pget_layout(hid_t);
    int H5Pget_virtual_count(hid_t, size_t *);
    ssize_t H5Pget_virtual_filename(hid_t, size_t, char *, size_t);
    ssize_t H5Pget_virtual_dsetname(hid_t, size_t, char *, size_t);
    int H5Pclose(hid_t);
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
    extern hid_t H5E_ERR_CLS_g, H5E_PLINE_g, H5E_CANTFILTER_g, H5T_NATIVE_SHORT_g;

    int nc_inq_var_filter_info(int, int, unsigned, size_t *, unsigned *);
""")

_MOST_STORED_WORDS = 256  # HDF5's own limit on one query
_MOST_DIMENSIONS = 32


def checked(status: int) -> int:
    if status < 0:
        raise NextpixError("a call to the HDF5 library failed")
    return status


def _name(get: Any, *arguments: int) -> bytes:
    """With its closing zero."""
    text = ffi.new("char[]", checked(get(*arguments, ffi.NULL, 0)) + 1)
    checked(get(*arguments, text, len(text)))
    return ffi.buffer(text)[:]


def opened_behind(extension: ModuleType, prefix: str, function: str) -> list[Any]:
    opened = map(ffi.dlopen, libraries_behind(str(extension.__file__), prefix))
    return [library for library in opened if hasattr(library, function)]


class Hdf5Library:
    def __init__(self, functions: Any) -> None:
        self._functions = functions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._functions, name)

    def filter_words(self, creation_list: int) -> tuple[int, ...]:
        count, words = ffi.new("size_t *", _MOST_STORED_WORDS), ffi.new("unsigned[]", _MOST_STORED_WORDS)
        checked(
            self.H5Pget_filter_by_id2(creation_list, FILTER_ID, ffi.NULL, count, words, 0, ffi.NULL, ffi.NULL)
        )
        return tuple(words)[: count[0]]

    def filter_ids(self, creation_list: int) -> tuple[int, ...]:
        return tuple(
            self.H5Pget_filter2(creation_list, index, ffi.NULL, ffi.NULL, ffi.NULL, 0, ffi.NULL, ffi.NULL)
            for index in range(checked(self.H5Pget_nfilters(creation_list)))
        )

    def chunk_shape(self, creation_list: int) -> tuple[int, ...]:
        lengths = ffi.new("uint64_t[]", _MOST_DIMENSIONS)
        ndim = checked(self.H5Pget_chunk(creation_list, _MOST_DIMENSIONS, lengths))
        return tuple(lengths)[:ndim]

    def fill_bytes(self, creation_list: int, type_id: int) -> bytes:
        fill, is_defined = ffi.new("char[]", self.H5Tget_size(type_id)), ffi.new("int *")
        checked(self.H5Pfill_value_defined(creation_list, is_defined))
        if is_defined[0]:
            checked(self.H5Pget_fill_value(creation_list, type_id, fill))
        return ffi.buffer(fill)[:]

    def encoded_type(self, type_id: int) -> bytes:
        size = ffi.new("size_t *")
        checked(self.H5Tencode(type_id, ffi.NULL, size))
        content = ffi.new("char[]", size[0])
        checked(self.H5Tencode(type_id, content, size))
        return ffi.buffer(content)[:]

    def open_ids(self, kinds: int) -> list[int]:
        ids = ffi.new("hid_t[]", checked(self.H5Fget_obj_count(h5f.OBJ_ALL, kinds)) + 1)
        count = checked(self.H5Fget_obj_ids(h5f.OBJ_ALL, kinds, len(ids), ids))
        return list(ids)[:count]

    def find_attribute(self, name: str) -> bytes | None:
        for dataset in self.open_ids(h5f.OBJ_DATASET):
            if self.H5Aexists(dataset, name.encode()) > 0:
                attribute = checked(self.H5Aopen(dataset, name.encode(), 0))
                # Every element takes at least a byte. A short holds bytes of either sign.
                content = ffi.new("short[]", self.H5Aget_storage_size(attribute))
                status = self.H5Aread(attribute, self.H5T_NATIVE_SHORT_g, content)
                self.H5Aclose(attribute)
                return (
                    np.frombuffer(ffi.buffer(content), np.short).astype(np.uint8).tobytes()
                    if status >= 0
                    else b""
                )
        if self is hdf5:
            return virtual.find_attribute(name)
        listing = b"".join(map(self._list_sources, self.open_ids(h5f.OBJ_DATASET)))
        return virtual.find_attribute_in_listing(name, listing, os.getpid())

    def _list_sources(self, dataset: int) -> bytes:
        mappings, count = checked(self.H5Dget_create_plist(dataset)), ffi.new("size_t *")
        if self.H5Pget_layout(mappings) == h5d.VIRTUAL:
            self.H5Pget_virtual_count(mappings, count)
        listing = b"".join(
            _name(self.H5Fget_name, dataset)
            + _name(self.H5Pget_virtual_filename, mappings, index)
            + _name(self.H5Pget_virtual_dsetname, mappings, index)
            for index in range(count[0])
        )
        self.H5Pclose(mappings)
        return listing

    def push_error(self, message: str) -> None:
        """Make `message` the cause that h5py shows. Any later call to HDF5 would clear it."""
        # From 1.14.5 the stack is paused while a filter runs, and pausing it again clears it.
        pauses, is_paused = 0, ffi.new("bool *")
        while hasattr(self, "H5Eis_paused") and self.H5Eis_paused(0, is_paused) >= 0 and is_paused[0]:
            self.H5Eresume_stack(0)
            pauses += 1
        text = ffi.new("char[]", message.encode(errors="replace"))
        classes = self.H5E_ERR_CLS_g, self.H5E_PLINE_g, self.H5E_CANTFILTER_g
        self.H5Epush2(0, b"nextpix", b"filter", 0, *classes, b"%s", text)
        stack = self.H5Eget_current_stack()
        for _ in range(pauses):
            self.H5Epause_stack(0)
        self.H5Eset_current_stack(stack)


def hdf5_behind(extension: ModuleType) -> list[Hdf5Library]:
    return list(map(Hdf5Library, opened_behind(extension, "hdf5", "H5Zregister")))


def _serves_h5py(library: Hdf5Library) -> bool:
    with h5py_private.lock:
        probe = h5p.create(h5p.DATASET_CREATE)
        identifier, was_valid = probe.id, library.H5Iis_valid(probe.id) > 0
        del probe
        return was_valid and not library.H5Iis_valid(identifier)


hdf5 = next(filter(_serves_h5py, hdf5_behind(h5z)))
