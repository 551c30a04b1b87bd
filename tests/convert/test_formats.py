"""Every kind of source, and what is kept between formats."""

import functools
import http.server
import shutil
import threading
import zipfile

import fsspec
import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from convert.samples import hdf5_file, image, netcdf_file, run, strict_json
from PIL import Image

from nextpix import NextpixError
from nextpix.convert import convert, info, open_arrays, restore, verify

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)
TARGETS = {"t.h5": {}, "t2.zarr": {"zarr_format": 2}, "t3.zarr": {}, "shards.zarr": {"shards": True}}


def checked(source, target, **options):
    report = convert(source, target, **options).files[0]
    for result in (verify(source, target), verify(target)):
        assert result.ok, result
    return report


def values_in(location):
    with open_arrays(location) as arrays:
        return {name: array[...] for name, array in arrays.items()}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "array",
    [image((3, 70, 50), ">i2"), np.asfortranarray(image((4, 50, 70), "f4"))],
    ids=["big-endian", "Fortran"],
)
def test_npy(tmp_path, target, array):
    np.save(tmp_path / "a.npy", array)
    checked(tmp_path / "a.npy", tmp_path / target, chunks=(2, 32, 32), **TARGETS[target])
    stored = h5py.File(tmp_path / target)["data"] if target == "t.h5" else zarr.open_array(tmp_path / target)
    assert np.array_equal(stored[...], array) and stored.chunks == (2, 32, 32)
    assert stored.dtype == array.dtype or target in ("t3.zarr", "shards.zarr")


@pytest.mark.parametrize("target", ["t.h5", "t2.zarr", "t3.zarr"])
def test_npz_with_every_kind_of_array(tmp_path, target):
    arrays = {
        "image": image(),
        "words": np.array(["a", "bé"]),
        "bytes": np.array([b"a", b"\xff"]),
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "records": np.array([(1, 2.0)], [("a", "i2"), ("b", ">f4")]),
        "nested": np.zeros(2, [("a", "U2"), ("b", "f4", 3)]),
        "scalar": np.float32(3),
        "empty": np.zeros((0, 3)),
        "long": np.ones(2, np.longdouble),
    }
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    checked(tmp_path / "a.npz", tmp_path / target, **TARGETS[target])
    stored = h5py.File(tmp_path / target) if target == "t.h5" else zarr.open_group(tmp_path / target)
    assert set(stored) == set(arrays)
    for name in ("image", "bytes", "scalar", "empty"):
        assert np.array_equal(stored[name][...], arrays[name])
    assert stored["records"][...].tolist() == [(1, 2.0)]


def test_pickles_and_short_files_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.save(tmp_path / "short.npy", image())
    tifffile.imwrite(
        tmp_path / "short.tif",
        image((6, 64, 64)),
        metadata=None,
        photometric="minisblack",
        compression="zlib",
    )
    for name in ("short.npy", "short.tif"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3000])
    for name in ("pickle.npy", "short.npy", "short.tif"):
        with pytest.raises(NextpixError, match="cannot read"):
            convert(tmp_path / name, tmp_path / "t.zarr")
        assert not (tmp_path / "t.zarr").exists()


@pytest.mark.parametrize(
    "writing",
    [
        {},
        {"compression": "lzw", "tile": (32, 32)},
        {"byteorder": ">", "imagej": True},
        {"bigtiff": True, "compression": "zlib"},
    ],
)
def test_tiff(tmp_path, writing):
    stack = image((5, 2, 40, 48))
    tifffile.imwrite(tmp_path / "Näme 1.TIF", stack, photometric="minisblack", **writing)
    checked(tmp_path / "Näme 1.TIF", tmp_path / "t.ZARR")
    assert np.array_equal(zarr.open_array(tmp_path / "t.ZARR")[...], stack)


