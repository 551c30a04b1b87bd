"""HDF5, which includes netCDF-4, NeXus and MATLAB 7.3."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any

from nextpix.convert.content.nodes import Node, SideFile, Source
from nextpix.convert.formats.format import StoreFormat
from nextpix.errors import NextpixError

if TYPE_CHECKING:
    from nextpix.convert.content.view import View
    from nextpix.convert.options import Options
    from nextpix.convert.write.target import Target
    from nextpix.convert.write.workspace import Workspace

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# For the suffixes that promise HDF5, how the other formats begin that share them.
_OLDER_FORMATS: dict[str, tuple[bytes, ...]] = {
    **dict.fromkeys((".h5", ".hdf5", ".he5", ".nc4", ".cxi", ".h5ad", ".nc"), ()),
    ".nxs": (b"\x0e\x03\x13\x01", b"<"),
}


class BeingWrittenError(NextpixError):
    """A copy of such a file may lack what its writer has yet to add."""


class _HDF5(StoreFormat):
    name, title = "hdf5", "HDF5"
    suffixes = (
        *(".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".nxs", ".nx"),
        *(".mat", ".emd", ".ims", ".cxi", ".h5ad"),
    )

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        offset = 0
        while len(start := file.read(8)) == 8 and start != _SIGNATURE:
            offset = max(2 * offset, 512)  # a user block of any power of two may come first
            file.seek(offset)
        return start == _SIGNATURE and not (offset and _is_embedded(file, offset))

    def claims(self, name: str, file: IO[bytes]) -> bool:
        suffix = os.path.splitext(name)[1]
        return suffix in _OLDER_FORMATS and not file.read(4).startswith(_OLDER_FORMATS[suffix])

    def linked_files(self, location: str) -> Iterable[str]:
        from nextpix.convert.formats.hdf5.linked_files import linked_files

        return linked_files(location)

    def new_source(self, location: str) -> Source:
        from nextpix.convert.formats.hdf5.source import HDF5Source

        return HDF5Source(location)

    def load(self, source: Any, alone: bool) -> None:
        source.load()

    def map_nodes(self, view: View, nodes: list[Node], side_files: dict[str, SideFile]) -> None:
        from nextpix.convert.formats.hdf5 import mapping

        mapping.fill(view, nodes, side_files)

    def open_target(self, workspace: Workspace, view: View, options: Options) -> Target:
        from nextpix.convert.formats.hdf5.target import HDF5Target

        return HDF5Target(workspace, view, options)


HDF5 = _HDF5()


def _is_embedded(file: IO[bytes], offset: int) -> bool:
    """HDF5 would take a tar file for its first member with a user block, and miss the rest."""
    base, end = extent(file, offset)
    return base != offset and file.seek(0, os.SEEK_END) > end


def extent(file: IO[bytes], offset: int) -> tuple[int, int]:
    """For the superblock at `offset`: where it believes that it lies, and where its file really ends."""
    file.seek(offset + len(_SIGNATURE))
    superblock = file.read(128).ljust(128, b"\0")
    version = superblock[0]
    width, start = (superblock[5], 16 + 4 * version) if version < 2 else (superblock[1], 4)
    base, _, end = (int.from_bytes(superblock[start + k * width :][:width], "little") for k in range(3))
    return base, offset + end - base
