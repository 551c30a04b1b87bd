"""A sweep model of Gaussians on aligned float fields, through zarr and HDF5, beside the default model.

    python benchmarks/aligned_fields.py CORPUS [--seconds 5]

It trains on the first 60 time steps of `a1b_air_temperature`, and stores the last 20.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
import zarr
from tables import print_table

import nextpix.hdf5
import nextpix.zarr
from nextpix.format import models
from nextpix.train import train


def through_zarr(folder: Path, fields: np.ndarray, **settings: object) -> tuple[np.ndarray, int]:
    """What a reader gets, and the bytes of the chunks."""
    nextpix.zarr.create_array(folder / "fields.zarr", data=fields, **settings)
    chunks = [path for path in (folder / "fields.zarr" / "c").rglob("*") if path.is_file()]
    return zarr.open_array(folder / "fields.zarr")[...], sum(path.stat().st_size for path in chunks)


def through_hdf5(folder: Path, fields: np.ndarray, **settings: object) -> tuple[np.ndarray, int]:
    with h5py.File(folder / "fields.h5", "w") as file:
        nextpix.hdf5.create_dataset(file, "fields", data=fields, **settings)
    with h5py.File(folder / "fields.h5") as file:
        return file["fields"][...], file["fields"].id.get_storage_size()


def checked_bits(store, fields: np.ndarray, abs_error: float, **settings: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        restored, size = store(Path(folder), fields, abs_error=abs_error, **settings)
    if not np.abs(restored.astype(float) - fields).max() <= abs_error:
        raise SystemExit("the round trip broke its bound")
    return f"{8 * size / fields.size:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="CPU time to train")
    arguments = parser.parse_args()
    fields = np.load(arguments.corpus / "eval/field/a1b_air_temperature.npz")["data"]
    early, late = fields[:60], fields[60:]
    model = train(early, "sweep", seconds=arguments.seconds, cpu_clock=True, held_back=0).model

    print(f"Bits a sample, without the sweep model's {len(models.to_onnx(model)):,} bytes:\n")
    routes = [(through_zarr, model), (through_hdf5, model), (through_zarr, None)]

    def row(abs_error: float, depth: int) -> list:
        chunks = (depth, *late.shape[1:])
        cells = [checked_bits(store, late, abs_error, model=own, chunks=chunks) for store, own in routes]
        return [f"`abs_error={abs_error}`" if abs_error else "lossless", depth, *cells]

    heading = ["setting", "fields a chunk", "sweep, zarr", "sweep, HDF5", "default, zarr"]
    print_table(heading, (row(abs_error, depth) for abs_error in (0, 0.01, 0.1) for depth in (1, len(late))))


if __name__ == "__main__":
    main()
