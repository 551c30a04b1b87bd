"""A GeoTIFF's store in xarray, against what rioxarray and rasterio make of the source."""

import sys

import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray
from convert.samples import image
from rasterio.control import GroundControlPoint

from nextpix.convert import convert, restore, verify

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::PendingDeprecationWarning"
)
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -20, 46e5)}
OWN = "+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-91.5 +ellps=GRS80 +units=us-ft"
KINDS = {
    "no data": {"nodata": 0},
    "point": {"tags": {"AREA_OR_POINT": "Point"}, "nodata": 65535},
    "degrees": {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, -3, 0, -0.1, 51), "compress": "lzw"},
    "rotated": {"transform": rasterio.Affine(8, 6, 5e5, 6, -8, 46e5), "tags": {"AREA_OR_POINT": "Point"}},
    "south up": {"transform": rasterio.Affine(30, 0, 5e5, 0, 30, 46e5), "dtype": "f4", "nodata": np.nan},
    "own system": {"crs": OWN, "dtype": "f4", "nodata": float(np.finfo("f4").min)},
    "no system": {"crs": None, "dtype": "i2", "nodata": -9999},
    "bands by pixel": {"count": 5, "interleave": "pixel", "scales": [0.5] * 5, "offsets": [-3] * 5},
    "bands by plane": {"count": 2, "interleave": "band", "descriptions": ["red", "near infrared"]},
}


def geotiff(path, count=1, dtype="u2", tags=(), scales=None, offsets=None, descriptions=None, **options):
    values = image((count, 70, 90), dtype)
    values[:, :9, :9] = options.get("nodata", 7)
    options = {"driver": "GTiff", **UTM} | options
    with rasterio.open(path, "w", height=70, width=90, count=count, dtype=values.dtype, **options) as file:
        file.write(values)
        file.update_tags(**dict(tags))
        for name, value in {"scales": scales, "offsets": offsets, "descriptions": descriptions}.items():
            if value:
                setattr(file, name, value)
    return values


def checked(source, target, **options):
    report = convert(source, target, level="fast", **options).files[0]
    for result in (verify(source, target), verify(target)):
        assert result.ok, result
    return report


def assert_as_rioxarray_reads(dataset, source, **options):
    with rioxarray.open_rasterio(source, mask_and_scale=True, **options) as expected:
        ours = dataset["band_data"]
        assert ours.dims == expected.dims and ours.rio.crs == dataset.rio.crs == expected.rio.crs
        assert ours.rio.transform().almost_equals(expected.rio.transform(), 1e-9)
        np.testing.assert_equal(ours.rio.encoded_nodata, expected.rio.encoded_nodata)
        np.testing.assert_equal(ours.values, expected.values)
        for axis in {"band", "y", "x"} & set(expected.coords):
            np.testing.assert_allclose(ours[axis], expected[axis], 1e-14)
        assert list(ours.attrs.get("long_name", ())) == list(expected.attrs.get("long_name", ()))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_it_opens_as_in_rioxarray(tmp_path, kind, zarr_format):
    geotiff(source := tmp_path / "a.tif", **KINDS[kind])
    report = checked(source, tmp_path / "t.zarr", zarr_format=zarr_format)
    assert_as_rioxarray_reads(xarray.open_zarr(tmp_path / "t.zarr", consolidated=True), source)
    restore(tmp_path / "t.zarr", tmp_path / "b.tif")
    assert report.verdict == "same content" or (tmp_path / "b.tif").read_bytes() == source.read_bytes()


def test_tags_that_gdal_would_not_write(tmp_path):
    """A tie point inside the picture, a negative scale, and a no-data value that no sample can have."""
    tags = [(34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 3857)), (42113, "s", 0, "-9999")]
    tags += [(33550, "d", 3, (2, -3, 0)), (33922, "d", 6, (5, 7, 0, 100, 200, 0))]
    tifffile.imwrite(source := tmp_path / "a.tif", image((70, 90), "u1"), extratags=tags)
    checked(source, tmp_path / "t.zarr")
    ours = xarray.open_zarr(tmp_path / "t.zarr").band_data.rio
    with rasterio.open(source) as file:
        assert (ours.crs, ours.transform(), ours.nodata) == (file.crs, file.transform, None)


def test_overviews_and_masks_have_groups_of_their_own(tmp_path):
    geotiff(source := tmp_path / "a.tif", count=3, dtype="u1", nodata=0)
    with rasterio.open(source, "r+") as file:
        file.build_overviews([2, 8])
    checked(source, tmp_path / "t.zarr")
    for level in range(2):
        overview = xarray.open_zarr(tmp_path / "t.zarr", group=f"overview_{level + 1}")
        assert_as_rioxarray_reads(overview, source, overview_level=level)
    with rasterio.open(source, "r+") as file:
        file.write_mask(mask := image((70, 90)) > 700)
    checked(source, tmp_path / "masked.zarr")
    assert np.array_equal(xarray.open_zarr(tmp_path / "masked.zarr", group="mask_1").band_data[0], mask)


