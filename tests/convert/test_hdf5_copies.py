"""HDF5 to HDF5: everything but the compression stays as it was."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
from convert.samples import hdf5_file, image, netcdf_file, run, uses_nextpix

from nextpix.convert import convert, restore, verify


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.h5"


@pytest.fixture
def copy(source):
    """Converts the source, verifies both ways, and opens the result."""
    opened = []

    def make(**options):
        target = source.with_name(f"target{len(opened)}.h5")
        convert(source, target, **options)
        for result in (verify(source, target), verify(target)):
            assert not result.has_problems, result
        opened.append(h5py.File(target))
        return opened[-1]

    yield make
    for file in opened:
        file.close()


def test_byte_order_is_kept_and_costs_nothing(source, copy):
    arrays = {
        f"{name}_{kind}": image(dtype=kind).astype(order + kind)
        for kind in ("u2", "f4")
        for name, order in (("big", ">"), ("little", "<"))
    }
    hdf5_file(source, **arrays)
    file = copy()
    for name, array in arrays.items():
        assert uses_nextpix(file[name])
        assert file[name].dtype == array.dtype
        assert file[name][...].tobytes() == array.tobytes()
    for kind in ("u2", "f4"):
        assert file[f"big_{kind}"].id.get_storage_size() == pytest.approx(
            file[f"little_{kind}"].id.get_storage_size(), rel=0.01
        )


def test_what_is_not_an_image_is_copied_and_named(source, capsys):
    records = np.array([(1, 2.5, b"ab")] * 500, [("n", "u1"), ("x", ">f8"), ("s", "S3")])
    noise = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
    hdf5_file(
        source,
        image=image(),
        scalar=2.5,
        word="héllo",
        nothing=h5py.Empty("f4"),
        records=records,
        noise=noise,
        none=np.zeros((0, 4)),
    )
    target = source.with_name("target.h5")
    status, output = run(capsys, "convert", source, target)
    assert status == 0
    with h5py.File(target) as file:
        assert [name for name in file if uses_nextpix(file[name])] == ["image"]
        assert (file["scalar"][()], file["word"].asstr()[()], file["nothing"][()]) == (
            2.5,
            "héllo",
            h5py.Empty("f4"),
        )
        assert file["records"][...].tobytes() == records.tobytes()
        assert file["noise"].chunks is None and np.array_equal(file["noise"], noise)
        assert file["none"].shape == (0, 4)
    copied = [line.split()[0] for line in output.splitlines() if "copied" in line]
    assert sorted(copied) == ["noise", "none", "nothing", "records", "scalar", "word"]
    assert "would grow" in output


def test_attributes_keep_their_values_and_types(source, copy):
    values = {
        "integers": np.arange(5),
        "names": np.array([b"ab", b"cdefgh"], "S8"),
        "not utf-8": np.bytes_(b"\xff\xfe"),
        "nan": np.float32("nan"),
        "flag": np.bool_(True),
        "largest": np.uint64(2**64 - 1),
        "text": "µm",
        "texts": np.array(["a", "bé"], h5py.string_dtype()),
        "empty": h5py.Empty("i2"),
        "long": np.arange(20_000.0),
    }
    with h5py.File(source, "w", track_order=True) as file:
        nodes = (
            file,
            file.create_group("g", track_order=True),
            file.create_dataset("x", data=image(), track_order=True),
        )
        for node in (*nodes, file.create_dataset("tiny", data=[1], track_order=True)):
            node.attrs.update(values)
            # Fills its space with no terminator, as netCDF's and MATLAB's strings do.
            kind = h5py.h5t.C_S1.copy()
            kind.set_size(4)
            h5py.h5a.create(
                node["/"].id if node is file else node.id, b"full", kind, h5py.h5s.create(h5py.h5s.SCALAR)
            ).write(np.array(b"abcd"), mtype=kind)
        h5py.h5o.set_comment(file["g"].id, b"a comment")
    file = copy()
    assert list(file) == ["g", "x", "tiny"]
    assert file.id.get_comment(b"g") == b"a comment"
    with h5py.File(source) as original:
        for path in ("/", "g", "x", "tiny"):
            assert list(file[path].attrs) == [*values, "full"]
            for name in original[path].attrs:
                assert (
                    file[path].attrs.get_id(name).get_type() == original[path].attrs.get_id(name).get_type()
                )
                np.testing.assert_equal(file[path].attrs[name], original[path].attrs[name])


def test_references_and_dimension_scales_resolve(source, copy):
    with h5py.File(source, "w") as file:
        small, large = (
            file.create_dataset("a/small", data=np.ones((4, 5))),
            file.create_dataset("a/large", data=image()),
        )
        for axis, name in enumerate("yx"):
            file.create_dataset(name, data=np.arange(4.0 + axis)).make_scale(name)
            small.dims[axis].attach_scale(file[name])
        small.attrs["partner"], large.attrs["parent"] = large.ref, file["a"].ref
        large.attrs["part"] = small.regionref[1:3, 2]
        regions = [
            large.regionref[2:9:3, 4:6],
            large.regionref[image() > 1200],
            large.regionref[[1, 5, 6], :],
            None,
        ]
        file.create_dataset("regions", data=regions, dtype=h5py.regionref_dtype)
        file.create_dataset("scalar", data=small.ref, dtype=h5py.ref_dtype)
        file["table"] = np.array([(1, large.ref), (2, small.ref)], [("n", "i4"), ("to", h5py.ref_dtype)])
    file = copy()
    small, large = file["a/small"], file["a/large"]
    assert [axis[0].name for axis in small.dims] == ["/y", "/x"]
    assert file[file["x"].attrs["REFERENCE_LIST"][0][0]] == small
    assert file[small.attrs["partner"]] == large and file[large.attrs["parent"]].name == "/a"
    assert small[large.attrs["part"]].size == 2
    expected = image()[2:9:3, 4:6], image()[image() > 1200], image()[[1, 5, 6]]
    for reference, values in zip(file["regions"][:3], expected, strict=True):
        assert np.array_equal(file[reference][reference], values)
    assert not file["regions"][3]
    assert file[file["scalar"][()]] == small
    assert [file[to].name for to in file["table"]["to"]] == ["/a/large", "/a/small"]


def test_netcdf_sees_the_same_file_and_can_extend_it(tmp_path):
    source = netcdf_file(tmp_path / "source.nc")
    convert(source, tmp_path / "target.nc")
    restore(tmp_path / "target.nc", tmp_path / "back.nc")
    with netCDF4.Dataset(source) as original, netCDF4.Dataset(tmp_path / "target.nc") as target:
        assert repr(target.dimensions) == repr(original.dimensions)
        assert repr(target.variables) == repr(original.variables)
    with netCDF4.Dataset(source) as original, netCDF4.Dataset(tmp_path / "back.nc", "a") as back:
        assert back.ncattrs() == original.ncattrs()
        for name, variable in original.variables.items():
            np.testing.assert_equal(np.ma.filled(back[name][...]), np.ma.filled(variable[...]))
        back["temperature"][3] = 1
        back.createVariable("new", "f4", "time")


def test_links_stay_links_and_shared_data_is_stored_once(source, copy):
    with h5py.File(source, "w") as file:
        file["group/image"] = image()
        file["hard"], file["group/parent"] = file["group/image"], file["/"]
        file["soft"], file["broken"] = h5py.SoftLink("group/image"), h5py.SoftLink("/nowhere")
        file["outside"] = h5py.ExternalLink("missing.h5", "/data")
    file = copy()
    assert file["hard"].id == file["group/image"].id and uses_nextpix(file["hard"])
    assert file["group/parent"].id == file["/"].id
    assert [file.get(name, getlink=True).path for name in ("soft", "broken", "outside")] == [
        "group/image",
        "/nowhere",
        "/data",
    ]
    assert file.get("outside", getlink=True).filename == "missing.h5"


def test_user_block_named_types_and_odd_types(source, copy):
    colour = h5py.enum_dtype({"red": 0, "blue": 7}, "i2")
    with h5py.File(source, "w", userblock_size=1024) as file:
        file["z_type"], file["z_pixel"] = np.dtype([("a", "i2"), ("b", "f4")]), np.dtype("u2")
        file["z_type"].attrs["about"] = "a record"
        file.create_dataset("records", (3,), file["z_type"])[...] = np.array(
            [(1, 2)] * 3, file["z_type"].dtype
        )
        file.create_dataset("image", data=image(), dtype=file["z_pixel"]).attrs.create(
            "n", 5, dtype=file["z_pixel"]
        )
        file.create_dataset("colours", data=7 * (image() > 700), dtype=colour)
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
        file.create_dataset("triples", (600,), "3f4")[...] = image((600, 3), "f4")
        file["mask"], file["waves"], file["halves"] = (
            image((90, 90)) > 700,
            image().astype("c8"),
            image().astype("f2"),
        )
        file["long"] = image().astype(np.longdouble)
    with open(source, "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file")
    file = copy()
    with open(file.filename, "rb") as raw:
        assert raw.read(1024) == source.read_bytes()[:1024]
    assert file["records"].id.get_type().committed() and file["image"].id.get_type().committed()
    assert file["z_type"].attrs["about"] == "a record"
    assert h5py.check_enum_dtype(file["colours"].dtype) == {"red": 0, "blue": 7}
    assert file["ragged"][0].tolist() == [1, 2, 3]
    assert {name for name in file if name[0] != "z" and uses_nextpix(file[name])} == {
        "image",
        "mask",
        "waves",
        "halves",
    }


@pytest.mark.parametrize("maxshape", [(None, 4000, 4000), (1000, None, 4000), (None, None, 5000)])
def test_unwritten_chunks_fill_value_and_unlimited_axes(source, copy, maxshape):
    # HDF5 itself lists chunks at wrong places when the only unlimited axis is not the first.
    with h5py.File(source, "w", libver="latest") as file:
        shape = (6, 512, 640) if maxshape[0] else (1000, 4000, 4000)
        data = file.create_dataset("x", shape, "u2", chunks=(1, 64, 64), maxshape=maxshape, fillvalue=77)
        data[4, 128:192, 320:384] = image()
        file.create_dataset("never", (100, 100), "f4", fillvalue=1.5)
    file = copy()
    assert (file["x"].maxshape, file["x"].fillvalue, file["x"].id.get_num_chunks()) == (maxshape, 77, 1)
    assert np.array_equal(file["x"][4, 128:192, 320:384], image()) and file["x"][3, 0, 0] == 77
    assert file["never"].id.get_storage_size() == 0 and file["never"][5, 5] == 1.5


def test_a_virtual_dataset_is_never_expanded(source, copy):
    layout = h5py.VirtualLayout((100_000, 4096, 4096), "u2")
    layout[7, :64, :64] = h5py.VirtualSource(".", "frame", (64, 64))
    with h5py.File(source, "w") as file:
        file["frame"] = image()
        file.create_virtual_dataset("all", layout, fillvalue=9).attrs["units"] = "counts"
    file = copy()
    assert file["all"].is_virtual and file["all"].attrs["units"] == "counts"
    assert np.array_equal(file["all"][7, :64, :64], image()) and file["all"][8, 0, 0] == 9
    assert verify(source, file.filename).ok


def test_old_filters_are_dropped(source, copy):
    hdf5plugin.register()  # if netCDF4 came first, HDF5 has found its plugins, which cannot write here
    with h5py.File(source, "w") as file:
        for name, old in {
            "blosc": hdf5plugin.Blosc(),
            "bitshuffle": hdf5plugin.Bitshuffle(),
            "lzf": {"compression": "lzf"},
        }.items():
            file.create_dataset(name, data=image((3, 64, 64)), chunks=(3, 16, 16), **old)
        file.create_dataset("tiny", data=np.arange(100), **hdf5plugin.Zstd())
    file = copy()
    for name in ("blosc", "bitshuffle", "lzf"):
        assert uses_nextpix(file[name]) and np.array_equal(file[name], image((3, 64, 64)))
    assert file["tiny"].compression == "gzip" and np.array_equal(file["tiny"], np.arange(100))


def test_samples_kept_in_a_raw_file_are_brought_in(source, copy):
    image().tofile(source.with_name("pixels.raw"))
    with h5py.File(source, "w") as file:
        file.create_dataset("x", (64, 64), "u2", external=[("pixels.raw", 0, 8192)])
        file.create_dataset("row", (64,), "u2", external=[("pixels.raw", 0, 128)])
    file = copy()
    source.with_name("pixels.raw").unlink()
    assert np.array_equal(file["x"], image()) and np.array_equal(file["row"], image()[0])


@pytest.mark.parametrize(
    ("options", "chunks"), [({}, (20, 96, 128)), ({"chunks": (5, 50, 500)}, (5, 50, 128))]
)
def test_chunk_shapes(source, copy, options, chunks):
    hdf5_file(source, x=image((20, 96, 128)), flat=image())
    file = copy(level="fast", **options)
    assert (file["x"].chunks, file["flat"].chunks) == (chunks, (64, 64))
