"""What is particular to each plain format, as its own library sees it."""

import struct

import liffile
import mrcfile
import nd2
import nibabel
import numpy as np
import pytest
import zarr
from astropy.io import fits
from convert import instruments
from convert.samples import image
from pylibCZIrw import czi

from nextpix.convert import convert, restore, verify
from nextpix.errors import NextpixError

assert_equal = np.testing.assert_array_equal


def stored(path, **settings):
    """Its store, which has given it back, exactly unless it is lossy, as back.SUFFIX."""
    target, back = path.with_suffix(".zarr"), path.with_stem("back")
    convert(path, target, level="fast", jobs=1, **settings)
    assert verify(path, target, jobs=1).ok
    restore(target, back, jobs=1)
    assert (back.read_bytes() == path.read_bytes()) != ("abs_error" in settings)
    return zarr.open(target, mode="r")


def axes(array):
    return " ".join(array.metadata.dimension_names)


def size(array, axis):
    return pytest.approx(array.attrs[f"PhysicalSize{axis}"]), array.attrs[f"PhysicalSize{axis}Unit"]


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", ">u2", "<f2", ">f4", "<c8"])
def test_mrc_modes_with_an_extended_header(tmp_path, dtype):
    with mrcfile.new(path := tmp_path / "a.mrcs", image((2, 2, 40, 50), dtype)) as file:
        file.set_extended_header(np.arange(777, dtype="u1"))
        file.voxel_size = 1.35, 2, 3
    array = stored(path)
    assert_equal(array, mrcfile.read(path))
    assert (axes(array), size(array, "X"), size(array, "Z")) == ("volume z y x", (1.35, "Å"), (3, "Å"))
    assert array.attrs["header"]["nsymbt"] == 777


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("mode", "dtype", "last"), [(0, "i1", ()), (3, "i2", (2,)), (16, "u1", (3,))])
def test_old_mrc_files_and_the_modes_that_mrcfile_lacks(tmp_path, order, mode, dtype, last):
    values = image((3, 40, 50, *last), order + dtype)
    instruments.mrc_by_hand(path := tmp_path / "a.st", mode, values.shape[:3], values.tobytes(), order)
    assert_equal(stored(path), values)


@pytest.mark.parametrize("width", [90, 91])
def test_mrc_with_4_bits_has_the_first_sample_in_the_low_ones(tmp_path, width):
    values = image((3, 70, width), "u1") // 10
    even = np.pad(values, [(0, 0), (0, 0), (0, width % 2)])
    content = (even[..., ::2] | even[..., 1::2] << 4).tobytes()
    instruments.mrc_by_hand(path := tmp_path / "a.mrc", 101, values.shape, content)
    assert_equal(stored(path, chunks=(1, 33, 45)), values)


def test_mrc_with_4_bits_is_not_rounded_past_them(tmp_path):
    values = np.minimum(image((3, 70, 90), "u1") // 8, 14)
    content = (values[..., ::2] | values[..., 1::2] << 4).tobytes()
    instruments.mrc_by_hand(path := tmp_path / "a.mrc", 101, values.shape, content)
    rounded = stored(path, abs_error={"data": 4})[...]
    assert rounded.max() <= 15 and np.abs(rounded.astype(int) - values).max() <= 4


def test_mrc_bytes_are_unsigned_if_imod_says_so_and_not_rounded_if_nothing_does(tmp_path):
    values = image((3, 40, 50), "u1") + 100
    instruments.mrc_by_hand(tmp_path / "a.mrc", 0, values.shape, values.tobytes(), at152=1146047817)
    assert_equal(stored(tmp_path / "a.mrc")[...], values, strict=True)
    instruments.mrc_by_hand(tmp_path / "b.mrc", 0, values.shape, values.tobytes())
    with pytest.raises(NextpixError, match="matches no array"):
        convert(tmp_path / "b.mrc", tmp_path / "b.zarr", abs_error=2)


@pytest.mark.parametrize(("access", "depth"), [(None, 5), ("frames", 1)])
def test_large_planes_share_their_chunks(tmp_path, access, depth):
    instruments.mrc_file(tmp_path / "a.mrc", np.zeros((5, 1024, 1024), "i1"))
    convert(tmp_path / "a.mrc", tmp_path / "a.zarr", level="fast", access=access)
    assert zarr.open_array(tmp_path / "a.zarr", mode="r").chunks[0] == depth


def test_an_mrc_header_with_too_narrow_a_mode_is_not_believed(tmp_path):
    values = image((3, 40, 50), "f4")
    instruments.mrc_by_hand(tmp_path / "a.mrc", 1, values.shape, values.tobytes())
    with pytest.raises(NextpixError, match="accounts for only 13024"):
        convert(tmp_path / "a.mrc", tmp_path / "a.zarr")


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_fits_types_are_those_that_astropy_reads(tmp_path, dtype):
    instruments.fits_file(path := tmp_path / "a.fits", values := image((70, 90), dtype))
    array = stored(path)
    assert_equal(array[...], values, strict=True)
    assert (axes(array), size(array, "X"), array.attrs["header"]["OBJECT"]) == ("y x", (0.25, "deg"), "M31")


def test_fits_images_become_arrays_and_all_else_stays(tmp_path):
    science, flags = image((70, 90), "f4"), image((70, 90), "i2") % 4
    table = fits.BinTableHDU.from_columns([fits.Column("a", "PJ()", array=[np.arange(900), np.arange(3)])])
    images = [fits.ImageHDU(science, name="SCI"), fits.ImageHDU(flags, name="DQ")]
    more = [fits.CompImageHDU(image((70, 90), "i2")), fits.ImageHDU(science + 1, name="SCI", ver=2)]
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "none", "HISTORY": "made"}))
    fits.HDUList([primary, *images, table, *more]).writeto(path := tmp_path / "a.fits")
    group = stored(path, abs_error={"*": 2})
    assert sorted(group) == ["DQ", "SCI", "SCI_2"] and group.attrs["header"]["HISTORY"] == ["made"]
    with fits.open(path) as before, fits.open(tmp_path / "back.fits") as after:
        assert 0 < np.abs(after["SCI", 2].data - (science + 1)).max() <= 2
        assert_equal(after["DQ"].data, flags)
        assert_equal(after[3].data["a"][0], np.arange(900))
        assert_equal(after[4].data, before[4].data)


