"""Digests and the list of a folder's contents, written plainly from docs/format/digest.md.

h5py and zarr read the stores. The caller sees to it that they can decode the chunks.
"""

import itertools
import json
import os

import h5py
import numpy as np
import xxhash
import zarr
from h5py import h5r, h5s

NAME = "nextpix_digest"


def encoded(value, file=None):
    if isinstance(value, str):
        value = value.encode("utf-8", "surrogateescape")
    if isinstance(value, bytes):
        return f"s{len(value)}:".encode() + value
    if isinstance(value, (np.ndarray, np.generic)):
        kind = "t" if value.dtype.kind in "OTU" else value.dtype.str[1:]
        return f"a{kind}{value.shape}:".encode() + samples(np.asarray(value), file)
    if isinstance(value, h5py.Reference):
        region = (
            selection(h5r.get_region(value, file.id)) if isinstance(value, h5py.RegionReference) else None
        )
        return b"r" + json.dumps([file.first_paths[file[value]] if value else None, region]).encode()
    return b"e" if isinstance(value, h5py.Empty) else b"j" + json.dumps(value, sort_keys=True).encode()


def samples(array, file=None):
    if array.dtype.names:
        return b"".join(samples(array[field], file) for field in array.dtype.names)
    if array.dtype.kind in "OTU":
        return b"".join(encoded(item, file) for item in array.ravel().tolist())
    if array.dtype.type in (np.longdouble, np.clongdouble):
        return " ".join(str(number) for number in array.ravel()).encode()
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def selection(space):
    kind = space.get_select_type()
    if kind in (h5s.SEL_ALL, h5s.SEL_NONE):
        return ["all" if kind == h5s.SEL_ALL else "none"]
    if kind == h5s.SEL_POINTS:
        return ["points", space.get_select_elem_pointlist().tolist()]
    if not space.is_regular_hyperslab():
        return ["blocks", space.get_select_hyper_blocklist().tolist()]
    axes = []
    for start, stride, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        is_run = (count == 1 or stride == block) and h5s.UNLIMITED not in (count, block)
        axes.append([start, 1, 1, count * block] if is_run else [start, stride, count, block])
    return ["slab", axes]


def metadata_hash(attributes, rest=b"", file=None):
    names = sorted(set(attributes) - {NAME})
    return xxhash.xxh32_hexdigest(b"".join(encoded(n) + encoded(attributes[n], file) for n in names) + rest)


def array_entry(attributes, values, axes, fill, stored_entry, file=None):
    """For an array whose cells are all written, or which holds numbers. The cell is the writer's choice."""
    is_number = values.dtype.kind in "biufc"
    fill = values.dtype.type(fill) if is_number and fill is not None else None
    kind = "t" if values.dtype.kind in "OT" else values.dtype.str[1:]
    metadata = metadata_hash(attributes, f"{values.shape}'{kind}'{axes!a}".encode() + encoded(fill), file)
    given = stored_entry.split(":")[2:]
    cell = [int(n) for n in given[0].split("x")] if given else [max(n, 1) for n in values.shape]
    total = 0
    for index in itertools.product(*(range(-(-n // c)) for n, c in zip(values.shape, cell, strict=True))):
        part = values[(*(slice(at * c, at * c + c) for at, c in zip(index, cell, strict=True)), ...)]
        content = samples(part, file)
        if not is_number or content != samples(np.array(fill or 0, values.dtype)) * part.size:
            total += xxhash.xxh3_64_intdigest(content, xxhash.xxh3_64_intdigest(str(index).encode()))
    return ":".join([metadata, f"{total % 2**64:016x}", *given])


def hdf5_objects(file, path=""):
    """Paths, each with its object or with a link's three texts. It notes each object's first path."""
    member = file[f"/{path}"]
    if file.first_paths.setdefault(member, path) != path:
        yield path, ["hard", file.first_paths[member], ""]
        return
    yield path, member
    for name in member if isinstance(member, h5py.Group) else ():
        link, child = member.get(name, getlink=True), f"{path}/{name}".lstrip("/")
        if isinstance(link, h5py.SoftLink):
            yield child, ["soft", link.path, ""]
        elif isinstance(link, h5py.ExternalLink):
            yield child, ["external", link.path, link.filename]
        else:
            yield from hdf5_objects(file, child)


def hdf5_axes(file, dataset):
    def name(scale):
        return file.first_paths[scale].rpartition("/")[2]

    if not dataset.is_scale:
        names = [name(axis[0]) if len(axis) else axis.label or None for axis in dataset.dims]
    elif dataset.ndim == 1:
        names = [name(dataset)]
    else:
        scales = [each for each in file.first_paths if getattr(each, "is_scale", False)]
        by_id = {each.attrs.get("_Netcdf4Dimid"): name(each) for each in scales}
        names = [by_id.get(number) for number in dataset.attrs.get("_Netcdf4Coordinates", [])]
    return tuple(names) if any(names) and len(names) == dataset.ndim else None


def of_hdf5(path):
    """The stored digest, and the objects and files that it should hold."""
    with h5py.File(path) as file:
        file.first_paths, stored, objects = {}, json.loads(file.attrs[NAME]), {}
        for name, member in list(hdf5_objects(file)):
            if isinstance(member, list):
                objects[name] = metadata_hash({}, encoded(member))
            elif not isinstance(member, h5py.Dataset):
                user_block = b"" if name else path.read_bytes()[: file.userblock_size]
                objects[name] = metadata_hash(member.attrs, user_block, file)
            elif member.is_virtual:
                parts = [
                    [part.file_name, part.dset_name, selection(part.vspace), selection(part.src_space)]
                    for part in member.virtual_sources()
                ]
                objects[name] = metadata_hash(member.attrs, encoded(parts), file)
            else:
                values = np.zeros(0, member.dtype) if member.shape is None else member[...]
                axes, entry = hdf5_axes(file, member), stored["objects"][name]
                objects[name] = array_entry(member.attrs, values, axes, member.fillvalue, entry, file)
    return stored, {"objects": objects, "files": {}}


def of_zarr(path):
    """As `of_hdf5`."""
    root = zarr.open(path, mode="r")
    stored, objects, own = json.loads(root.attrs[NAME]), {}, set()
    members = root.members(max_depth=None) if isinstance(root, zarr.Group) else ()
    for name, member in [("", root), *members]:
        own |= {path / name / key for key in ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")}
        if isinstance(member, zarr.Group):
            objects[name] = metadata_hash(member.attrs)
            continue
        grid = (-(-n // c) for n, c in zip(member.shape, member.shards or member.chunks, strict=True))
        own |= {path / name / member.metadata.encode_chunk_key(index) for index in np.ndindex(*grid)}
        names = getattr(member.metadata, "dimension_names", None) or member.attrs.get("_ARRAY_DIMENSIONS")
        axes = tuple(names) if names is not None and len(names) == member.ndim else None
        objects[name] = array_entry(
            member.attrs, member[...], axes, member.fill_value, stored["objects"][name]
        )
    files = {
        file.relative_to(path).as_posix(): xxhash.xxh3_64_hexdigest(file.read_bytes())
        for file in path.rglob("*")
        if file.is_file() and file not in own
    }
    return stored, {"objects": objects, "files": files}


def lines_of_list(folder):
    return [json.loads(line) for line in (folder / ".nextpix-contents").read_bytes().split(b"\n") if line]


def state_of(path):
    """Of something that is not a store."""
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    return f"file {xxhash.xxh3_64_hexdigest(path.read_bytes())}" if path.is_file() else "no file"
