"""Readers for every format that can be converted. A file's content tells its format, not its name."""

import contextlib
import dataclasses
import errno
import functools
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.nodes import ZARR_MARKERS, Array, Group, Note, Source, join, reading
from nextpix.convert.grid import Region
from nextpix.errors import SettingsError

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_LARGEST_SIDE_FILE = 1 << 26


def detect(location: str) -> str | None:
    """hdf5, zarr, tiff, npy, npz, picture or folder; None for any other file."""
    if places.is_url(location):
        system, path = places.filesystem(location)
        if any(system.exists(join(path.rstrip("/"), marker)) for marker in ZARR_MARKERS):
            return "zarr"
    elif os.path.isdir(location):
        is_store = any(os.path.isfile(os.path.join(location, marker)) for marker in ZARR_MARKERS)
        return "zarr" if is_store else "folder"
    elif not os.path.exists(location):
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", location)
    elif not os.path.isfile(location):
        return None
    with places.open_binary(location) as file:
        start = file.read(8)
        if start.startswith(_TIFF_SIGNATURES):
            return "tiff"
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        if start.startswith(b"PK") and zipfile.is_zipfile(file):
            names = zipfile.ZipFile(file).namelist()
            if any(name.rpartition("/")[2] in ZARR_MARKERS for name in names):
                return "zarr"
            return "npz" if names and all(name.endswith(".npy") for name in names) else None
        offset = 0
        while len(start) == 8 and start != _HDF5_SIGNATURE:
            offset = max(2 * offset, 512)  # a user block of any power of two may come first
            file.seek(offset)
            start = file.read(8)
        if start == _HDF5_SIGNATURE and not (offset and _is_embedded(file, offset)):
            return "hdf5"
    # macOS leaves a "._" file beside each picture, with the same suffix.
    name = places.name_of(location).lower()
    return "picture" if name.endswith(_PICTURE_SUFFIXES) and not name.startswith("._") else None


def _is_embedded(file: IO[bytes], offset: int) -> bool:
    """HDF5 would take a tar file for its first member with a user block, and miss the rest."""
    superblock = file.read(128).ljust(128, b"\0")  # from just after the signature
    version = superblock[0]
    width, start = (superblock[5], 16 + 4 * version) if version < 2 else (superblock[1], 4)
    base, _, end = (int.from_bytes(superblock[start + k * width :][:width], "little") for k in range(3))
    return base != offset and file.seek(0, os.SEEK_END) > offset + end - base


def unknown_format(location: str) -> SettingsError:
    hints = {".nc": "; `nccopy -k nc4` makes netCDF-4 of netCDF-3", ".mat": "; MATLAB saves HDF5 with -v7.3"}
    hint = hints.get(os.path.splitext(location)[1].lower(), "")
    return SettingsError(f"{location} is not HDF5, zarr, TIFF, .npy, .npz or a picture, or is damaged{hint}")


def open_source(location: str | os.PathLike[str], alone: bool = False) -> Source:
    """Use the result in a `with` block. `alone` leaves out planes that a TIFF file finds in other files."""
    location = os.fspath(location)
    with reading(location):
        kind = detect(location)
        if kind is None:
            raise unknown_format(location)
        source = _new_source(location, kind)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(source)
            _load(source, kind, alone)
            on_failure.pop_all()
    return source


@contextlib.contextmanager
def open_arrays(location: str | os.PathLike[str]) -> Iterator[dict[str, Array]]:
    """The numeric arrays of a source, by path. Nothing is read until one is sliced."""
    with open_source(location) as source:
        yield {array.path: array for array in source.arrays if array.numeric}


def _new_source(location: str, kind: str) -> Source:
    if kind == "hdf5":
        from nextpix.convert.formats.hdf5.source import HDF5Source

        return HDF5Source(location)
    if kind == "zarr":
        from nextpix.convert.formats.zarr.source import ZarrSource

        return ZarrSource(location)
    return Source(location, kind)


def _load(source: Source, kind: str, alone: bool) -> None:
    if kind == "tiff":
        from nextpix.convert.formats.tiff import source

        source.load(source, alone)
    elif kind == "picture":
        from nextpix.convert.formats import pictures

        pictures.load(source)
    elif kind in ("npy", "npz"):
        from nextpix.convert.formats import numpy

        (numpy.load_npy if kind == "npy" else numpy.load_npz)(source)
    elif kind == "folder":
        _load_folder(source)
    else:
        source.load()  # type: ignore[attr-defined]


def _load_folder(source: Source) -> None:
    """Each picture or array file becomes an array under its own file name."""
    current = source.enter_context(contextlib.ExitStack())

    @functools.lru_cache(maxsize=1)  # a folder can hold more files than a process may have open
    def reopen(name: str) -> Source:
        current.close()
        return current.enter_context(open_source(os.path.join(source.location, name), alone=True))

    def read(name: str, path: str, region: Region) -> np.ndarray:
        return reopen(name).nodes[path].read(region)  # type: ignore[attr-defined]

    source.add(Group(""))
    for name, about in places.files_under(source.location):
        path = Path(source.location, name)
        kind = detect(str(path))
        if kind in ("hdf5", "zarr") or path.name in ZARR_MARKERS:
            raise SettingsError(
                f"{source.location} holds {name}, so it cannot become one store; "
                "give a folder as the target, and each file is converted by itself"
            )
        if kind is None:
            if about.st_size <= _LARGEST_SIDE_FILE and path.is_file():
                source.side_files[name] = path.read_bytes
            else:
                source.left_out.append(Note(name, "is not a picture or an array file"))
            continue
        member = reopen(name)
        for node in member.nodes.values():
            if isinstance(node, Array):
                node = dataclasses.replace(
                    node,
                    reader=functools.partial(read, name, node.path),
                    measure=functools.partial(int, node.stored_bytes),
                )
            source.add(dataclasses.replace(node, path=join(name, node.path)))
        source.notes += [Note(join(name, note.path), note.text) for note in member.notes]
        source.left_out += [Note(join(name, note.path), note.text) for note in member.left_out]
    if not source.arrays:
        raise SettingsError(f"{source.location} holds no picture, TIFF, .npy or .npz file")
