"""Axes, pixel sizes and channels, from a file to a store's attributes and back."""

import numpy as np
import pytest
import tifffile
from convert.samples import image

from nextpix.convert import convert
from nextpix.convert.content import units
from nextpix.convert.content.image import Channel, Image, Size, describe, described
from nextpix.convert.content.nodes import Array
from nextpix.convert.formats import open_source


def description_of(path):
    with open_source(path) as source:
        return described(source.arrays[0])


@pytest.mark.parametrize("target", ["t.h5", "t.zarr"])
def test_imagej_calibration_survives_in_a_store(tmp_path, target):
    ramp, dark = np.arange(256, dtype="u1"), np.zeros(256, "u1")
    metadata = {"axes": "TZCYX", "unit": "nm", "spacing": 40, "finterval": 5, "tunit": "msec"}
    metadata |= {"LUTs": [np.stack([ramp, dark, ramp]), np.stack([dark, ramp, dark])], "Ranges": (0, 9, 1, 8)}
    tifffile.imwrite(
        tmp_path / "a.tif", image((2, 3, 2, 8, 8)), imagej=True, resolution=(4, 2), metadata=metadata
    )
    convert(tmp_path / "a.tif", tmp_path / target)
    sizes = {"t": Size(5, "ms"), "z": Size(40, "nm"), "y": Size(0.5, "nm"), "x": Size(0.25, "nm")}
    channels = (Channel("", "FF00FF", (0, 9)), Channel("", "00FF00", (1, 8)))
    assert description_of(tmp_path / target) == Image(tuple("tzcyx"), sizes, channels)


def test_ome_colours_are_signed_rgba(tmp_path):
    channels = {"Name": ["DAPI", "µ <2>"], "Color": [65535, -16776961]}
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.1, "Channel": channels, "Name": "B7"}
    tifffile.imwrite(tmp_path / "a.ome.tif", image((2, 8, 8)), metadata=metadata)
    expected = (Channel("DAPI", "0000FF"), Channel("µ <2>", "FF0000"))
    assert description_of(tmp_path / "a.ome.tif") == Image(
        tuple("cyx"), {"x": Size(0.1, "µm")}, expected, "B7"
    )


def test_senseless_values_are_left_out():
    array = Array("", shape=(2, 2), dtype=np.dtype("u1"), reader=None)
    describe(array, Image("xx", {"x": Size(0), "y": Size(np.nan)}, [Channel(window=(0, np.inf))]))
    assert (array.dims, array.attrs) == (None, {})
    array.attrs |= {"PhysicalSizeX": "wide", "channel_names": 3, "name": {"a": 1}, "pyramid_level": "top"}
    assert described(array) == Image()


@pytest.mark.parametrize(
    ("unit", "symbol"),
    [("Microns", "µm"), ("μm", "µm"), ("angstroms", "Å"), ("metre", "m"), ("ms", "ms"), ("1/nm", "1/nm")],
)
def test_spellings_of_units(unit, symbol):
    assert units.symbol(unit) == symbol
