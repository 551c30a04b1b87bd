"""Every file that an HDF5 file names: by external links, virtual datasets and external raw storage."""

import glob
import os
from collections.abc import Iterator

import h5py
from h5py import h5d, h5l, h5o


def linked_files(location: str) -> Iterator[str]:
    """Wherever HDF5 would look: under its prefixes, beside the file, or else in the working directory."""
    here = os.path.dirname(os.path.abspath(location))
    folders = {here, os.path.dirname(os.path.realpath(location))}
    for variable in ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX"):
        folders.update(
            filter(None, os.environ.get(variable, "").replace("${ORIGIN}", here).split(os.pathsep))
        )
    for pattern in _patterns(location):
        names = {pattern, os.path.basename(pattern)} if os.path.isabs(pattern) else {pattern}
        near = [os.path.join(glob.escape(folder), name) for folder in folders for name in names]
        yield from [path for one in near for path in glob.glob(one)] or glob.glob(pattern)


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
