"""Makes the archive of release 0.1.0, once: `PYTHONPATH=tests python tests/frozen/make_archive.py`.

Between them, its objects use every rule of docs/format/digest.md.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import tifffile
import zarr
from frozen.release import FIRST, installed_release
from frozen.store_digest import ARCHIVE, ARCHIVE_VALUES, digests_in_archive
from made_arrays import field, image

from nextpix.convert import convert, verify


def write_hdf5(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        frames = file.create_dataset("entry/frames", data=image((3, 50, 60)), compression="gzip")
        frames.dims[0].label = "time"
        sparse = file.create_dataset("entry/sparse", (90, 100), ">i2", chunks=(40, 64), fillvalue=-7)
        sparse[:40, :64], sparse[80:, 64:], sparse[40:80, :64] = image((40, 64)), image((10, 36)), -7
        file["mask"], file["wave"] = field((70, 80)) > 0, (field((30, 40)) * (1 + 2j)).astype("c8")
        file["scalar"], file["none"], file["void"] = 2.5, np.zeros((0, 3), "u1"), h5py.Empty("f4")
        file["names"], file["codes"] = ["süd", "", "nord"], np.array([b"ab", b"c"], "S3")
        file["table"] = np.array([(1, 0.5), (2, -1.0)], np.dtype([("n", ">u2"), ("x", "f8")], align=True))
        file["long"] = np.array([0.1, -2, 1e30], np.longdouble)
        file["state"] = np.array([0, 1, 1], h5py.enum_dtype({"off": 0, "on": 1}, "u1"))
        file["type"], file["second name"] = np.dtype("f4"), frames
        file["soft"] = h5py.SoftLink("/entry/sparse")
        file["outer"] = h5py.ExternalLink("climate/model.nc", "/depth")
        layout = h5py.VirtualLayout((2, 50, 60), "u2")
        layout[:] = h5py.VirtualSource(".", "entry/frames", frames.shape)[::2]
        file.create_virtual_dataset("virtual", layout)
        frames.attrs.update(
            {"text": "Größe", "fixed": np.bytes_(b"mm"), "texts": ["a", "é"], "empty": h5py.Empty("i2")}
            | {"count": np.int16(3), "matrix": np.eye(2, dtype=">f4"), "flag": True, "é": np.nan}
            | {"object": sparse.ref, "region": sparse.regionref[2:5, ::4], "record": file["table"][0]}
        )
    with open(path, "r+b") as file:
        file.write(b"a user block")


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.title = "Température"
        for name, length in (("time", None), ("lät", 40), ("lon", 60)):
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = [0, 1, 2]
        file.createVariable("lät", "f4", "lät")[:] = np.linspace(-60, 60, 40)
        file.createVariable("depth", "i2", ("lät", "lon"))[:] = image((40, 60), "i2", 1)
        temperature = file.createVariable("temperature", "f4", ("time", "lät", "lon"), fill_value=1e20)
        temperature[:] = np.ma.masked_greater(280 + 9 * field((3, 40, 60)), 290)


def write_zarr(path, zarr_format):
    attributes = {"title": "Zellkörper", "scale": [0.5, 1e-7, 2], "nested": {"z": None, "a": True}}
    group = zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)
    names = ["z", "y", "x"]
    axes = {"dimension_names": names} if zarr_format == 3 else {"attributes": {"_ARRAY_DIMENSIONS": names}}
    shards = {"shards": (2, 64, 64)} if zarr_format == 3 else {}
    group.create_array("cells/0", data=image((2, 70, 60), seed=2), chunks=(1, 32, 64), **axes, **shards)
    sparse = group.create_array("sparse", shape=(80, 100), dtype="f4", chunks=(40, 50), fill_value=np.nan)
    sparse[:40, :50], sparse[40:, 50:] = image((40, 50)), image((40, 50), seed=3)
    group.create_array("rain", data=np.exp(field((60, 70))).astype("f4"))
    group.create_array("small", data=np.arange(5), fill_value=None)
    group.create_array("words", shape=(2,), dtype=str)[:] = ["one", "zwölf"]
    (path / "METADATA.xml").write_bytes(b"<notes>inside a store</notes>\n")


def write_originals(folder):
    (folder / "climate").mkdir(parents=True)
    write_hdf5(folder / "scan.h5")
    write_netcdf(folder / "climate/model.nc")
    for zarr_format in (2, 3):
        write_zarr(folder / f"format{zarr_format}.zarr", zarr_format)
    tifffile.imwrite(folder / "stack.tif", image((5, 50, 60), seed=4), imagej=True)
    np.save(folder / "größe 1.npy", image((64, 70), "i4", seed=5))
    (folder / "notes.txt").write_bytes(b"a side file\n")
    (folder / "latest.h5").symlink_to("scan.h5")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        originals, archive = Path(scratch, "originals"), Path(scratch, "archive")
        write_originals(originals)
        report = convert(originals, archive, abs_error={"temperature": 0.05}, rms_error={"rain": 0.03})
        assert report.ok, report
        assert (checked := verify(originals, archive)).ok, checked
        with tarfile.open(ARCHIVE, "x:gz") as packed:
            packed.add(archive, ".", filter=without_owner)
        with open(ARCHIVE_VALUES, "x") as file:
            file.write(json.dumps(digests_in_archive(archive), indent=1) + "\n")


if __name__ == "__main__":
    assert installed_release() is FIRST
    main()
