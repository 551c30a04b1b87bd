"""What a wildcard reaches, by names, attributes and values."""

import numpy as np
import pytest
from made_arrays import field, image, labels

from nextpix.stores.conventions import Variable
from nextpix.stores.request import Request

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
SHAPE = (96, 96)
SMOOTH, NOISY = field(SHAPE, noise=0), field(SHAPE, noise=0.05).astype("f4")
CLASSES = RNG.integers(0, 12, SHAPE)
BLOCKS = np.kron(np.arange(1024).reshape(32, 32), np.ones((3, 3), "u2"))


def variable(values, name="x", file="", **attributes):
    return Variable(
        name,
        values.shape,
        values.dtype,
        attributes,
        read=values.__getitem__,
        file=file,
        is_alone=name == "data",
    )


def reached(*variables, patterns=None):
    said = []
    request = Request.of(abs_error=patterns or {"*": 1})
    assigned = request.assign(variables, lambda variable, text: said.append(variable.name))
    return {name: own.abs_error for name, own in assigned.items() if own.loss}, said


def bit_field(bits, share):
    return ((np.random.default_rng(bits).random((*SHAPE, bits)) < share) << np.arange(bits)).sum(-1)


def one_label_in_a_volume():
    volume = np.zeros((20, 40, 40), "f4")
    volume[17, 5:15, 5:15] = 3
    return volume


@pytest.mark.parametrize(
    "values",
    [
        labels(),
        labels().astype("f4") / 7,
        BLOCKS,
        np.kron(np.arange(4096).reshape(64, 64), np.ones((8, 8), "i4")),
        np.kron(np.arange(2304).reshape(48, 48), np.ones((2, 2), "i4")),
        np.where(spots := RNG.random(SHAPE) < 0.03, spots.cumsum().reshape(SHAPE), 0),
        np.digitize(field(SHAPE, noise=0.2), [-0.6, -0.2, 0.2, 0.6]),
        RNG.normal(1, 0.02, SHAPE).astype("f4"),
        CLASSES.astype("f4"),
        RNG.choice([0, 1, 2], SHAPE, p=[0.7, 0.2, 0.1]),
        RNG.choice([0, 1, 2, 4, 8, 64], SHAPE, p=[0.8, 0.1, 0.05, 0.03, 0.019, 0.001]),
        np.where(RNG.random(SHAPE) < 0.3, CLASSES, labels(SHAPE) % 12),
        np.where(SMOOTH > 0, np.float32(1), np.nan),
        (RNG.random(SHAPE) < 0.01).astype("u2"),
        np.stack([labels() * 5, labels() * 11, labels() % 7], -1).astype("u1"),
        one_label_in_a_volume(),
        np.stack([image((200, 200)), labels((200, 200)), image((200, 200))]),
        np.stack([NOISY, NOISY, NOISY > 0.5], -1),
        np.zeros(SHAPE, "i4"),
        *(bit_field(bits, share) for bits, share in [(8, 0.1), (12, 0.05), (16, 0.1), (31, 0.03)]),
        *np.meshgrid(np.linspace(5, 9, 50), np.linspace(60, 50, 40)),
    ],
)
def test_values_that_are_no_measurements_stay_exact_and_that_is_said(values):
    assert reached(variable(values)) == ({}, ["x"])
    assert reached(variable(values), patterns={"x": 1}) == ({"x": 1}, [])


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (image(SHAPE, "u1"), {}),
        (image(SHAPE, "u1") // 8, {}),
        (NOISY, {}),
        (np.stack([image(SHAPE), 0 * CLASSES, RNG.poisson(0.01, SHAPE), np.where(SMOOTH > 0.8, -1, 0)]), {}),
        (SMOOTH, {}),
        (np.kron(NOISY, np.ones((4, 4))), {}),
        (RNG.normal(1, 0.02, SHAPE), {"units": "m"}),
        (RNG.normal(243, 6, SHAPE).clip(0, 255).astype("u1"), {}),
        (image(SHAPE), {"units": "K", "long_name": "best quality temperature after the land mask"}),
        ((NOISY - np.quantile(NOISY, 0.97)).clip(0), {}),
        ((NOISY * 8 - 4).clip(0).round(), {"units": "mm"}),
        ((SMOOTH * 5).astype("i1"), {"units": "degC"}),
        (np.where(RNG.random(SHAPE) < 0.9, 0, RNG.gamma(1, 3, SHAPE)).round(), {}),
        (image(SHAPE), {"scale_factor": 0.1, "long_name": "best quality temperature"}),
        (RNG.poisson(0.002, (4, *SHAPE)).clip(0, 1), {}),
        (np.where(SMOOTH > 0.8, -1, RNG.poisson(0.3, SHAPE)), {}),
        (np.where(SMOOTH > 0.8, 65535, RNG.poisson(2, SHAPE)).astype("u2"), {}),
        *((RNG.poisson(mean, SHAPE), {}) for mean in (0.05, 0.5, 3, 20)),
        *((RNG.poisson(mean, SHAPE) << shift, {}) for mean in (200, 5000) for shift in (0, 4, 8)),
    ],
)
def test_measurements_are_reached(values, attributes):
    assert reached(variable(values, **attributes)) == ({"x": 1}, [])


