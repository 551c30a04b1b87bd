"""Every file that an HDF5 file names: by external links, virtual datasets and external raw storage."""

import glob
import os
from collections.abc import Iterator

import h5py
from h5py import h5d, h5l, h5o


def linked_files(location: str) -> Iterator[str]:
    """Wherever HDF5 would look: beside the file, under its prefixes, and in the working directory."""
    folders = {os.path.dirname(path) for path in (os.path.abspath(location), os.path.realpath(location))}
    for variable in ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX"):
        prefixes = os.environ.get(variable, "").replace(
            "${ORIGIN}", os.path.dirname(os.path.abspath(location))
        )
        folders.update(prefixes.split(os.pathsep))  # the empty one is the working directory
    for pattern in _patterns(location):
        names = {pattern, os.path.basename(pattern)} if os.path.isabs(pattern) else {pattern}
        for folder in folders:
            for name in names:
                yield from glob.glob(os.path.join(glob.escape(folder), name))


def _patterns(location: str) -> set[str]:
    links: list[tuple[bytes, int]] = []
    patterns = set()
    with h5py.File(location, "r") as file:
        file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        for name, kind in links:
            if kind == h5l.TYPE_EXTERNAL:
                patterns.add(glob.escape(os.fsdecode(file.id.links.get_val(name)[0])))
            elif kind == h5l.TYPE_HARD and isinstance(member := h5o.open(file.id, name), h5d.DatasetID):
                creation = member.get_create_plist()
                for number in range(creation.get_external_count()):
                    patterns.add(glob.escape(os.fsdecode(creation.get_external(number)[0])))
                for number in range(
                    creation.get_virtual_count() if creation.get_layout() == h5d.VIRTUAL else 0
                ):
                    series = glob.escape(creation.get_virtual_filename(number))
                    patterns.add(series.replace("%b", "[0-9]*").replace("%%", "%"))
    return patterns - {"."}