def test_as_netcdf(tmp_path):
    geotiff(source := tmp_path / "a.tif", nodata=0)
    checked(source, tmp_path / "t.nc")
    restore(tmp_path / "t.nc", tmp_path / "plain.nc")
    with xarray.open_dataset(tmp_path / "plain.nc", engine="netcdf4") as dataset:
        assert_as_rioxarray_reads(dataset, source)


def test_ground_control_points(tmp_path):
    points = [
        GroundControlPoint(row, col, 10 + col / 9, 50 - row / 7, 3) for row, col in [(0, 0), (9, 80), (60, 5)]
    ]
    geotiff(tmp_path / "a.tif", gcps=points, crs="EPSG:4326", transform=None)
    checked(tmp_path / "a.tif", tmp_path / "t.zarr")
    dataset = xarray.open_zarr(tmp_path / "t.zarr")
    ours, theirs = (
        [(p.row, p.col, p.x, p.y, p.z) for p in some] for some in (dataset.rio.get_gcps(), points)
    )
    assert ours == theirs and dataset.rio.crs == "EPSG:4326"


def test_a_bound_is_in_stored_values(tmp_path):
    values = geotiff(tmp_path / "a.tif", scales=[2.75e-5], offsets=[-0.2], nodata=701)
    report = checked(tmp_path / "a.tif", tmp_path / "t.zarr", abs_error={"*.tif": 2}, chunks=(32, 32))
    stored = xarray.open_zarr(tmp_path / "t.zarr", mask_and_scale=False).band_data.values
    assert np.abs(stored.astype(int) - values).max() == 2 and np.array_equal(stored == 701, values == 701)
    assert [array.chunks for array in report.arrays if array.loss] == [(1, 32, 32)]


def test_with_a_large_scale_a_bound_is_in_scaled_values(tmp_path):
    values = geotiff(tmp_path / "a.tif", scales=[10])
    checked(tmp_path / "a.tif", tmp_path / "t.zarr", abs_error=25)
    assert np.abs(xarray.open_zarr(tmp_path / "t.zarr").band_data.values - 10.0 * values).max() == 20


def test_without_rasterio_the_system_is_its_code(tmp_path, monkeypatch):
    geotiff(tmp_path / "a.tif")
    geotiff(tmp_path / "own.tif", crs=OWN)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "rasterio", None)
        checked(tmp_path / "a.tif", tmp_path / "t.zarr")
        assert "nextpix[formats]" in checked(tmp_path / "own.tif", tmp_path / "own.zarr").notes[0].text
    assert xarray.open_zarr(tmp_path / "t.zarr").rio.crs == "EPSG:32633"
    assert verify(tmp_path / "a.tif", tmp_path / "t.zarr").ok


def tiles_of(path):
    with tifffile.TiffFile(path) as file:
        return [
            pair for page in file.pages for pair in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]


@pytest.mark.parametrize("loss", [{}, {"abs_error": 3}])
@pytest.mark.parametrize(
    "options",
    [{}, {"compress": "deflate", "predictor": 2, "level": 2, "bigtiff": "yes"}, {"compress": "zstd"}],
)
def test_a_cloud_optimised_file_stays_so(tmp_path, options, loss):
    (tmp_path / "in").mkdir()
    source, back, values = tmp_path / "in/a.tif", tmp_path / "back/a.tif", image((1, 300, 280))
    about = {"driver": "COG", "blocksize": 128, "height": 300, "width": 280, "count": 1, "dtype": "uint16"}
    with rasterio.open(source, "w", **about, **UTM, **options) as file:
        file.write(values)
        file.write_mask(mask := np.tri(300, 280, dtype=bool))
    report = checked(source.parent, tmp_path / "out", to="zarr", **loss)
    assert report.verdict == ("lossy" if loss else "same content") and "recipe" not in str(report.notes)
    assert restore(tmp_path / "out", back.parent).ok and verify(tmp_path / "out", back.parent).ok
    with rasterio.open(back) as file:
        assert abs(file.read().astype(int) - values).max() == loss.get("abs_error", 0)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1) == [2, 4]
        assert np.array_equal(file.read_masks(1) > 0, mask) and file.read(out_shape=(1, 75, 70)).any()
    content, tiles = back.read_bytes(), tiles_of(back)
    assert np.array_equal(np.argsort(tiles, 0)[:, 0], np.argsort(tiles_of(source), 0)[:, 0])
    assert len(content) == min(tiles)[0] - 4 + sum(size + 8 for _, size in tiles)
    for start, size in tiles:
        assert content[start - 4 : start] == size.to_bytes(4, "little")
        assert content[start + size - 4 : start + size] == content[start + size : start + size + 4]


def test_a_cloud_optimised_file_with_more_after_its_tiles_is_copied(tmp_path):
    (tmp_path / "in").mkdir()
    geotiff(tmp_path / "in/a.tif", driver="COG")
    with open(tmp_path / "in/a.tif", "ab") as file:
        file.write(b"more")
    assert checked(tmp_path / "in", tmp_path / "out").verdict == "copied"
