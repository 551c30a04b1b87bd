"""Less usual HDF5 files: other types, old filters, gaps, and bytes that HDF5 ignores."""

import shutil
import subprocess

import h5py
import numpy as np
import pytest
import zarr
from convert.samples import hdf5_file, image, uses_nextpix
from h5py import h5a, h5d, h5p, h5s, h5t

from nextpix import NextpixError
from nextpix.convert import convert, restore, verify
from nextpix.convert.formats import open_source


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.h5"


def checked(source, name="target.h5", **options):
    target = source.with_name(name)
    convert(source, target, **options)
    for result in (verify(source, target), verify(target)):
        assert result.ok, result
    return target


def with_bits(kind, precision, offset=0):
    kind = kind.copy()
    kind.set_precision(precision)
    kind.set_offset(offset)
    return kind


def of_size(kind, size):
    kind = kind.copy()
    kind.set_size(size)
    return kind


def write(file, name, kind, content, shape=None):
    """Stores these very bytes."""
    dataset = h5d.create(file.id, name.encode(), kind, h5s.create_simple(shape or content.shape))
    dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(content), mtype=kind)


def stored_bytes(dataset):
    content = np.zeros(dataset.shape, f"V{dataset.id.get_type().get_size()}")
    dataset.id.read(h5s.ALL, h5s.ALL, content, mtype=dataset.id.get_type())
    return content.tobytes()


