"""Where HDF5's links, virtual datasets and external storage lead, found before HDF5 itself would go there."""

import contextlib
import itertools
import os
from typing import Any

import h5py
from h5py import h5d, h5g, h5i, h5l, h5o

from nextpix.convert.formats.hdf5.datatypes import raw, text
from nextpix.errors import CorruptDataError
from nextpix.grid import Shape
from nextpix.hdf5.virtual import with_number
from nextpix.serve.files import DanglingError, StoredFile, within

_MOST_LINKS = 16  # in a row, as in HDF5


class LinkFollower(contextlib.ExitStack):
    """Files stay open until its `with` block ends."""

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root
        self.files: dict[str, StoredFile] = {}  # all that it has reached, by the path that HDF5 will take

    def follow(self, file: str, path: str, depth: int = 0) -> tuple[str, Any]:
        """The file that holds an object, and the object."""
        if depth > _MOST_LINKS:
            raise DanglingError(f"the links to {path} go round in a circle")
        found = h5o.open(self.enter_context(h5py.File(file, "r")).id, b"/")
        walked = ""
        for name in (name for name in path.split("/") if name not in ("", ".")):
            if not isinstance(found, h5g.GroupID) or not found.links.exists(raw(name)):
                raise DanglingError(f"{os.path.basename(file)} has no {path}")
            kind = found.links.get_info(raw(name)).type
            if kind == h5l.TYPE_HARD:
                found = h5o.open(found, raw(name))
            elif kind == h5l.TYPE_SOFT:
                to = text(found.links.get_val(raw(name)))
                file, found = self.follow(file, to if to[:1] == "/" else f"{walked}/{to}", depth + 1)
            else:
                other, to = found.links.get_val(raw(name))
                file, found = self.follow(self._beside(file, os.fsdecode(other)), text(to), depth + 1)
            walked = text(h5i.get_name(found) or b"")
        return file, found

    def check(self, file: str, dataset: h5d.DatasetID, depth: int = 0) -> Shape | None:
        """Raises unless all of its data is there, and inside. Returns the chunks of that data."""
        if depth > _MOST_LINKS:
            raise CorruptDataError("it is a virtual dataset over itself")
        creation = dataset.get_create_plist()
        for number in range(creation.get_external_count()):
            folder = os.getcwd() if depth else os.path.dirname(file)  # a source is opened with no prefix
            self._reach(os.path.join(folder, os.fsdecode(creation.get_external(number)[0])))
        if creation.get_layout() != h5d.VIRTUAL:
            return creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else None
        sources = dict.fromkeys(
            (creation.get_virtual_filename(k), creation.get_virtual_dsetname(k))
            for k in range(creation.get_virtual_count())
        )
        chunks, missing = None, ""
        for source in sources:
            try:
                chunks = self._check_source(file, *source, depth + 1)
            except DanglingError as error:
                missing = str(error)  # a later one may lead outside, which matters more
        if missing:
            raise DanglingError(missing)  # HDF5 would read it as fill
        return chunks

    def _check_source(self, holder: str, file: str, name: str, depth: int) -> Shape | None:
        """With %b it is a series, which ends at the first that is missing."""
        is_series, chunks = with_number(file + name, 0) != with_number(file + name, 1), None
        for block in itertools.count() if is_series else [0]:
            with LinkFollower(self._root) as inner:  # there can be more sources than file descriptors
                inner.files = self.files
                try:
                    other = holder if file == "." else inner._beside(holder, with_number(file, block))
                    other, source = inner.follow(other, with_number(name, block))
                except DanglingError:
                    if is_series:
                        break
                    raise
                if not isinstance(source, h5d.DatasetID):
                    raise CorruptDataError(f"its source {name} is no dataset")
                chunks = inner.check(other, source, depth)
        return chunks

    def _beside(self, holder: str, name: str) -> str:
        """The first place where HDF5 would find a file. Of an absolute name it also tries the end."""
        tail = os.path.basename(name) if os.path.isabs(name) else name
        folders = os.path.dirname(holder), os.getcwd(), os.path.dirname(os.path.realpath(holder))
        for path in [name] * os.path.isabs(name) + [os.path.join(folder, tail) for folder in folders]:
            if os.path.exists(path):
                return self._reach(path)
        raise DanglingError(f"the file {name} is missing")

    def _reach(self, path: str) -> str:
        within(self._root, path)
        self.files[path] = StoredFile.at(path)
        return path
