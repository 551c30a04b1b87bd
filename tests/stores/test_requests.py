import numpy as np
import pytest

import nextpix
from nextpix.settings import Settings
from nextpix.stores.conventions import Variable, in_stored_units, no_data_values
from nextpix.stores.loss import loss_attributes, loss_steps, summed_loss
from nextpix.stores.request import Request


def variable(name, dtype="f4", shape=(8, 8), **attributes):
    return Variable(name, shape, np.dtype(dtype), attributes)


FILE = [
    variable("ocean/temp", coordinates=b"x2d y2d", _FillValue=np.float32([1e20])),
    variable("ocean/temp_anomaly", missing_value=[-1, -2]),
    variable("ocean/salt[psu]"),
    variable("ocean/x2d"),
    variable("ocean/grid", units="degrees_north"),
    variable("ocean/temp_flags", "u1", flag_values=[1, 2]),
    variable("labels/cells/0", "u4"),
    variable("temp_axis", shape=(8,)),
    variable("temp_names", "S4"),
]


def losses(variables=FILE, **settings):
    request = Request.of(**settings)
    request.check_matches(variables)
    assigned = request.assign(variables, lambda variable, text: None)
    return {name: own.loss for name, own in assigned.items() if own.loss}


def test_a_wildcard_reaches_only_measured_images():
    images = ["ocean/temp", "ocean/temp_anomaly", "ocean/salt[psu]"]
    assert list(losses(abs_error={"*": 1})) == images
    assert list(losses(abs_error={"temp*": 1})) == list(losses(abs_error={"/ocean/t*": 1})) == images[:2]


def test_a_name_beats_a_wildcard_and_the_stricter_wildcard_wins():
    assert losses(
        abs_error={"*": 1, "*anomaly": 0.5, "temp": 0}, rel_error={"salt[psu]": 0.1, "x2d": 0.2}
    ) == {
        "ocean/temp_anomaly": {"abs_error": 0.5},
        "ocean/salt[psu]": {"rel_error": 0.1},
        "ocean/x2d": {"rel_error": 0.2},
    }


def test_a_bare_bound_needs_a_single_image():
    assert losses(FILE[2:3] + FILE[4:], abs_error=1) == {"ocean/salt[psu]": {"abs_error": 1}}
    with pytest.raises(nextpix.SettingsError, match="3 images"):
        losses(abs_error=1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"abs_error": {"wind": 1}}, "matches no array"),
        ({"abs_error": {"x2*": 1}}, "matches no array"),
        ({"abs_error": {"temp": -1}}, "zero or more"),
        ({"abs_error": {"t*": 1}, "rel_error": {"*p": 0.1}}, "at most one lossy"),
    ],
)
def test_requests_that_make_no_sense(settings, cause):
    with pytest.raises(nextpix.SettingsError, match=cause):
        losses(**settings)


def test_no_data_attributes_become_keep():
    assigned = Request.of(abs_error={"temp*": 1}, keep=[5]).assign(FILE)
    assert assigned["ocean/temp"].keep == (5, float(np.float32(1e20)))
    assert assigned["ocean/temp_anomaly"].keep == (5, -1, -2)
    spellings = {"GDAL_NODATA": b"-32768\0", "NoData": "1e30", "_FillValue": "AAAAAICHw8A=", "nodata": "none"}
    assert no_data_values(spellings | {"offset": 3}) == [-32768, 1e30, -9999.0]


@pytest.mark.parametrize("scale", [0.01, -0.01, 0.0037])
@pytest.mark.parametrize("bound", [0.001, 0.01, 0.1, 0.25])
def test_a_bound_holds_in_the_units_that_readers_unpack_to(scale, bound):
    scale, offset = np.float32(scale), np.float32(273.15)
    packed = variable("t", "i2", scale_factor=np.array([scale]), add_offset=offset)
    steps = int(in_stored_units(Settings.of(abs_error=bound), packed).abs_error or 0)
    assert steps >= bound / abs(scale) - 1.1
    unpacked = (np.arange(-32768, 32768).astype("f4") * scale + offset).astype("f8")
    assert np.abs(unpacked[steps:] - unpacked[: len(unpacked) - steps]).max() <= bound


def test_bounds_that_could_not_hold_are_refused():
    for attributes, setting in [({"add_offset": 5}, "rel_error"), ({"_Unsigned": b"false"}, "rel_error")]:
        with pytest.raises(nextpix.SettingsError, match="would not hold"):
            in_stored_units(Settings.of(**{setting: 0.5}), variable("t", "u2", **attributes))


def test_the_record_of_loss():
    steps = [{"abs_error": 0.25}, {"rel_error": 0.5}, {"abs_error": 0.5}, {"rel_error": 0.5}]
    assert loss_steps(loss_attributes([*steps, {}])) == steps
    assert summed_loss(steps) == {"abs_error": 0.75, "rel_error": 1.25}
    assert loss_attributes([{}]) == {} and loss_steps({}) == []
    for text in ("{", '[{"abs_error": "much"}]', '[{"model": "/etc/passwd"}]', 7):
        with pytest.raises(nextpix.CorruptDataError):
            loss_steps({"nextpix_loss": text})