def test_tiff_keeps_each_pages_own_tags(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number in range(3):
            file.write(image(seed=number), description=f"time {number}", metadata=None)
    checked(tmp_path / "a.tif", tmp_path / "t.zarr")
    attributes = zarr.open_array(tmp_path / "t.zarr").attrs
    assert attributes["tiff_tags"]["ImageDescription"] == "time 0"
    assert attributes["tiff_page_tags"]["2"] == {"ImageDescription": "time 2"}


def test_ome_tiff_with_series_and_a_pyramid_there_and_back(tmp_path):
    first, second = image((2, 64, 64)), image((70, 80, 3), "u1")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(
            first,
            subifds=1,
            metadata={"axes": "CYX", "PhysicalSizeX": 0.25, "Channel": {"Name": ["DAPI", "GFP"]}},
        )
        file.write(first[:, ::2, ::2], subfiletype=1)
        file.write(second, photometric="rgb")
    checked(tmp_path / "a.ome.tif", tmp_path / "t.zarr", to="zarr")
    stored = values_in(tmp_path / "t.zarr")
    np.testing.assert_equal(stored, {"0/0": first, "0/1": first[:, ::2, ::2], "1": second})
    assert "DAPI" in zarr.open_group(tmp_path / "t.zarr").attrs["ome_xml"]
    restore(tmp_path / "t.zarr", tmp_path / "back.ome.tif", only=["0/0", "1"])
    with tifffile.TiffFile(tmp_path / "back.ome.tif") as file:
        assert [series.axes for series in file.series] == ["CYX", "YXS"]
        np.testing.assert_equal([series.asarray() for series in file.series], [first, second])
        assert 'PhysicalSizeX="0.25"' in file.ome_metadata and 'Name="GFP"' in file.ome_metadata


@pytest.mark.parametrize("target", ["t.h5", "t3.zarr"])
def test_a_folder_of_pictures_keeps_names_and_samples(tmp_path, target):
    folder = tmp_path / "pictures"
    (folder / "more").mkdir(parents=True)
    pictures = {
        "grey é.png": image(),
        "b.PNG": image((50, 60, 3), "u1"),
        "bits.png": image((80, 80)) > 700,
        "more/c.tif": image(seed=2),
    }
    for name, array in pictures.items():
        Image.fromarray(array).save(folder / name)
    pictures["deep.png"] = image((40, 40, 3))  # Pillow would read only the high bytes of this
    (folder / "deep.png").write_bytes(imagecodecs.png_encode(pictures["deep.png"]))
    pictures["labels.png"] = (image() // 300).astype("u1")
    indexed = Image.fromarray(pictures["labels.png"])
    indexed.putpalette(range(30))
    indexed.save(folder / "labels.png")
    (folder / "notes.txt").write_text("about")
    checked(folder, tmp_path / target)
    stored = values_in(tmp_path / target)
    assert (
        bytes(stored.pop("notes.txt")) if target == "t.h5" else (tmp_path / target / "notes.txt").read_bytes()
    ) == b"about"
    assert {name: array.tobytes() for name, array in stored.items()} == {
        name: array.tobytes() for name, array in pictures.items()
    }


def ome_zarr(path):
    root = zarr.open_group(path, mode="w", zarr_format=2)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [
        {
            "path": str(k),
            "coordinateTransformations": [{"type": "scale", "scale": [1.0, 0.5 * 2**k, 0.5 * 2**k]}],
        }
        for k in range(2)
    ]
    multiscales = [{"version": "0.4", "axes": axes, "datasets": levels, "name": "cells"}]
    root.attrs["multiscales"] = multiscales
    root.create_group("labels", attributes={"labels": ["nuclei"]})
    labels = root.create_group(
        "labels/nuclei", attributes={"multiscales": multiscales, "image-label": {"version": "0.4"}}
    )
    for k in range(2):
        level = image((3, 96, 96))[:, :: 2**k, :: 2**k]
        root.create_array(
            str(k), data=level, chunks=(1, 32, 32), chunk_key_encoding={"name": "v2", "separator": "/"}
        )
        labels.create_array(str(k), data=level // 400, chunks=(1, 32, 32))
    (path / "OME").mkdir()
    (path / "OME/METADATA.ome.xml").write_text("<OME/>")
    return path


def test_ome_zarr_stays_ome_zarr_in_both_formats(tmp_path):
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    source = ome_zarr(tmp_path / "a.zarr")
    checked(source, tmp_path / "same.zarr")
    checked(source, tmp_path / "three.zarr", shards=(3, 64, 64))
    checked(tmp_path / "three.zarr", tmp_path / "two.zarr", zarr_format=2)
    assert strict_json(tmp_path / "same.zarr/0/.zarray")["dimension_separator"] == "/"
    assert zarr.open_array(tmp_path / "three.zarr/0").shards == (3, 64, 64)
    for name in ("same.zarr", "two.zarr"):
        for group in ("", "labels", "labels/nuclei"):
            attributes = strict_json(tmp_path / name / group / ".zattrs")
            attributes.pop("nextpix_digest", None)
            assert attributes == strict_json(source / group / ".zattrs")
    for name in ("same.zarr", "three.zarr"):
        first, *_, labels = Reader(parse_url(tmp_path / name))()
        assert np.array_equal(first.data[1], image((3, 96, 96))[:, ::2, ::2])
        assert np.array_equal(labels.data[0], image((3, 96, 96)) // 400)
        assert (tmp_path / name / "OME/METADATA.ome.xml").read_text() == "<OME/>"


def test_zarr_in_zip_files_and_at_urls(tmp_path):
    source = ome_zarr(tmp_path / "a.zarr")
    expected = values_in(source)
    flat = shutil.make_archive(tmp_path / "flat.zarr", "zip", source)
    nested = shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "a.zarr")
    fsspec.filesystem("memory").put(str(source), f"/{tmp_path.name}/a.zarr", recursive=True)
    for number, location in enumerate(
        [flat, nested, f"memory://{tmp_path.name}/a.zarr", f"zip://::{flat}", source.as_uri()]
    ):
        target = tmp_path / (f"{number}.zarr" if number else "t.zarr.zip")
        checked(location, target, level="fast")
        np.testing.assert_equal(values_in(target), expected)
    assert zipfile.is_zipfile(tmp_path / "t.zarr.zip")


def test_a_web_server_that_cannot_list(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    source = ome_zarr(tmp_path / "a.zarr")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/a.zarr"
            with pytest.raises(NextpixError, match="cannot list"):
                convert(url, tmp_path / "t.zarr")
            zarr.consolidate_metadata(source)
            report = convert(url, tmp_path / "t.zarr", level="fast")
        finally:
            server.shutdown()
    np.testing.assert_equal(values_in(tmp_path / "t.zarr"), values_in(source))
    assert "side files" in report.files[0].notes[0].text


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_keeps_fill_gaps_strings_and_linked_folders(tmp_path, zarr_format):
    root = zarr.open_group(
        tmp_path / "a.zarr", mode="w", zarr_format=zarr_format, attributes={"deep": {"x": [1, None]}}
    )
    sparse = root.create_array(
        "sparse", shape=(100_000, 6400, 64), chunks=(1, 64, 64), dtype="f4", fill_value=-1.5
    )
    sparse[777, 64:128] = image(dtype="f4")
    root.create_array("words", shape=(2,), dtype=str)[:] = ["a", "bé"]
    root.create_array("scalar", shape=(), dtype="i4")[...] = 5
    zarr.create_array(tmp_path / "elsewhere", data=image(), zarr_format=zarr_format)
    (tmp_path / "a.zarr/linked").symlink_to(tmp_path / "elsewhere")
    checked(tmp_path / "a.zarr", tmp_path / "t.zarr")
    stored = zarr.open_group(tmp_path / "t.zarr")
    assert stored.metadata.zarr_format == zarr_format and stored.attrs["deep"] == {"x": [1, None]}
    assert sum(file.is_file() for file in (tmp_path / "t.zarr/sparse").rglob("[0-9]*")) == 1
    assert (
        np.array_equal(stored["sparse"][777, 64:128], image(dtype="f4")) and stored["sparse"][0, 0, 0] == -1.5
    )
    assert (stored["words"][:].tolist(), stored["scalar"][()]) == (["a", "bé"], 5)
    assert np.array_equal(stored["linked"], image())


def without_ours(dataset):
    dataset.attrs.pop("nextpix_digest", None)
    return dataset


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_opens_netcdf_as_zarr_and_back(tmp_path, zarr_format):
    source = netcdf_file(tmp_path / "a.nc")
    checked(source, tmp_path / "t.zarr", zarr_format=zarr_format)
    checked(tmp_path / "t.zarr", tmp_path / "other.zarr", zarr_format=5 - zarr_format)
    restore(tmp_path / "other.zarr", tmp_path / "back.nc")
    with xarray.open_dataset(source) as original:
        assert original.temperature.isnull().any() and (original.counts == 0).any()
        for name in ("t.zarr", "other.zarr", "back.nc"):
            with xarray.open_dataset(tmp_path / name) as result:
                assert result.names.values.tolist() == ["süd", "nord"]
                xarray.testing.assert_identical(
                    without_ours(result).drop_vars(["names", "letter"]),
                    original.drop_vars(["names", "letter"]),
                )


def test_attributes_become_valid_json_and_each_loss_is_named(tmp_path, capsys):
    hdf5_file(tmp_path / "a.h5", x=image(), alias=h5py.SoftLink("/x"), nothing=h5py.Empty("f4"))
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["x"].attrs.update(integers=np.arange(3), names=np.array([b"ab"], "S8"), flag=np.bool_(True))
        file["x"].attrs.update(latin=np.bytes_(b"\xb5m"), missing=np.float32("nan"))
        file["x"].attrs.update(largest=np.uint64(2**64 - 1), pointer=file["x"].ref)
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
        file.create_dataset("latin", data=[b"\xb5m"], dtype=h5py.string_dtype("ascii"))
        file.create_dataset("triples", (600,), "3f4")[...] = image((600, 3), "f4")
    status, output = run(capsys, "convert", tmp_path / "a.h5", tmp_path / "t.zarr")
    assert status == 0 and verify(tmp_path / "a.h5", tmp_path / "t.zarr").ok
    assert strict_json(tmp_path / "t.zarr/x/zarr.json")["attributes"] == {
        "integers": [0, 1, 2], "names": ["ab"], "latin": {"base64": "tW0="}, "missing": "NaN",
        "flag": True, "largest": 2**64 - 1, "pointer": "/x",
    }  # fmt: skip
    notes = "".join(line for line in output.splitlines() if "note:" in line)
    assert all(
        name in notes for name in ("latin", "missing", "largest", "pointer", "alias", "ragged", "nothing")
    )
    stored = zarr.open_group(tmp_path / "t.zarr")
    assert stored["ragged"][:].tolist() == ["[1, 2]", "[]"] and stored["latin"][:].tolist() == [b"\xb5m"]
    assert np.array_equal(stored["triples"], image((600, 3), "f4"))


@pytest.mark.parametrize("target", ["t.h5", "t2.zarr", "shards.zarr"])
def test_restore_needs_no_nextpix(tmp_path, target):
    source = netcdf_file(tmp_path / "a.nc")
    convert(source, tmp_path / target, **TARGETS[target])
    assert info(tmp_path / target)[0].needs_nextpix
    back, chosen = tmp_path / f"back_{target}", tmp_path / f"chosen_{target}"
    restore(tmp_path / target, back)
    (about,) = info(back)
    assert not about.needs_nextpix and not about.has_digest and verify(source, back).ok
    assert {array.codec for array in about.arrays if array.path == "temperature"} <= {"shuffle+gzip", "zstd"}
    restore(tmp_path / target, chosen, only="temp*")
    with (
        xarray.open_dataset(chosen, engine="netcdf4" if target == "t.h5" else "zarr") as part,
        xarray.open_dataset(source) as whole,
    ):
        assert list(part.data_vars) == ["temperature"]
        xarray.testing.assert_identical(part.temperature, whole.temperature)
    with pytest.raises(NextpixError, match="matches no array"):
        restore(tmp_path / target, tmp_path / "none.h5", only="pressure")


def test_restore_to_ome_tiff_keeps_the_pixel_size(tmp_path):
    convert(ome_zarr(tmp_path / "a.zarr"), tmp_path / "t.zarr")
    restore(tmp_path / "t.zarr", tmp_path / "back.ome.tif")
    assert verify(tmp_path / "a.zarr", tmp_path / "back.ome.tif").ok
    with tifffile.TiffFile(tmp_path / "back.ome.tif") as file:
        assert file.series[0].axes == "ZYX" and np.array_equal(file.asarray(), image((3, 96, 96)))
        assert 'PhysicalSizeX="0.5"' in file.ome_metadata