def test_a_wildcard_spares_distortions_and_context_in_fits(tmp_path):
    values, names = image((70, 90), "i4"), ["SCI", "CTX", "WCSDVARR", "SEGMAP"]
    images = [fits.ImageHDU(values, name=name) for name in names]
    fits.HDUList([fits.PrimaryHDU(), *images]).writeto(path := tmp_path / "a.fits")
    group = stored(path, abs_error={"*": 2})
    assert [name for name in names if not np.array_equal(group[name], values)] == ["SCI"]


@pytest.mark.parametrize("keyword", [b"BLANK   ", b"SATURATE"])
def test_fits_with_a_number_beyond_any_float(tmp_path, keyword):
    instruments.fits_file(path := tmp_path / "a.fits", values := image((70, 90), "i2"))
    path.write_bytes(path.read_bytes().replace(b"OBJECT  = 'M31     '", keyword + b"= 1E999     "))
    assert_equal(stored(path), values)


def test_fits_without_a_plain_image_is_refused(tmp_path):
    fits.CompImageHDU(image((70, 90), "i2")).writeto(tmp_path / "a.fits")
    with pytest.raises(NextpixError, match="only tile-compressed images"):
        convert(tmp_path / "a.fits", tmp_path / "a.zarr")
    groups = fits.GroupData(np.ones((90, 1, 50), "f4"), parnames=["u"], pardata=[np.arange(90.0)], bitpix=-32)
    fits.HDUList([fits.GroupsHDU(groups), fits.ImageHDU(values := image())]).writeto(tmp_path / "b.fits")
    assert_equal(stored(tmp_path / "b.fits")["0"], values)


@pytest.mark.parametrize(("scale", "zero"), [(0.25, -100.5), (1, 32768)])
def test_fits_bounds_are_physical_and_keep_blanks_and_saturation(tmp_path, scale, zero):
    values = np.minimum(image((70, 90), "i2"), 1201)
    values[::7, ::5] = 803
    hdu = fits.PrimaryHDU(values)
    hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=803, SATURATE=1201 * scale + zero)
    hdu.writeto(path := tmp_path / "a.fits")
    stored(path, abs_error=3)
    after = fits.getdata(tmp_path / "back.fits", do_not_scale_image_data=True)
    assert 2 < np.abs(after - values).max() * scale <= 3 and after.max() == 1201
    assert_equal(after == 803, values == 803)
    assert_equal(after == 1201, values == 1201)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
def test_nifti_with_scaling_and_an_extension(tmp_path, kind, order):
    made = kind(image((50, 40, 3, 2), "f4"), np.diag([0.5, 0.75, 2, 1]), kind.header_class(endianness=order))
    made.set_data_dtype("i2")
    made.header.set_xyzt_units("mm", "msec")
    made.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"left hand"))
    made.to_filename(path := tmp_path / "a.nii")
    array = stored(path, abs_error=0.5)
    assert (axes(array), size(array, "Y"), array.attrs["TimeIncrementUnit"]) == (
        "t z y x",
        (0.75, "mm"),
        "ms",
    )
    assert_equal(array.attrs["affine"], made.affine)
    before, after = (nibabel.load(one).get_fdata() for one in (path, tmp_path / "back.nii"))
    assert 0.4 < np.abs(after - before).max() <= 0.5
    assert_equal(array[...].T * array.attrs["scale_factor"] + array.attrs["add_offset"], after)


