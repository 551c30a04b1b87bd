"""Folders as branches: zarr groups, and the folders of an archive with the stores and files in them."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from nextpix.convert import formats
from nextpix.convert.content.nodes import SideFile
from nextpix.convert.formats.format import Format
from nextpix.serve import hdf5_files
from nextpix.serve.branches import Branch, Documents, group_documents
from nextpix.serve.files import FileFolder, StoredFile, ZipFolder
from nextpix.serve.zarr_arrays import ZarrArray, document_in, layout_in


@dataclass(frozen=True)
class Served:
    root: str  # without symbolic links
    zarr_format: int  # for what has none of its own

    def branch(self, found: FileFolder | StoredFile, is_in_store: bool = False) -> Branch | None:
        """None for a file that is no store."""
        if isinstance(found, StoredFile):
            format = None if found.in_zip else _format_of(found)
            if format is formats.HDF5:
                return hdf5_files.root_group(self.root, found, self.zarr_format)
            return self.branch(ZipFolder(found)) if format is formats.ZARR else None
        files = _metadata_files(found)
        documents = {name: document_in(file) for name, file in files.items()}
        for name in ("zarr.json", ".zarray"):
            if name in files and (layout := layout_in(files[name])):
                return ZarrArray(found, documents, layout)
        return _FolderBranch(self, found, documents, is_in_store or bool(documents))


class _FolderBranch(Branch):
    def __init__(self, served: Served, folder: FileFolder, documents: Documents, is_store: bool) -> None:
        self.identity, self.is_store = folder, is_store
        self._served, self._folder, self._documents = served, folder, documents

    def documents(self) -> Documents:
        return self._documents if self.is_store else group_documents(self._served.zarr_format, {})

    def names(self) -> Iterable[str]:
        return self._folder.names()

    def member(self, name: str) -> Branch | None:
        found = self._folder.get(name)
        return None if found is None else self._served.branch(found, self.is_store)

    def is_branch(self, name: str) -> bool:
        found = self._folder.get(name)
        if isinstance(found, StoredFile):
            return not found.in_zip and _format_of(found) is not None
        return found is not None

    def file(self, name: str) -> SideFile | None:
        found = self._folder.get(name)
        return found.content() if isinstance(found, StoredFile) else None


def _metadata_files(folder: FileFolder) -> dict[str, StoredFile]:
    """Of one format only. As in zarr-python, 3 counts where there are both."""
    for names in (["zarr.json"], [".zarray", ".zgroup", ".zattrs"]):
        if files := {name: file for name in names if isinstance(file := folder.get(name), StoredFile)}:
            return files
    return {}


@functools.lru_cache(1024)
def _format_of(file: StoredFile) -> Format | None:
    for format in (formats.ZARR, formats.HDF5):
        with file.content().open() as opened:
            if format.recognises("", opened):
                return format
    return None
