"""How the files that the archives with recipes must give back are pinned.

A file with `.same` in its name may come back with other compressed bytes. Its hash covers all else.
"""

import gzip
import hashlib
import os
import stat
import zipfile

import h5py
import numpy as np
import tifffile
import zarr
from frozen.release import SECOND
from PIL import Image
from reference import digest as plain

ARCHIVES, ORIGINALS = SECOND.stores / "archives.tar.gz", SECOND.stores / "originals.json"
_TIFF_TABLES = (273, 279, 324, 325)


def _of_gzip(path):
    return path.read_bytes()[:10], gzip.decompress(path.read_bytes())


def _of_zip(path):
    with zipfile.ZipFile(path) as file:
        return file.comment, *(part for name in file.namelist() for part in (name, file.read(name)))


def _of_png(path):
    content = path.read_bytes()
    with Image.open(path) as picture:
        return content[: content.index(b"IDAT") - 4], np.array(picture), content[content.rindex(b"IEND") :]


def _of_tiff(path):
    content = bytearray(path.read_bytes())
    frame = 4 * (b"BLOCK_LEADER" in content)  # a cloud-optimised GeoTIFF repeats each tile's size and tail
    with tifffile.TiffFile(path) as file:
        for page in (page.aspage() for page in file.pages):
            yield page.asarray()
            runs = [(tag.valueoffset, tag.valuebytecount) for tag in page.tags if tag.code in _TIFF_TABLES]
            for start, size in zip(page.dataoffsets, page.databytecounts, strict=True):
                leader, trailer = content[start - frame : start], content[start + size :][:frame]
                assert (
                    leader + trailer
                    == size.to_bytes(4, "little")[:frame] + content[start + size - frame :][:frame]
                )
                runs.append((start - frame, size + 2 * frame))
            for start, size in runs:
                content[start : start + size] = bytes(size)
    yield bytes(content).replace(b"\0", b"")  # a strip that has moved leaves zeros


def _of_hdf5(path):
    with h5py.File(path) as file:
        yield path.read_bytes()[: file.userblock_size]
        file.first_paths = {}
        for name, member in list(plain.hdf5_objects(file)):
            yield name
            yield member if isinstance(member, list) else plain.metadata_hash(member.attrs, file=file)
            if isinstance(member, h5py.Dataset):
                yield from (member.dtype.str, plain.encoded(member[...], file))


def _of_zarr(path):
    root = zarr.open_group(path, mode="r")
    for name, member in [("", root), *sorted(root.members(max_depth=None))]:
        yield from (name, member.metadata.zarr_format, dict(member.attrs))
        if isinstance(member, zarr.Array):
            yield member[...]
    yield from (file.read_bytes() for file in sorted(path.glob("*.xml")))


_READERS = {".gz": _of_gzip, ".npz": _of_zip, ".png": _of_png, ".tif": _of_tiff, ".zarr": _of_zarr}


def content_of(path):
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if ".same" in path.name:
        parts = _READERS.get(path.suffix, _of_hdf5)(path)
        return hashlib.sha256(b"".join(map(plain.encoded, parts))).hexdigest()
    return "folder" if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()


def description(root):
    """For each path below `root`: its content, mode, time, and the first of its hard links."""
    found, firsts = {}, {}
    for path in sorted(root.rglob("*")):
        about, name = path.lstat(), path.relative_to(root).as_posix()
        if ".zarr/" not in name:
            first = firsts.setdefault(about.st_ino, name)
            found[name] = [content_of(path), stat.filemode(about.st_mode), about.st_mtime_ns, first]
    return found
