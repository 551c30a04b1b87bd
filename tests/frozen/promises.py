"""What lossy data must keep to, before its hash is pinned."""

import numpy as np
from made_arrays import assert_within

LOSSES = {"abs_error", "rel_error", "noise_error", "rms_error", "bottleneck"}


def pinned(original, settings, decode):
    """The array whose hash is to be frozen. That is never the decoder's own word for lossless data."""
    if not LOSSES & settings.keys():
        return original
    result, keep = decode(), settings.get("keep", ())
    assert all(np.array_equal(result == value, original == value) for value in keep)
    if bound := {name: settings[name] for name in ("abs_error", "rel_error") if name in settings}:
        assert_within(result, original, keep=keep, **bound)
    elif "bottleneck" not in settings:
        finite = np.isfinite(original)
        assert np.array_equal(result[~finite], original[~finite], equal_nan=True)
        old, new = original[finite].astype("f8"), result[finite].astype("f8")
        if "rms_error" in settings:
            assert np.mean(np.square((new - old) / settings["rms_error"])) <= 1
        else:
            gain, offset, read = settings["noise"]
            sigma = np.hypot(np.sqrt(gain) * np.sqrt(np.maximum(old - offset, 0)), read)
            assert (np.abs(new - old) <= settings["noise_error"] * sigma).all()
    for fence in (*settings.get("valid_range", ()), *settings.get("limits", ())):
        assert (
            fence is None or not ((result.astype("f8") - fence) * (original.astype("f8") - fence) < 0).any()
        )
    return result
