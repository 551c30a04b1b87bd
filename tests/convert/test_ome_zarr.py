"""Sources as OME-Zarr, read by ome-zarr-py and checked by ome-zarr-models."""

import json
import shutil

import h5py
import numpy as np
import ome_zarr_models
import pytest
import tifffile
import xarray
import zarr
from convert.samples import image
from frozen.store_digest import ARCHIVE
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from PIL import Image

from nextpix import NextpixError
from nextpix.convert import convert, estimate, restore, verify
from nextpix.convert.content import arrangement
from nextpix.convert.content.arrangement import Wholes, arranged
from nextpix.convert.content.nodes import Array, Source
from nextpix.convert.layouts.ome_axes import ome_axes

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning:dask")
FAST = {"level": "fast"}
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def checked(source, target, **options):
    report = convert(source, target, **FAST, **options).files[0]
    for result in (verify(source, target), verify(target)):
        assert result.ok, result
    return report


def comes_back(source, store):
    back = source.with_name(f"back-{source.name}")
    restore(store, back, overwrite=True)
    return back.read_bytes() == source.read_bytes()


def read(path):
    """The image and then its labels, once the model has accepted them."""
    model = ome_zarr_models.open_ome_zarr(zarr.open_group(path, mode="r"))
    assert type(model).__name__ in ("Image", "ImageLabel")
    return [node for node in Reader(parse_url(path))() if node.data]


def axes_of(node):
    return "".join(axis["name"] for axis in node.metadata["axes"])


def scales_of(node):
    return [steps[0]["scale"] for steps in node.metadata["coordinateTransformations"]]