@pytest.mark.parametrize(
    "name",
    [
        "flatfield",
        "entry/data_white",
        "masterDark",
        "gain_map",
        "darkimage",
        "background",
        "entry/instrument/pilatus/threshold_trim",
        "two_theta",
        "g0_lat_0",
        "LANDMASK",
        "mask_rho",
        "lsm",
        "XLAT_U",
        "lon_bnds",
        "x_pixel_offset",
        "areacella",
        "entry/sample_x/data",
        "labels/cells/0",
    ],
)
def test_names_that_decide_whatever_the_values(name):
    assert not reached(variable(NOISY, name))[0]


@pytest.mark.parametrize(
    "name", ["QA_PIXEL", "SCL", "QC_Day", "sst_mask_corrected", "air_quality", "cloudType"]
)
def test_names_that_decide_only_for_whole_numbers(name):
    assert not reached(variable(image(SHAPE).astype("f4"), name))[0]
    assert reached(variable(NOISY, name))[0]


@pytest.mark.parametrize(
    "name",
    [
        *("dark_matter", "white_matter", "sst_bias", "latent_heat", "platelets", "gamma", "masked_sst"),
        *("Position1/0", "roi_1/image", "wild_type/raw", "entry/instrument/detector/data"),
    ],
)
def test_names_that_only_sound_alike(name):
    assert reached(variable(image(SHAPE), name))[0]


def test_attributes_that_rule_an_array_out():
    arrays = [
        variable(NOISY, "t", cell_measures="area: a", ancillary_variables="e"),
        variable(image(SHAPE), "e"),
        variable(NOISY, "a"),
        variable((CLASSES * 5000 - 32766).astype("i2"), "slt", scale_factor=2e-4, add_offset=6.5532),
        variable(NOISY, "b", standard_name="land_binary_mask"),
        variable(NOISY, "c", long_name="Land-sea mask"),
        variable(NOISY, "f", long_name="Flat field correction"),
        variable(NOISY, "g", axis="Z"),
        variable(NOISY, "h", long_name="Latitude"),
        variable(image(SHAPE), "d", description="LAND USE CATEGORY"),
    ]
    assert reached(*arrays)[0] == {"t": 1}


def test_without_a_listener_a_doubt_is_a_warning():
    with pytest.warns(UserWarning, match="'x' stays exact, as its values look like labels"):
        Request.of(abs_error=1).assign([variable(labels())])


@pytest.mark.parametrize(
    ("patterns", "picture", "salt"),
    [
        ({"temp*": 1}, 1, None),
        ({"*.tif": 1}, 1, None),
        ({"*.nc": 1}, None, 1),
        ({"día 1/*": 1}, 1, 1),
        ({"*": 1, "temp[2].TIF": 4}, 4, 1),
        ({"*": 1, "temp.nc": 4}, 1, 4),
        ({"*": 1, "temp*": 0}, None, None),
        ({"día 1/temp.nc/salt": 2}, None, 2),
    ],
)
def test_a_pattern_can_name_a_file(patterns, picture, salt):
    arrays = variable(NOISY, "data", "día 1/temp[2].TIF"), variable(NOISY, "salt", "día 1/temp.nc")
    assigned = reached(*arrays, patterns=patterns)[0]
    assert (assigned.get("data"), assigned.get("salt")) == (picture, salt)


@pytest.mark.parametrize("file", ["Position001.tif", "ROI_1.tif", "wild_type_3.tif", "GFP_labeled.tif"])
def test_a_file_that_is_named_after_its_sample_is_reached(file):
    assert reached(variable(image(SHAPE), "data", file)) == ({"data": 1}, [])
    assert reached(variable(labels(), "data", file)) == ({}, ["data"])


@pytest.mark.parametrize("file", ["cell_cp_masks.ome.tif", "masks/001.tif", "dark_100ms.tif"])
def test_the_file_names_its_only_array(file):
    assert reached(variable(image(SHAPE), "data", file)) == ({}, ["data"])
    assert reached(variable(image(SHAPE), "data", file), patterns={file: 2})[0] == {"data": 2}
