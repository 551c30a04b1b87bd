"""Compresses real pictures into zarr and HDF5, reads them back, and compares with gzip and Blosc."""

import tempfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import zarr
from skimage import data
from zarr.codecs import BloscCodec, GzipCodec

import nextpix.hdf5
import nextpix.zarr

ZARR_CODECS = {
    "gzip": {"compressors": GzipCodec(level=6)},
    "Blosc": {"compressors": BloscCodec(cname="zstd", clevel=5, shuffle="bitshuffle")},
    "nextpix": {"serializer": nextpix.zarr.Nextpix(), "compressors": None},
}
HDF5_FILTERS = {
    "gzip": {"compression": "gzip", "compression_opts": 6},
    "Blosc": hdf5plugin.Blosc("zstd", 5, hdf5plugin.Blosc.BITSHUFFLE),
    "nextpix": nextpix.hdf5.Nextpix(),
}


def through_zarr(picture, path, codec):
    zarr.create_array(path, data=picture, chunks=picture.shape, **ZARR_CODECS[codec])
    size = sum(file.stat().st_size for file in (path / "c").rglob("*") if file.is_file())
    return zarr.open_array(path)[...], size


def through_hdf5(picture, path, codec):
    with h5py.File(path, "w") as file:
        file.create_dataset("picture", data=picture, chunks=picture.shape, **HDF5_FILTERS[codec])
    with h5py.File(path) as file:
        return file["picture"][...], file["picture"].id.get_storage_size()


def main():
    print("Bytes of pixel data. The first run compiles nextpix's loops, which takes some seconds.\n")
    print(f"{'picture':<22}{'store':<6}" + "".join(f"{name:>10}" for name in ["raw", *ZARR_CODECS]))
    with tempfile.TemporaryDirectory() as folder:
        for name in ["cell", "immunohistochemistry"]:
            picture = getattr(data, name)()
            for store, through in [("zarr", through_zarr), ("HDF5", through_hdf5)]:
                sizes = [picture.nbytes]
                for codec in ZARR_CODECS:
                    back, size = through(picture, Path(folder) / f"{name}-{store}-{codec}", codec)
                    np.testing.assert_array_equal(back, picture, strict=True)
                    sizes.append(size)
                print(f"{name:<22}{store:<6}" + "".join(f"{size:>10,}" for size in sizes))
    print("\nEvery copy was read back, and equals its original.")


if __name__ == "__main__":
    main()
