import json

import numpy as np
import pytest

import nextpix
from nextpix.format.models.shipped_names import FOLDER
from nextpix.settings import Settings


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"levle": "max"}, "unknown setting 'levle'"),
        ({"level": 9}, "level must be one of"),
        ({"abs_error": -1}, "abs_error must be"),
        ({"rel_error": float("nan")}, "rel_error must be"),
        ({"rms_error": float("inf")}, "rms_error must be"),
        ({"abs_error": "0.1"}, "abs_error must be"),
        ({"abs_error": True}, "abs_error must be"),
        ({"abs_error": 10**400}, "abs_error must be"),
        ({"bottleneck": 2.5}, "bottleneck must be"),
        ({"abs_error": 1, "rel_error": 0.1}, "at most one lossy setting"),
        ({"keep": ["-9999"]}, "keep must be"),
        ({"keep": [10**400]}, "keep must be"),
        ({"model": 3}, "model must be"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(nextpix.SettingsError, match=cause):
        nextpix.encode(np.zeros((4, 4)), **settings)


def test_a_bound_of_zero_is_lossless():
    assert Settings.of(abs_error=0) == Settings.of(rms_error=0.0) == Settings()


def test_settings_pass_through_strict_json():
    keep = (np.uint64(2**64 - 1), np.float32(1e20), np.nan, -1)
    settings = Settings.of(level="max", model="intensity-fast", abs_error=np.float32(0.5), keep=keep)
    assert settings.keep == (2**64 - 1, float(np.float32(1e20)), -1)
    assert Settings.from_config(json.loads(json.dumps(settings.to_config(), allow_nan=False))) == settings


def test_a_stored_configuration_cannot_name_a_file():
    with pytest.raises(nextpix.ModelError, match="ships no model"):
        Settings.from_config({"model": str(FOLDER / "intensity-fast.onnx")})


@pytest.mark.parametrize(
    ("array", "cause"),
    [([[1], [1, 2]], "rectangular"), (np.ma.masked_equal([1, 2], 2), "mask would be lost")],
)
def test_arrays_that_cannot_come_back_whole_are_refused(array, cause):
    with pytest.raises(nextpix.SettingsError, match=cause):
        nextpix.encode(array)


def test_a_masked_array_with_nothing_masked_is_taken():
    assert nextpix.decode(nextpix.encode(np.ma.masked_equal([1, 2], 3))).tolist() == [1, 2]