@pytest.mark.parametrize("pixdim", [(0, 2), (1, -2)])
def test_nifti_with_a_careless_pixdim_has_the_affine_that_nibabel_gives(tmp_path, pixdim):
    made = nibabel.Nifti1Image(image((50, 40, 3)), None)
    made.set_qform(np.diag([2, 3, 4, 1]), 1)
    content = bytearray(made.to_bytes())
    struct.pack_into("<2f", content, 76, *pixdim)
    (path := tmp_path / "a.nii").write_bytes(content)
    assert_equal(stored(path).attrs["affine"], nibabel.load(path).affine)


def test_nifti_colours_and_labels(tmp_path):
    colours = image((3, 40, 50, 3), "u1")
    instruments.nifti_file(tmp_path / "a.nii", colours.view([(one, "u1") for one in "RGB"])[..., 0])
    assert_equal(stored(tmp_path / "a.nii"), colours)
    labels = nibabel.Nifti1Image(image((50, 40, 3)), np.eye(4))
    labels.header.set_intent("label")
    labels.to_filename(tmp_path / "b.nii")
    with pytest.raises(NextpixError, match="matches no array"):
        convert(tmp_path / "b.nii", tmp_path / "b.zarr", abs_error=2)


def test_czi_scenes_tiles_and_a_missing_plane(tmp_path):
    values = image((2, 2, 2, 3, 40, 50))
    values[1, 1, 1, 2] = 0
    with czi.create_czi(str(path := tmp_path / "a.czi")) as file:
        for scene, tile, c, z in list(np.ndindex(values.shape[:4]))[:-1]:
            place = 45 * tile, 500 * scene
            file.write(values[scene, tile, c, z], place, {"C": c, "Z": z}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_y=3e-7)
    array = stored(path)
    assert_equal(array, values)
    assert (axes(array), size(array, "Y")) == ("position tile c z y x", (0.3, "µm"))
    assert array.attrs["channel_names"] == ["DAPI", "GFP"]


def test_czi_with_colour_and_compressed_subblocks(tmp_path):
    colour, grey, squeeze = image((70, 90, 3), "u1"), image((70, 90)), "zstd0:ExplicitLevel=1"
    with czi.create_czi(str(path := tmp_path / "a.czi")) as file:
        file.write(colour, plane={"C": 0})
        file.write(grey, plane={"C": 1}, compression_options=squeeze)
    assert_equal(array := stored(path), colour)
    assert (axes(array), array.attrs["sample_order"]) == ("y x s", "bgr")
    instruments.czi_file(tmp_path / "b.czi", [grey], squeeze)
    with pytest.raises(NextpixError, match="compressed already"):
        convert(tmp_path / "b.czi", tmp_path / "b.zarr")


@pytest.mark.parametrize(("padding", "planned"), [(0, 3), (1, 3), (0, 5)])
def test_nd2_channels_become_planes(tmp_path, padding, planned):
    instruments.nd2_file(path := tmp_path / "a.nd2", values := image((3, 2, 40, 51)), padding, planned)
    array = stored(path)
    assert_equal(array[:3], values)
    assert_equal(array, nd2.imread(path))
    assert (axes(array), size(array, "X"), array.attrs["TimeIncrement"]) == ("t c y x", (0.25, "µm"), 50)
    assert (array.attrs["channel_names"], array.attrs["channel_colors"][0]) == (["dye 0", "dye 1"], "FF0000")


def test_nd2_with_compressed_frames_is_refused(tmp_path):
    instruments.nd2_file(tmp_path / "a.nd2", image((3, 40, 50)), compression=0)
    with pytest.raises(NextpixError, match="compressed already"):
        convert(tmp_path / "a.nd2", tmp_path / "a.zarr")


def test_lif_images_go_by_their_names(tmp_path):
    instruments.lif_file(path := tmp_path / "a.lif", image((3, 2, 40, 50)), image((2, 70, 90), "u1"))
    group = stored(path)
    with liffile.LifFile(path) as file:
        for one in file.images:
            assert_equal(group[one.name], one.asarray())
    array = group["Série 0"]
    assert (axes(array), size(array, "Z")) == ("z c y x", (0.25, "µm"))
    assert array.attrs["channel_colors"] == ["00FF00", "FF00FF"]


def test_lif_with_padded_rows_stays_within_its_bits(tmp_path):
    values = np.minimum(image((3, 40, 50)), 1022)
    instruments.lif_file(path := tmp_path / "a.lif", values, padding=2, bits=10)
    rounded = stored(path, abs_error=12)[...]
    assert rounded.max() <= 1023 and np.abs(rounded.astype(int) - values).max() <= 12


@pytest.mark.parametrize(
    ("shape", "dtype", "names"),
    [((70, 90), "c8", "y x"), ((2, 3, 40, 50), "i4", "scan_y scan_x y x"), ((2000,), "f8", "x")],
)
def test_gatan_types_and_ranks(tmp_path, shape, dtype, names):
    instruments.gatan_file(path := tmp_path / "a.dm4", values := image(shape, dtype))
    array = stored(path)
    assert_equal(array[...], values, strict=True)
    assert (axes(array), size(array, "X")) == (names, (0.5, "nm"))
    assert array.attrs["header"]["ImageTags"]["Microscope Info"] == {"Voltage": 3e5}