def test_every_type_of_number_is_compressed_and_keeps_its_type(source):
    small, words = image((90, 90), "u1"), image((90, 90))
    coded = {
        "big-endian bytes": (h5t.STD_U8BE, small),
        "12 bits": (with_bits(h5t.STD_U16LE, 12), words),
        "12 high bits": (with_bits(h5t.STD_U16BE, 12, 4), (words << 4).astype(">u2")),
        "12 signed bits": (with_bits(h5t.STD_I16LE, 12), (words.astype("i2") - 900) & 0xFFF),
        "bit field": (h5t.STD_B16BE, words.astype(">u2")),
    }
    if hasattr(h5t, "COMPLEX_IEEE_F32LE"):
        coded["complex"] = h5t.COMPLEX_IEEE_F32LE, words.astype("c8")
    pair = np.dtype([("real", "f4"), ("imag", "f4")])
    others = {
        "24 bits": (of_size(h5t.STD_I32LE, 3), words.astype("u4").view("u1").reshape(90, 90, 4)[..., :3]),
        "pairs": (h5t.py_create(pair), words.astype("c8")),
        "triples": (h5t.array_create(h5t.STD_U8LE, (3,)), image((90, 90, 3), "u1")),
        "classes": (h5t.py_create(h5py.enum_dtype({"a": 0, "b": 1}, "u1"), logical=True), small // 60),
    }
    with h5py.File(source, "w") as file:
        for name, (kind, content) in (coded | others).items():
            write(file, name, kind, content, (90, 90))
    target = checked(source, chunks=(64, 64))
    restore(target, source.with_name("back.h5"))
    with h5py.File(source) as old, h5py.File(target) as new, h5py.File(source.with_name("back.h5")) as back:
        for name in old:
            assert new[name].id.get_storage_size() < 0.9 * old[name].id.get_storage_size(), name
            assert uses_nextpix(new[name]) == (name in coded)
            for copy in (new, back):
                assert copy[name].id.get_type() == old[name].id.get_type()
                assert stored_bytes(copy[name]) == stored_bytes(old[name]), name


def test_a_bound_holds_on_the_values_of_a_shifted_type_and_spares_bit_fields(source):
    values = np.minimum(image() * 3, 4095).astype("u2")
    with h5py.File(source, "w") as file:
        write(file, "x", with_bits(h5t.STD_U16LE, 12, 4), values << 4)
        write(file, "status", h5t.STD_B16LE, values)
    with h5py.File(checked(source, abs_error={"*": 5})) as file:
        assert 0 < abs(file["x"][...].astype(int) - values).max() <= 5
        assert stored_bytes(file["status"]) == values.tobytes()


@pytest.mark.parametrize("name", ["target.h5", "target.zarr"])
def test_tagged_opaque_values(source, name):
    blob, record = h5t.create(h5t.OPAQUE, 4), h5t.create(h5t.COMPOUND, 6)
    blob.set_tag(b"vendor blob")
    record.insert(b"n", 0, h5t.STD_U16LE)
    record.insert(b"blob", 2, blob)
    with h5py.File(source, "w") as file:
        write(file, "blobs", blob, np.frombuffer(b"abcdefgh", "V4"))
        write(file, "records", record, np.frombuffer(b"\7\0abcd", "V6"))
        attribute = h5a.create(file["/"].id, b"blob", blob, h5s.create_simple((1,)))
        attribute.write(np.frombuffer(b"wxyz", "V4"), mtype=blob)
    target = source.with_name(name)
    left_out = {note.path for note in convert(source, target).files[0].left_out}
    assert left_out == ({"", "blobs", "records"} if name == "target.zarr" else set())
    if name == "target.zarr":
        assert zarr.open_group(target)["blobs"][...].tobytes() == b"abcdefgh"
        return
    with h5py.File(target) as file:
        assert (stored_bytes(file["blobs"]), stored_bytes(file["records"])) == (b"abcdefgh", b"\7\0abcd")
        assert file["blobs"].id.get_type().get_tag() == b"vendor blob"


def test_a_filter_without_a_name_as_hdf5_1_4_wrote_it(source):
    with h5py.File(source, "w") as file:
        dataset = file.create_dataset("x", data=image((4, 4)), chunks=(2, 2), compression=2)
        header = h5py.h5g.get_objinfo(dataset.id).objno[0]
    content = bytearray(source.read_bytes())
    at = content.index(b"deflate\0")
    content[at - 6], content[at - 22] = 0, 24  # the lengths of the name, and of its message
    content[at : at + 16] = content[at + 8 : at + 16] + bytes(8)  # an empty message fills the gap
    content[header + 2] += 1
    source.write_bytes(content)
    with h5py.File(checked(source)) as file:
        assert np.array_equal(file["x"], image((4, 4))) and file["x"].compression_opts == 2


def test_small_datasets_keep_their_filters_and_gaps(source):
    with h5py.File(source, "w") as file:
        file.create_dataset("scaled", data=image((9, 9), "f4"), scaleoffset=2, chunks=(4, 4))
        file.create_dataset("summed", (9, 9), "i2", fletcher32=True, shuffle=True, chunks=(4, 4))[8, 8] = 5
        file.create_dataset("words", data=["a", "bé"], compression="gzip")
    with h5py.File(source) as old, h5py.File(checked(source)) as new:
        for name in old:
            assert np.array_equal(new[name], old[name]) and new[name]._filters == old[name]._filters
            assert new[name].id.get_num_chunks() == old[name].id.get_num_chunks()


@pytest.mark.parametrize("length", [8, 8000])
@pytest.mark.parametrize("name", ["target.h5", "target.zarr"])
def test_a_missing_filter_is_named_with_its_dataset(source, name, length):
    with h5py.File(source, "w") as file:
        table = file.create_dataset(
            "table", (length,), "i4", chunks=(length,), compression=305, allow_unknown_filter=True
        )
        table.id.write_direct_chunk((0,), b"some bytes")
    with pytest.raises(NextpixError, match=r"table.* filter 305"):
        convert(source, source.with_name(name))


@pytest.mark.parametrize("make", [h5a.create, h5d.create])
def test_lists_of_regions_are_refused_by_name(source, make):
    with h5py.File(source, "w") as file:
        make(file["/"].id, b"rois", h5t.vlen_create(h5t.STD_REF_DSETREG), h5s.create_simple((1,))).close()
    with pytest.raises(NextpixError, match=r"rois.*lists of region references"):
        convert(source, source.with_name("target.h5"))


def test_big_endian_sequences(source):
    kind = h5py.vlen_dtype(np.dtype(">i4"))
    with h5py.File(source, "w") as file:
        file.create_dataset("v", (2,), kind)[0] = [1, 2, 3]
        file.attrs.create("a", np.array([np.array([5], ">i4"), np.array([6, 7], ">i4")], kind))
    store = zarr.open_group(checked(source, "target.zarr"))
    assert (store["v"][...].tolist(), store.attrs["a"]) == (["[1, 2, 3]", "[]"], [[5], [6, 7]])


@pytest.mark.skipif(not shutil.which("ncgen"), reason="needs netCDF's tools")
def test_null_strings_stay_null(tmp_path):
    text = (
        'netcdf a { dimensions: n=3; variables: string s(n); s:_FillValue="none"; data: s = "x", NIL, ""; }'
    )
    subprocess.run(["ncgen", "-k", "nc4", "-o", tmp_path / "a.nc"], input=text.encode(), check=True)
    assert b'"x", NIL, ""' in subprocess.check_output(["ncdump", checked(tmp_path / "a.nc", "b.nc")])


@pytest.mark.parametrize("dtype", ["u2", "S2"])
@pytest.mark.parametrize(
    ("shape", "maxshape"),
    [((65536, 65536), None), ((64, 64), (65536, 65536)), ((65536, 65536), (65536, None))],
)
def test_unwritten_chunks_cost_nothing(source, shape, maxshape, dtype):
    values = image().view(dtype)
    with h5py.File(source, "w") as file:
        file.create_dataset("x", shape, dtype, chunks=(64, 64), maxshape=maxshape, compression=1)[
            -64:, -64:
        ] = values
    target = checked(source)
    assert target.stat().st_size < 1.1 * source.stat().st_size
    with h5py.File(target) as file:
        assert np.array_equal(file["x"][-64:, -64:], values)


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 512}])
def test_bytes_past_the_end_are_not_passed_over(source, options):
    with h5py.File(source, "w", **options) as file:
        file["x"] = [1]
    content = source.read_bytes()
    source.write_bytes(content + bytes(100))
    checked(source, "padded.h5")
    source.write_bytes(content + b"a vendor's trailer")
    (note,) = convert(source, source.with_name("target.h5")).files[0].left_out
    assert "18 bytes past the end" in note.text and not verify(source, source.with_name("target.h5")).ok


