"""Random trees of awkward files, and what the system says of a tree."""

import hashlib
import io
import os
import stat
import zipfile

import h5py
import numpy as np
import tifffile
import zarr
from convert.samples import hdf5_file, image
from PIL import Image

STEMS = ["a", "a.tif", "A", "größe 1", "._a", "-x", "two\nlines", "caf\udce9", "[b]*", "字" * 80]


def _bytes_of(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def _tiff(array, **writing):
    return _bytes_of(lambda file: tifffile.imwrite(file, array, photometric="minisblack", **writing))


def _zip_with_a_store(path, array):
    zarr.create_array(store := {}, data=array)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("thesis.txt", "the only copy")
        for key, content in store.items():
            archive.writestr(f"x.zarr/{key}", content.to_bytes())


# By suffix. Files that come back with the same content, but perhaps other bytes, have "same" in their names.
WRITERS = [
    (".tif", lambda path, array: path.write_bytes(_tiff(array, byteorder=">") + b"tail")),
    (".TIF", lambda path, array: path.write_bytes(_tiff(array, tile=(48, 48)))),
    (".same.tif", lambda path, array: path.write_bytes(_tiff(array, compression="lzw"))),
    (".tif", lambda path, array: path.write_bytes(_tiff(array)[:5000])),
    (".tif", lambda path, array: path.write_bytes(_tiff(array.astype("u1"), compression="jpeg"))),
    (".npy", lambda path, array: path.write_bytes(_bytes_of(lambda file: np.save(file, array.T)) * 2)),
    (".npy", lambda path, array: path.write_bytes(_bytes_of(lambda file: np.save(file, np.array([{}]))))),
    (".npz", lambda path, array: path.write_bytes(_bytes_of(lambda file: np.savez(file, a=array, b=["x"])))),
    (".same.h5", lambda path, array: hdf5_file(path, x=array)),
    (".h5", lambda path, array: path.write_bytes(hdf5_file(path, x=array).read_bytes() + b"appended")),
    (".h5", lambda path, array: path.write_bytes(b"not HDF5")),
    (".same.zarr", lambda path, array: zarr.create_array(path, data=array, compressors=None)),
    (".zarr", lambda path, array: (path.mkdir(), (path / "0.0").write_bytes(b"no metadata"))),
    (".zip", _zip_with_a_store),
    (".png", lambda path, array: Image.fromarray(array[0]).save(path, "PNG")),
    (".txt", lambda path, array: path.write_bytes(b"")),
    ("", lambda path, array: path.write_bytes(array.tobytes())),
]


def random_tree(root, seed, count=14):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    folders = [root, root / "run 1", root / "run 1/deep.d", root / "empty"]
    for folder in folders:
        folder.mkdir(parents=True)
    made = []
    for number in range(count):
        suffix, write = WRITERS[(seed * count + number) % len(WRITERS)]
        if not os.path.lexists(path := pick(folders[:3]) / (pick(STEMS) + suffix)):
            write(path, image((2, 80, 90), seed=number))
            made.append(path)
    for number, path in enumerate(pick(made) for _ in range(6)):
        link = pick(folders[:3]) / f"link{number}{'.same' * ('.same' in path.name)}{path.suffix}"
        if number % 3 == 0 and path.is_file():
            link.hardlink_to(path)
        else:
            link.symlink_to(path if number % 2 else os.path.relpath(path, link.parent))
    for name, to in {"nowhere": "../gone", "up": "..", "folder": "run 1", "loop": "loop"}.items():
        (root / name).symlink_to(to)
    for path in (*made, *folders):
        path.chmod(pick([0o700, 0o750, 0o555] if path.is_dir() else [0o600, 0o640, 0o444, 0o755]))
        os.utime(path, ns=(0, int(random.integers(10**18))))
    return root


def _content(path):
    if ".same" not in path.name or path.suffix not in (".tif", ".h5", ".zarr"):
        return None if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()
    read = {".tif": tifffile.imread, ".h5": lambda path: h5py.File(path)["x"], ".zarr": zarr.open_array}
    return hashlib.sha256(read[path.suffix](path)[...].tobytes()).hexdigest()


def description(root):
    """For each path its mode, time, content or link text, and the first of its hard links."""
    found, firsts, waiting = {}, {}, [root]
    while waiting:
        path = waiting.pop()
        about, name = path.lstat(), str(path.relative_to(root))
        content = os.readlink(path) if path.is_symlink() else _content(path)
        found[name] = (
            stat.filemode(about.st_mode),
            about.st_mtime_ns,
            content,
            firsts.setdefault(about.st_ino, name),
        )
        waiting += sorted(path.iterdir()) if content is None else ()
    return found


def bytes_in(root):
    files = (path.lstat() for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return sum({about.st_ino: about.st_size for about in files}.values())