def ome_tiff(path):
    stack = image((2, 3, 2, 41, 48))
    metadata = {"axes": "TZCYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "TimeIncrement": 3.0}
    metadata |= {"PhysicalSizeZ": 700, "PhysicalSizeZUnit": "nm"}
    metadata |= {"Channel": {"Name": ["DAPI", "α-tubulin"], "Color": [65535, -16776961]}}  # noqa: RUF001
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(stack, subifds=1, metadata=metadata, photometric="minisblack")
        file.write(stack[..., ::2, ::2], subfiletype=1, photometric="minisblack")
    return stack.transpose(0, 2, 1, 3, 4)


@both_formats
def test_ome_tiff_keeps_its_sizes_channels_and_pyramid(tmp_path, zarr_format):
    expected = ome_tiff(source := tmp_path / "a.ome.tif")
    assert checked(source, tmp_path / "t.zarr", zarr_format=zarr_format).verdict == "exact"
    (node,) = read(tmp_path / "t.zarr")
    np.testing.assert_equal([np.array(level) for level in node.data], [expected, expected[..., ::2, ::2]])
    units = [axis.get("unit") for axis in node.metadata["axes"]]
    assert (axes_of(node), units) == ("tczyx", ["second", None, "nanometer", "micrometer", "micrometer"])
    assert scales_of(node) == [[3, 1, 700, 0.5, 0.25], [3, 1, 700, 1, 0.5]]
    assert node.metadata["channel_names"] == ["DAPI", "α-tubulin"]  # noqa: RUF001
    assert [ends[1] for ends in node.metadata["colormap"]] == [[0, 0, 1], [1, 0, 0]]
    assert all(
        expected.min() <= low < high <= expected.max() for low, high in node.metadata["contrast_limits"]
    )
    attrs = zarr.open_group(tmp_path / "t.zarr").attrs
    assert (attrs.get("ome") or attrs["multiscales"][0])["version"] == {2: "0.4", 3: "0.5"}[zarr_format]
    assert (tmp_path / "t.zarr/0" / ("c/0" if zarr_format == 3 else "0/0")).is_dir()
    assert comes_back(source, tmp_path / "t.zarr")


def test_converting_it_again_keeps_the_way_back(tmp_path):
    expected = ome_tiff(source := tmp_path / "a.ome.tif")
    steps = [("plain.zarr", {"to": "zarr"}), ("b.ome.zarr", {}), ("c.zarr", {"zarr_format": 2}), ("d.h5", {})]
    before = source
    for name, options in [*steps, ("e.ome.zarr", {})]:
        checked(before, before := tmp_path / name, **options)
        assert comes_back(source, before)
        assert name == "e.ome.zarr" or verify(source, before).ok
    assert zarr.open_array(tmp_path / "plain.zarr/0").shape == (2, 3, 2, 41, 48)
    assert np.array_equal(read(tmp_path / "e.ome.zarr")[0].data[0], expected)
    restore(tmp_path / "plain.zarr", tmp_path / "free.ome.zarr")
    assert np.array_equal(read(tmp_path / "free.ome.zarr")[0].data[0], expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
def test_colour_samples_become_channels(tmp_path, name):
    picture, source = image((50, 60, 3), "u1"), tmp_path / name
    np.save(source, picture) if name == "a.npy" else Image.fromarray(picture).save(source)
    report = checked(source, tmp_path / "t", to="ome-zarr")
    (node,) = read(tmp_path / "t")
    assert np.array_equal(node.data[0], np.moveaxis(picture, 2, 0)) and report.arrays[0].chunks[0] == 3
    assert [ends[1] for ends in node.metadata["colormap"]] == np.eye(3).tolist()
    assert comes_back(source, tmp_path / "t") or name == "a.png"


@both_formats
def test_several_images_get_the_bioformats2raw_layout(tmp_path, zarr_format):
    first, second, source = image((2, 64, 64)), image((2, 70, 80, 3), "u1"), tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(source) as file:
        file.write(first, metadata={"axes": "CYX", "Name": "B7"})
        file.write(second, photometric="rgb", metadata={"axes": "CYXS"})
    checked(source, store := tmp_path / "a.ome.zarr", zarr_format=zarr_format)
    version = ome_zarr_models.v04 if zarr_format == 2 else ome_zarr_models.v05
    assert version.BioFormats2Raw.from_zarr(zarr.open_group(store, mode="r")).image_paths == ["0", "1"]
    assert (
        np.array_equal(read(store / "0")[0].data[0], first) and read(store / "0")[0].metadata["name"] == "B7"
    )
    assert np.array_equal(read(store / "1")[0].data[0], np.moveaxis(second, 3, 1).reshape(6, 70, 80))
    xml = (store / "OME/METADATA.ome.xml").read_text()
    assert "TiffData" not in xml and xml.count("MetadataOnly") == 2 and 'Name="B7"' in xml
    assert comes_back(source, store)


def test_axes_beyond_five_make_images_of_their_own(tmp_path):
    np.save(source := tmp_path / "a.npy", stack := image((2, 2, 3, 2, 24, 20)))
    checked(source, store := tmp_path / "t.ome.zarr")
    np.testing.assert_equal([np.array(read(store / str(k))[0].data[0]) for k in range(2)], stack)
    images = tifffile.xml2dict((store / "OME/METADATA.ome.xml").read_text())["OME"]["Image"]
    assert [(one["Pixels"]["SizeC"], one["Pixels"]["Type"]) for one in images] == [(3, "uint16")] * 2
    assert comes_back(source, store)
    # Loss in one of them is the whole file's.
    checked(store, tmp_path / "lossy.zarr", abs_error={"0/0": 2})
    restore(tmp_path / "lossy.zarr", tmp_path / "b.npy")
    errors = np.abs(np.load(tmp_path / "b.npy").astype(int) - stack).reshape(2, -1).max(1)
    assert errors.tolist() == [2, 0] and "abs_error" in (tmp_path / "b.npy.nextpix-loss").read_text()
    shutil.rmtree(store / "0")
    assert not verify(store).ok


def cells(path):
    raw, numbers = image((6, 40, 40)), image((6, 40, 40), seed=1)
    with h5py.File(path, "w") as file:
        file["raw"], file["nuclei_mask"], file["times"] = raw, numbers, np.arange(6.0)
        file["raw"].attrs["element_size_um"] = [2, 0.5, 0.5]
        file.attrs["operator"] = "night shift"
    return raw, numbers


@both_formats
def test_labels_go_with_their_image_and_stay_exact(tmp_path, zarr_format):
    raw, numbers = cells(tmp_path / "a.h5")
    checked(tmp_path / "a.h5", store := tmp_path / "t.ome.zarr", abs_error={"*": 3}, zarr_format=zarr_format)
    node, labels = read(store)[:2]
    assert np.abs(np.array(node.data[0], int) - raw).max() == 3 and np.array_equal(labels.data[0], numbers)
    assert scales_of(node) == scales_of(labels) == [[2, 0.5, 0.5]]
    assert type(ome_zarr_models.open_ome_zarr(store / "labels/nuclei_mask")).__name__ == "ImageLabel"
    assert zarr.open_group(store / "other").attrs["operator"] == "night shift"
    report = checked(store, tmp_path / "again.zarr", abs_error={"0": 3}, allow_more_loss=True)
    assert [array.path for array in report.arrays if array.loss] == ["0"]
    restore(store, tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as file:
        assert set(file) == {"raw", "nuclei_mask", "times"} and np.array_equal(file["nuclei_mask"], numbers)


@pytest.mark.parametrize("pattern", ["B7", "0", "0/0", "a.ome.tif/0"])
def test_patterns_match_names_in_the_source_and_in_the_store(tmp_path, pattern):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(image(), metadata={"Name": "B7"})
        file.write(image(seed=1), metadata={"Name": "B8"})
    report = checked(tmp_path / "a.ome.tif", tmp_path / "t.zarr", abs_error={pattern: 2})
    assert [(array.path, array.loss) for array in report.arrays] == [("0/0", {"abs_error": 2}), ("1/0", {})]


def test_a_cube_in_another_order_comes_back_in_its_own(tmp_path):
    cube = image((24, 24, 24))
    places = {"x": ("x", np.arange(24) * 0.1, {"units": "mm"})}
    xarray.Dataset({"v": (("x", "y", "z"), cube)}, places).to_zarr(source := tmp_path / "a.zarr")
    checked(source, tmp_path / "t.ome.zarr")
    (node,) = read(tmp_path / "t.ome.zarr")
    assert np.array_equal(node.data[0], cube.T) and scales_of(node) == [[1, 1, 0.1]]
    restore(tmp_path / "t.ome.zarr", tmp_path / "back.zarr")
    xarray.testing.assert_identical(xarray.open_zarr(tmp_path / "back.zarr"), xarray.open_zarr(source))
    # A plain copy still has the attribute that says so, which must not turn its own copies round.
    restore(tmp_path / "t.ome.zarr", tmp_path / "free.ome.zarr")
    checked(tmp_path / "free.ome.zarr", tmp_path / "b.h5")
    restore(tmp_path / "b.h5", tmp_path / "again.zarr")
    assert np.array_equal(read(tmp_path / "again.zarr")[0].data[0], cube.T)


def test_netcdf_3_comes_back_from_a_store_that_had_unpacked_it(tmp_path):
    packing = {"v": {"dtype": "i2", "scale_factor": np.float32(0.5), "_FillValue": -1}}
    dataset = xarray.Dataset({"v": (("lon", "lat"), image((60, 50), "i2") / 2)})
    dataset.to_netcdf(source := tmp_path / "a.nc", format="NETCDF3_CLASSIC", encoding=packing)
    checked(source, tmp_path / "plain.zarr")
    for before, name in ((source, "b.ome.zarr"), (tmp_path / "plain.zarr", "c.ome.zarr")):
        checked(before, tmp_path / name)
        assert read(tmp_path / name)[0].data[0].shape == (50, 60) and comes_back(source, tmp_path / name)


def test_a_tree(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    tifffile.imwrite(tree / "x.ome.tif", image((2, 160, 160)), metadata={"axes": "CYX"})
    tifffile.imwrite(tree / "y.tif", image((160, 160)))
    np.save(tree / "table.npy", np.arange(9))
    assert [array.path for array in estimate(tree / "x.ome.tif").arrays] == ["0"]
    for to, names in ((None, ["x"]), ("ome-zarr", ["x", "y"])):
        assert convert(tree, archive := tmp_path / str(to), to=to, **FAST).ok
        assert [path.name for path in sorted(archive.glob("*.ome.zarr"))] == [f"{n}.ome.zarr" for n in names]
        assert all(read(path) for path in archive.glob("*.ome.zarr"))
        assert verify(tree, archive).ok and restore(archive, back := tmp_path / f"back-{to}").ok
        assert all(path.read_bytes() == (back / path.name).read_bytes() for path in tree.iterdir())
    with pytest.raises(NextpixError, match="holds no image"):
        convert(tree / "table.npy", tmp_path / "t.ome.zarr")


def test_a_store_of_the_first_release(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    checked(old := tmp_path / "stack.zarr", tmp_path / "t.ome.zarr")
    assert np.array_equal(read(tmp_path / "t.ome.zarr")[0].data[0], zarr.open_array(old)[...])
    restore(tmp_path / "t.ome.zarr", tmp_path / "back.zarr")
    assert verify(old, tmp_path / "back.zarr").ok


def test_unwritten_chunks_stay_unwritten(tmp_path):
    array = zarr.create_array(
        tmp_path / "a.zarr",
        shape=(640, 2, 128),
        chunks=(64, 1, 64),
        dtype="u2",
        dimension_names=("y", "m", "x"),
    )
    array[64:128, 1, :64] = image((64, 64))
    checked(tmp_path / "a.zarr", store := tmp_path / "t.ome.zarr")
    assert [zarr.open_array(store / f"{k}/0").nchunks_initialized for k in range(2)] == [0, 1]
    assert np.array_equal(read(store / "1")[0].data[0], array[:, 1])


def test_edited_metadata_is_noticed(tmp_path):
    ome_tiff(tmp_path / "a.ome.tif")
    convert(tmp_path / "a.ome.tif", tmp_path / "t.zarr", **FAST)
    document = json.loads((path := tmp_path / "t.zarr/zarr.json").read_text())
    document["attributes"]["ome"]["omero"]["channels"][0]["label"] = "GFP"
    path.write_text(json.dumps(document))
    assert not verify(tmp_path / "a.ome.tif", tmp_path / "t.zarr").ok and not verify(tmp_path / "t.zarr").ok


@pytest.mark.parametrize(
    ("dims", "shape", "names", "joined"),
    [
        ("", (5, 9, 9), "zyx", [[0], [1], [2]]),
        ("", (4, 5, 9, 9, 3), "tczyx", [[0], [4], [1], [2], [3]]),
        ("zcx", (9, 2, 9), "czyx", [[1], [0], [], [2]]),
        (("position", "Time", "y", "x", "energy"), (2, 2, 9, 9, 50), "tcyx", [[1], [4], [2], [3]]),
        ("qyx", (1, 9, 9), "yx", [[1], [2]]),
    ],
)
def test_axes(dims, shape, names, joined):
    axes = ome_axes(dims, shape)
    assert (axes.names, list(map(list, axes.joined()))) == (names, joined)


def test_any_arrangement_is_undone():
    random = np.random.default_rng(0)

    def some_region(shape):
        return tuple(
            slice(start := int(random.integers(n)), int(random.integers(start, n)) + 1) for n in shape
        )

    for _ in range(200):
        values = random.integers(0, 99, random.integers(1, 4, 5))
        order, outer = random.permutation(5).tolist(), int(random.integers(3))
        axes = tuple(
            tuple(part.tolist()) for part in np.split(order[outer:], sorted(random.integers(0, 4, 2)))
        )
        axes = tuple(tuple(map(int, joined)) for joined in axes)
        parts = arranged(Array("", shape=values.shape, dtype=values.dtype, reader=values.__getitem__), axes)
        store = Source("", None)
        for at, part in parts.items():
            expected = values.transpose(sorted(order[:outer]) + order[outer:])[at].reshape(part.shape)
            assert np.array_equal(part.read(region := some_region(part.shape)), expected[region])
            part.path = str(at)
            store.add(part)
        assert np.array_equal(
            Wholes(store).as_it_was(part).read(region := some_region(values.shape)), values[region]
        )


def test_finding_all_wholes_looks_at_each_part_only_a_few_times(monkeypatch):
    store, looks = Source("", None), []
    for number in range(50):
        whole = Array(f"a{number}", shape=(2, 3), dtype=np.dtype("u1"), reader=None)
        for at, part in arranged(whole, ((1,),)).items():
            part.path += str(at)
            store.add(part)
    real = arrangement.arrangements
    monkeypatch.setattr(arrangement, "arrangements", lambda array: looks.append(array) or real(array))
    wholes = Wholes(store)
    assert all(wholes.as_it_was(part).shape == (2, 3) for part in store.arrays)
    assert len(looks) < 10 * len(store.arrays)


@pytest.mark.parametrize(
    "zarr_format, attributes",
    [
        (2, {"multiscales": [{"datasets": [{"path": "0"}], "axes": ["y", "x"]}]}),
        (2, {"multiscales": ["0"]}),
        (3, {"ome": {"multiscales": None}}),
    ],
)
def test_metadata_that_only_resembles_omes_survives_a_change_of_format(tmp_path, zarr_format, attributes):
    group = zarr.create_group(source := tmp_path / "a.zarr", zarr_format=zarr_format, attributes=attributes)
    group.create_array("0", data=image())
    convert(source, tmp_path / "b.zarr", zarr_format=5 - zarr_format, **FAST)
    assert verify(source, tmp_path / "b.zarr").ok
    restore(tmp_path / "b.zarr", tmp_path / "c.zarr", zarr_format=zarr_format)
    assert zarr.open_group(tmp_path / "c.zarr").attrs.asdict() == attributes
