"""Finding an attribute in the sources of virtual datasets, which HDF5 opens without giving them ids."""

import contextlib
import glob
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5fd, h5i, h5o, h5p

# What h5py raises for a file or object that it cannot open. HDF5 passes over such a source too.
_CANNOT_OPEN = (KeyError, OSError, RuntimeError, ValueError)


class VirtualSource(NamedTuple):
    """As a virtual dataset names it. In the names, %b counts from 0 and %% is a per cent sign."""

    holder: Path  # the virtual dataset's file
    file: str
    dataset: str
    folders: tuple[str, ...] = ()  # where else to look


def find_attribute(name: str) -> bytes | None:
    """In the sources of the datasets that this process has open."""
    for dataset in h5f.get_obj_ids(types=h5f.OBJ_DATASET):
        if sources := _sources_of(dataset):
            access = h5i.get_file_id(dataset).get_access_plist()
            access.set_fclose_degree(h5f.CLOSE_WEAK)  # as HDF5 opens sources; two openings must agree
            if (content := _search(name, sources, access)) is not None:
                return content
    return None


def find_attribute_in_listing(name: str, listing: bytes, process: int) -> bytes | None:
    """Another library than h5py's lists each source's holder, file and dataset, with a zero after each."""
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_file_locking(False, True)  # that library may hold the lock
    parts = iter(os.fsdecode(listing).split("\0"))
    # A holder's path is wrong if its process has changed folder since, but the file is still open there.
    open_files = [Path(link).resolve() for link in glob.glob(f"/proc/{process}/fd/*")]
    sources = [
        VirtualSource(path, file, dataset)
        for holder, file, dataset in zip(parts, parts, parts, strict=False)
        for path in (Path(holder), *(path for path in open_files if path.name == Path(holder).name))
    ]
    return _search(name, sources, access)


def _search(name: str, sources: list[VirtualSource], access: h5p.PropFAID) -> bytes | None:
    seen = set()
    for source in sources:  # which grows by the sources of sources
        if source not in seen:
            seen.add(source)
            for dataset in _open_source(source, access):
                if h5a.exists(dataset, name.encode()):
                    return np.asarray(h5py.Dataset(dataset).attrs[name]).tobytes()
                sources += _sources_of(dataset)
    return None


def _sources_of(dataset: h5d.DatasetID) -> list[VirtualSource]:
    mappings = dataset.get_create_plist()
    if mappings.get_layout() != h5d.VIRTUAL:
        return []
    file = h5i.get_file_id(dataset)
    holder = given = Path(os.fsdecode(file.name))
    if file.get_access_plist().get_driver() == h5fd.SEC2 and os.path.isdir("/proc/self/fd"):
        holder = Path(f"/proc/self/fd/{file.get_vfd_handle()}").resolve()  # whatever the working directory
    folders = str(given.parent.resolve()), os.fsdecode(dataset.get_access_plist().get_virtual_prefix())
    return [
        VirtualSource(
            holder, mappings.get_virtual_filename(index), mappings.get_virtual_dsetname(index), folders
        )
        for index in range(mappings.get_virtual_count())
    ]


def _open_source(source: VirtualSource, access: h5p.PropFAID) -> Iterator[h5d.DatasetID]:
    """Wherever HDF5 may look. A model is checked by its hash, so the order does not matter."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(source.holder.parent))
    folders = [str(source.holder.parent), *source.folders, *prefixes.split(os.pathsep), ""]
    is_numbered = "%b" in f"{source.file}/{source.dataset}".replace("%%", "")
    for block in itertools.count() if is_numbered else [0]:
        file, name = with_number(source.file, block), with_number(source.dataset, block)
        paths = [Path(folder, tail) for tail in (file, Path(file).name) for folder in folders]
        if not (found := list(_open_datasets([source.holder] if file == "." else paths, name, access))):
            return
        yield from found


def with_number(pattern: str, block: int) -> str:
    return "%".join(part.replace("%b", str(block)) for part in pattern.split("%%"))


def _open_datasets(paths: Iterable[Path], name: str, access: h5p.PropFAID) -> Iterator[h5d.DatasetID]:
    for path in dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path)):
        with contextlib.suppress(*_CANNOT_OPEN):
            if isinstance(found := h5o.open(_open_file(path, access), os.fsencode(name)), h5d.DatasetID):
                yield found


def _open_file(path: Path, access: h5p.PropFAID) -> h5f.FileID:
    for mode in (h5f.ACC_RDONLY, h5f.ACC_RDONLY | h5f.ACC_SWMR_READ):
        with contextlib.suppress(*_CANNOT_OPEN):
            return h5f.open(os.fsencode(path), mode, access)
    # Only this driver reads a file that is marked as open for writing, as another library may have it.
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5fd.fileobj_driver, path.open("rb"))
    return h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access)