def test_what_zarr_has_no_place_for_is_left_out_by_name(source):
    hdf5_file(source, described=np.dtype("u2"), bare=np.dtype("u2"), x=[1], link=h5py.SoftLink("/x"))
    with h5py.File(source, "a") as file:
        file["described"].attrs["gain"] = 7
        file["x"].attrs["hdf5_comment"], file.attrs["hdf5_links"] = "mine", "mine"
        h5py.h5o.set_comment(file["x"].id, b"another")
    report = convert(source, source.with_name("target.zarr")).files[0]
    assert {note.path for note in report.left_out} == {"described", "x", "link"}


def test_a_compact_dataset(source):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_layout(h5d.COMPACT)
    with h5py.File(source, "w") as file:
        file.create_dataset("x", data=image((60, 60)), dcpl=creation)
    with h5py.File(checked(source)) as file:
        assert uses_nextpix(file["x"]) and np.array_equal(file["x"], image((60, 60)))


def test_raw_files_count_as_part_of_their_source(source):
    image().tofile(source.with_name("pixels.raw"))
    with h5py.File(source, "w") as file:
        for name in "ab":
            file.create_dataset(name, (64, 64), "u2", external=[("pixels.raw", 0, 8192)])
    with open_source(source) as opened:
        assert opened.companions == [str(source.with_name("pixels.raw"))]
