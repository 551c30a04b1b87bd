"""Makes the archives of release 0.2.0, once: `PYTHONPATH=tests python tests/frozen/make_recipes.py`.

Between them they use all of docs/format/archives.md. Each function writes some originals, describes them,
and converts them.
"""

import gzip
import json
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import rasterio
import tifffile
import zarr
from convert import instruments
from convert.recipes.originals import TAIL, Unseekable, write_tiff
from convert.test_dicom import slice_file
from convert.test_geotiff import UTM
from frozen.make_archive import without_owner
from frozen.originals import ARCHIVES, ORIGINALS, content_of, description
from frozen.promises import pinned
from frozen.real_sizes import gentle, measured
from frozen.release import SECOND, installed_release
from PIL import Image

from nextpix.convert import convert, restore

FAST = {"level": "fast", "jobs": 1}
BOUND = 3  # of each file with "lossy" in its name


def image(shape, dtype="u2", seed=0):
    """Cheap to store, so that even a small file gains. Its lowest bits vary, and no axis is like another."""
    steps = np.round(9 * gentle(shape, seed)) + np.tensordot(range(1, len(shape) + 1), np.indices(shape), 1)
    return (steps % 120 + 9 if np.dtype(dtype).itemsize == 1 else 300 + 7 * steps).astype(dtype)


def settled(folder):
    """Its description, once each path has a mode and a time of its own."""
    for number, path in enumerate(sorted(folder.rglob("*"))):
        if ".zarr/" not in path.as_posix():
            if not path.is_symlink():
                path.chmod([0o755, 0o750][number % 2] if path.is_dir() else [0o644, 0o640, 0o600][number % 3])
            os.utime(path, ns=(0, 10**18 + number * 10**9 + 700), follow_symlinks=False)
    return description(folder)


def run(source, target, **options):
    report = convert(source, target, **FAST | options)
    assert report.ok, report


def write_tiffs(folder):
    folder.mkdir()
    write_tiff(folder / "größe 1.TIF", image((3, 2, 40, 48)), byteorder=">")
    write_tiff(folder / "tiles.tif", image((2, 50, 70), "i2"), tile=(32, 48), bigtiff=True)
    write_tiff(folder / "bits.tif", image((300, 293)) % 800 > 400, photometric="miniswhite", rowsperstrip=200)
    write_tiff(folder / "lossy.tif", measured((64, 70), "f4"))
    colour = {"photometric": "rgb", "tile": (32, 32), "byteorder": ">", "predictor": True}
    write_tiff(folder / "lzw.same.tif", image((50, 70, 3)), compression="lzw", **colour)
    write_tiff(folder / "floats.same.tif", image((2, 40, 48), "f4"), compression="zlib", predictor=True)
    for name in ("zstd", "lzma", "packbits"):
        write_tiff(folder / f"{name}.same.tif", image((70, 64)), compression=name, rowsperstrip=50)
    # No library packs them so well again, so these strips must move.
    best = {"compression": "zstd", "compressionargs": {"level": 22}, "bigtiff": True}
    write_tiff(folder / "outgrown.same.tif", image((2, 90, 100)), **best)
    write_tiff(folder / "jpeg.tif", image((64, 64), "u1"), compression="jpeg")


