"""A header's numbers must not decide how much is read or allocated."""

import contextlib
import struct
import tracemalloc

import numpy as np
import pytest
from convert import instruments
from convert.samples import image

from nextpix.convert import convert, formats
from nextpix.errors import CorruptDataError, NextpixError

DM3 = struct.pack(">3I2xI", 3, 0, 1, 1)
DM_GROUP = b"\x14\0\4List" + struct.pack(">2xI", 1)
DM_VALUE = b"\x15\0\4List%%%%"


def words(*numbers):
    return struct.pack(f">{len(numbers)}I", *numbers)


def netcdf(lengths, *variables, records=0):
    """Each variable is its dimensions' numbers and its offset."""
    dimensions = b"".join(words(4) + b"d%03d" % k + words(length) for k, length in enumerate(lengths))
    declared = b"".join(
        words(4) + b"v%03d" % k + words(len(numbers), *numbers, 0, 0, 3, 0, offset)
        for k, (numbers, offset) in enumerate(variables)
    )
    return (
        b"CDF\1" + words(records, 10, len(lengths)) + dimensions + words(0, 0, 11, len(variables)) + declared
    )


STARTS = {
    "netCDF name": b"CDF\1" + words(0, 10, 1, 1 << 27),
    "netCDF attribute": b"CDF\1" + words(0, 0, 0, 12, 1, 4) + b"name" + words(1, 1 << 27),
    "netCDF rank": netcdf([1], ([0] * 65, 4096)),
    "netCDF dimension": netcdf([1], ([1], 4096)),
    "netCDF empty shape": netcdf([0, 1 << 31], ([0, 1, 1, 1], 4096)),
    "netCDF records": netcdf([0, 9], ([0, 1], 4096), records=1 << 31),
    "netCDF overlap": netcdf([1 << 26], *[([0], 1 << 16)] * 999),
    "DM type": DM3 + DM_VALUE + words(1 << 25),
    "DM text": DM3 + DM_VALUE + words(2, 18, 1 << 27),
    "DM depth": DM3 + DM_GROUP * 100,
    "DM value for a group": DM3 + b"\x15\0\x09ImageList%%%%" + words(1, 3, 7),
    "FITS without END": b"SIMPLE  =                    T".ljust(80),
}


@pytest.mark.parametrize("kind", STARTS)
def test_it_is_refused_without_reading_much(tmp_path, kind):
    with open(path := tmp_path / "a", "wb") as file:
        file.write(STARTS[kind])
        file.truncate(1 << 28)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptDataError, match=r"damaged|cut short"):
            formats.open_source(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


def test_nd2_that_plans_billions_of_frames(tmp_path):
    instruments.nd2_file(tmp_path / "a.nd2", image((3, 40, 50)), planned=4_000_000_000)
    with pytest.raises(CorruptDataError, match="plans 4000000000 frames, and has 3"):
        formats.open_source(tmp_path / "a.nd2")


@pytest.mark.parametrize("suffix", [".nc", ".dm3"])
def test_changed_headers_are_converted_or_refused(tmp_path, suffix):
    instruments.WRITERS[suffix](path := tmp_path / f"a{suffix}", image((2, 3, 4)))
    content, random = path.read_bytes(), np.random.default_rng(0)
    for number in range(60):
        changed = bytearray(content)
        changed[random.integers(len(content))] = random.choice([0, 1, 2, 20, 128, 255])
        path.write_bytes(changed)
        with contextlib.suppress(NextpixError):
            assert convert(path, tmp_path / f"{number}.zarr", jobs=1).files[0].verdict == "exact"