def write_numpy(folder):
    folder.mkdir()
    with open(folder / "fortran.npy", "wb") as file:
        np.save(file, np.asfortranarray(image((5, 30, 40), ">f4")))
        file.write(TAIL)
    arrays = {"a/b": image((70, 70)), "names": np.array(["süd", "nord"]), "c": image((50, 60), "i4")}
    np.savez(folder / "stored.npz", **arrays)
    with (
        open(folder / "streamed.same.npz", "wb") as file,
        zipfile.ZipFile(Unseekable(file), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.comment = TAIL
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def write_packed_netcdf(path, format):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.title = "Température"
        for name, length in (("time", None), ("lat", 41), ("lon", 61), ("letter", 3)):
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = [0, 1, 2]
        file.createVariable("label", "S1", ("time", "letter"))[:] = b"a"
        file.createVariable("depth", "f4", ("lat", "lon"))[:] = image((41, 61), "f4", 1)
        packed = file.createVariable("packed", "i2", ("time", "lat", "lon"), fill_value=307)
        packed.set_auto_maskandscale(False)
        packed[:] = image((3, 41, 61), "i2")
        packed.setncatts({"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)})


def write_instruments(folder):
    folder.mkdir()
    stack = image((3, 50, 64))
    for suffix in (".mrc", ".fits", ".nd2", ".dm4"):
        instruments.WRITERS[suffix](folder / f"stack{suffix}", stack)
    instruments.lif_file(folder / "padded.lif", stack, padding=3)
    nibbles = image((2, 90, 50), "u1")
    nibbles[..., -1] %= 16  # a row's last byte holds one sample
    instruments.mrc_by_hand(folder / "nibbles.mrc", 101, (2, 90, 99), nibbles.tobytes())
    instruments.nifti_file(plain := folder / "brain.nii", stack.astype("i2"))
    (folder / "brain.same.nii.gz").write_bytes(gzip.compress(plain.read_bytes(), 9, mtime=10**9))
    plain.unlink()
    write_packed_netcdf(folder / "classic.nc", "NETCDF3_CLASSIC")
    stack.tofile(folder / "frames.raw")


def write_series(folder, count=4):
    folder.mkdir(parents=True)
    for number, plane in enumerate(image((count, 50, 60))):
        write_tiff(folder / f"slice_z{number:02}.tif", plane, datetime=f"2020:01:01 00:00:{number:02}")


def write_layouts(folder):
    folder.mkdir()
    sizes = {"axes": "ZYXS", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}
    tifffile.imwrite(folder / "cell.ome.tif", image((2, 50, 60, 3), "u1"), photometric="rgb", metadata=sizes)
    for name, options in {
        "bands.tif": {"driver": "GTiff", "interleave": "pixel", "count": 2, "nodata": 0},
        "cloud.same.tif": {"driver": "COG", "blocksize": 128, "count": 1, "compress": "deflate", "level": 1},
    }.items():
        with rasterio.open(
            folder / name, "w", height=140, width=130, dtype="uint16", **UTM, **options
        ) as file:
            file.write(image((options["count"], 140, 130)))


def write_hdf5(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        frames = file.create_dataset("entry/frames", data=image((2, 50, 60), ">u2"), compression="gzip")
        for axis, label in zip(frames.dims, ("position", "y", "x"), strict=True):
            axis.label = label
        sparse = file.create_dataset("entry/sparse", (90, 100), "i2", chunks=(40, 64), fillvalue=-7)
        sparse[:40, :64] = image((40, 64))
        file["names"], file["type"], file["second name"] = ["süd", "nord"], np.dtype("f4"), frames
        file["soft"] = h5py.SoftLink("/entry/sparse")
        frames.attrs.update({"count": np.int16(3), "object": sparse.ref})
    with open(path, "r+b") as file:
        file.write(b"a user block")


def write_small_zarr(path):
    group = zarr.create_group(path, zarr_format=2, attributes={"nested": {"z": None, "a": [1.5, "é"]}})
    group.create_array("cells/0", data=image((2, 70, 60)), chunks=(1, 70, 60), compressors=None)
    (path / "METADATA.xml").write_bytes(b"<notes>inside a store</notes>\n")


def files(source, target):
    write_tiffs(source / "tiff")
    write_numpy(source / "numpy")
    write_instruments(source / "instruments")
    write_layouts(source / "layouts")
    write_series(source / "series")
    for number, plane in enumerate(image((3, 50, 60), "i2")):
        slice_file(source / "dicom" / f"IM{7 - number}", plane, 2.5 * number)
    write_hdf5(source / "scan.same.h5")
    write_packed_netcdf(source / "model.same.nc", "NETCDF4")
    write_small_zarr(source / "cells.same.zarr")
    (source / "notes.txt").write_bytes(b"a side file\n")
    (source / "empty").mkdir()
    described = settled(source)
    # A named zarr format converts even the files that are too small to gain.
    run(source, target, zarr_format=2, raw="*.raw=uint16,-1x50x64", abs_error={"lossy.tif": BOUND})
    return described


def to_zarr(source, target):
    colours = Image.fromarray(image((70, 75, 3), "u1"))
    colours.save(source / "colours.bmp")
    colours.save(source / "colours.same.png", dpi=(300, 300))
    Image.fromarray(image((70, 75)) % 90 > 40).save(source / "bits.same.png")
    Image.fromarray(image((70, 75))).save(source / "deep.same.png")
    colours.save(source / "twice.jpg")
    write_packed_netcdf(source / "classic.nc", "NETCDF3_64BIT_OFFSET")  # with no bound, it is unpacked
    with h5py.File(source / "refused.h5", "w") as file:  # announced as a store, then dropped and copied
        file["type"], file["frame"] = np.dtype("f4"), image((50, 60))
        file["type"].attrs["about"] = "zarr has no place for this"
    write_hdf5(source / "scan.same.h5")
    write_packed_netcdf(source / "model.same.nc", "NETCDF4")
    write_small_zarr(source / "cells.same.zarr")
    described = settled(source)
    run(source, target, to="zarr3", shards=True)
    return described


def to_hdf5(source, target):
    write_tiff(source / "stack.tif", image((3, 40, 48)))
    write_series(source / "series")
    write_small_zarr(source / "cells.same.zarr")
    np.save(source / "lossy.npy", measured((64, 70)) * 3)
    described = settled(source)
    run(source, target, to="hdf5", noise_error={"lossy.npy": 1}, noise=(0, 0, BOUND), remove_sources=True)
    return described


def to_ome_zarr(source, target):
    write_hdf5(source / "scan.same.h5")
    np.save(source / "six axes.npy", image((2, 2, 2, 2, 30, 32)))
    described = settled(source)
    run(source, target, to="ome-zarr")
    return described


def links(source, target):
    write_series(source / "series")
    write_tiff(source / "a.tif", image((64, 70)))
    np.save(source / "a.npy", image((64, 70), seed=1))
    np.save(source.parent / "outside.npy", image((64, 70), seed=2))
    (source / "notes.txt").write_bytes(b"a side file\n")
    for name, to in {"b.tif": "a.tif", "series/notes.txt": "notes.txt"}.items():
        (source / name).hardlink_to(source / to)
    ways = {"latest.tif": "a.tif", "one.tif": "series/slice_z02.tif", "far.npy": "../outside.npy", "up": "."}
    for name, to in (ways | {"nowhere": "gone"}).items():
        (source / name).symlink_to(to)
    settled(source)
    run(source, target)
    os.utime(source / "series/slice_z01.tif", ns=(0, 12 * 10**17))
    described = description(source)
    run(source, target)
    # Its link will lead nowhere, so it comes back as the data.
    return described | {"far.npy": [content_of(source.parent / "outside.npy")]}


def edited(source, target):
    """An archive of an archive, in which a copy and a store had been edited."""
    write_tiff(source / "a.tif", image((64, 70)))
    write_series(source / "series")
    (source / "notes.txt").write_bytes(b"a side file\n")
    described = settled(source)
    run(source, first := source.parent / "first")
    (first / "notes.txt").write_bytes(b"an edited file\n")
    zarr.open_array(first / "a.zarr").attrs["edited"] = True
    convert(first, target, to="hdf5", as_is=True, **FAST)
    return described | {"notes.txt": [content_of(first / "notes.txt")]}


def alone(source, target):
    """Stores that no list names."""
    write_series(source / "set/series")
    (source / "set/empty").mkdir()
    (source / "set/notes.txt").write_bytes(b"a side file\n")
    (source / "set/same notes.txt").hardlink_to(source / "set/notes.txt")
    (source / "set/first.tif").symlink_to("series/slice_z00.tif")
    write_tiff(source / "gone.tif", image((64, 70)))
    described = settled(source)
    target.mkdir()
    run(source / "set", target / "set.zarr")
    run(source / "gone.tif", target / "gone.zarr", remove_sources=True)
    return described


def with_loss(described, source, back):
    """Only the lossy files, and the records beside them, are pinned as they came back."""
    for name, restored in description(back).items():
        if "lossy" in name:
            if name in described:
                read = tifffile.imread if name.endswith(".tif") else np.load
                original, result = read(source / name), read(back / name)
                assert not np.array_equal(pinned(original, {"abs_error": BOUND}, result.copy), original)
            described[name] = restored[:1] + described.get(name, [])[1:]
    return described


def main():
    originals = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for make in (files, to_zarr, to_hdf5, to_ome_zarr, links, edited, alone):
            name = make.__name__.replace("_", "-")
            source, target, back = (Path(folder, name) for folder in ("originals", "archives", "back"))
            source.mkdir(parents=True)
            target.parent.mkdir(exist_ok=True)
            described = make(source, target)
            restore(target, back, jobs=1)
            originals[name] = with_loss(described, source, back)
        with tarfile.open(ARCHIVES, "x:gz") as packed:
            packed.add("archives", ".", filter=without_owner)
    with open(ORIGINALS, "x") as file:
        file.write(json.dumps(originals, indent=1) + "\n")


if __name__ == "__main__":
    assert installed_release() is SECOND
    main()
