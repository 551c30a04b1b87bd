import numpy as np
import pytest
from skimage import data

import nextpix
from nextpix import Noise, SettingsError, measure_noise
from nextpix.measuring.noise import measure
from nextpix.stores.conventions import Variable

CAMERA = Noise(2.2, 100, 3.5)
Y, X = np.mgrid[:192, :192]
RAMP = np.maximum(X - 20, 0) * 12.0  # photons, with a dark margin
PICTURE = data.camera()[100:292, 100:292] * 8.0
SPOTS = sum(
    peak * np.exp(-((Y - y) ** 2 + (X - x) ** 2) / 4.5)
    for y, x, peak in np.random.default_rng(0).uniform((0, 0, 100), (192, 192, 3000), (40, 3))
)
SPECKLE = np.random.default_rng(0).uniform(20, 2000, X.shape)


def exposed(photons, noise=CAMERA, dtype="uint16", seed=1):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(photons) * noise.gain + noise.offset + rng.normal(0, noise.read, np.shape(photons))
    return (counts if np.dtype(dtype).kind == "f" else np.rint(counts)).astype(dtype)


def ratios(measured, photons, true=CAMERA):
    levels = np.quantile(photons, [0.05, 0.25, 0.5, 0.9, 0.999]) * true.gain + true.offset
    return measured.sigma(levels) / true.sigma(levels)


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize(
    "scene", [RAMP, PICTURE, SPOTS, SPOTS + 5, SPECKLE, RAMP / 1000, RAMP + 500], ids=range(7)
)
def test_repeats_give_sigma_within_a_tenth(scene, count):
    assert ratios(measure_noise(exposed([scene] * count)), scene) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("noise", "dtype", "scale"),
    [
        (Noise(1e-4, 0.01, 3e-4), "float32", 1),
        (Noise(0.5, 400, 5), ">i2", 1),
        (Noise(2, -30_000, 4), "int16", 1),
        (Noise(1, 0, 0), "uint8", 0.001),
        (Noise(12, 100, 2), "uint16", 0.003),
    ],
)
def test_other_sensors(noise, dtype, scale):
    scene = (PICTURE + 200) * scale
    assert ratios(measure_noise(exposed([scene] * 2, noise, dtype)), scene, noise) == pytest.approx(
        1, abs=0.1
    )


def test_noise_that_is_the_same_everywhere():
    frames = PICTURE + np.random.default_rng(0).normal(0, 5, (2, *X.shape))
    assert measure_noise(frames).sigma([0, 1000, 2000]) == pytest.approx(5, rel=0.05)


@pytest.mark.parametrize("scene", [PICTURE, SPOTS + 2], ids=["picture", "spots"])
@pytest.mark.parametrize("flaw", ["pattern", "hot", "rays", "saturation", "gaps", "nan", "masked", "flicker"])
def test_flaws_do_not_count(scene, flaw):
    rng = np.random.default_rng(2)
    brightness = {"pattern": [rng.normal(1, 0.05, X.shape)] * 2, "flicker": [1.1, 0.8]}.get(flaw, [1, 1])
    frames = exposed([scene * factor for factor in brightness])
    rare = rng.random(frames.shape) < 0.005
    if flaw == "hot":
        frames[:, rare[0]] += rng.integers(500, 20_000, rare[0].sum(), "uint16")
    elif flaw == "rays":
        frames[rare] += rng.integers(50, 20_000, rare.sum(), "uint16")
    elif flaw == "saturation":
        frames = frames.clip(max=2047)
    elif flaw == "gaps":
        frames[:, 50:60], frames[:, :, 100:103] = 0, 65535
    elif flaw == "nan":
        frames = np.where(rare, np.nan, frames)
    elif flaw == "masked":
        frames = np.ma.array(np.where(Y < 150, frames * rng.random(frames.shape), frames), mask=[Y < 150] * 2)
    assert ratios(measure_noise(frames), scene) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("scene", [RAMP, SPOTS], ids=["ramp", "spots"])
def test_dark_pixels_give_the_true_numbers(scene):
    gain, offset, read = measure_noise(exposed([scene] * 6))
    assert gain == pytest.approx(2.2, rel=0.05) and read == pytest.approx(3.5, rel=0.1)
    assert offset == pytest.approx(100, abs=1.5)
    assert all(len(repr(number)) <= 6 for number in (gain, offset, read))


@pytest.mark.parametrize("seed", range(4))
def test_sigma_is_not_overstated_outside_the_range_that_was_seen(seed):
    measured = measure_noise(exposed([RAMP + 400] * 4, seed=seed))
    levels = np.geomspace(50, 60_000, 50)
    assert (measured.sigma(levels) < 1.1 * CAMERA.sigma(levels)).all()


def is_low_or_refused(frames, photons, true=CAMERA):
    try:
        return (ratios(measure_noise(frames), photons, true) < 1.1).all()
    except SettingsError as error:
        return "cannot measure the noise, as" in str(error)


@pytest.mark.parametrize("scale", [1, 10, 100])
@pytest.mark.parametrize("name", ["camera", "grass", "gravel", "brick", "moon", "coins", "text"])
def test_texture_is_not_taken_for_noise(name, scale):
    scene = getattr(data, name)()[:256, :256] * float(scale)
    assert is_low_or_refused(exposed(scene), scene)
    assert is_low_or_refused(exposed([np.roll(scene, 2 * step, 1) for step in range(3)]), scene)


@pytest.mark.parametrize("picture", [data.grass(), data.gravel(), SPECKLE, RAMP, np.zeros((2, 64, 64))])
def test_a_picture_without_noise_is_refused(picture):
    with pytest.raises(SettingsError, match="exposures of one still scene"):
        measure_noise(picture)


@pytest.mark.parametrize("scale", [0.5, 2.5])
@pytest.mark.parametrize("texture", ["pattern", "uniform", "lognormal", "added"])
def test_texture_as_fine_as_a_pixel_is_not_taken_for_noise(texture, scale):
    rng, smooth = np.random.default_rng(3), (X * 10.0 + 200) * scale
    scene = {
        "pattern": smooth * rng.normal(1, 0.05, X.shape),
        "uniform": smooth * rng.uniform(0.7, 1.3, X.shape),
        "lognormal": smooth * rng.lognormal(0, 0.1, X.shape),
        "added": smooth + rng.uniform(0, 200 * scale, X.shape),
    }[texture]
    assert is_low_or_refused(exposed(scene), scene)


def test_the_noise_of_bright_parts_does_not_leak_into_a_few_dark_ones():
    camera, scene = Noise(8, 500, 10), X[:64, :64] * 60.0
    sigmas = [measure_noise(exposed([scene] * 30, camera, seed=seed)).sigma(500) for seed in range(4)]
    assert sigmas == pytest.approx([10] * 4, rel=0.1)


def test_more_exposures_show_the_gain_of_a_faint_speckle():
    scene = SPECKLE[:64, :64] / 600
    assert measure_noise(exposed([scene] * 31)).gain == pytest.approx(2.2, rel=0.15)


@pytest.mark.parametrize("peak", [6, 2000])
@pytest.mark.parametrize(
    ("noise", "dtype", "factor", "step"),
    [
        (CAMERA, "uint16", 1, None),
        (CAMERA, "float32", 1, None),
        (Noise(1, 0, 0), "float32", 1, None),
        (Noise(6, 100, 3), "uint16", 1, None),
        (CAMERA, "uint16", 8, 8),
        (CAMERA, "uint16", 0.01, 0.01),
        (Noise(2.2, 0, 0), "uint16", 1, 2.2),
        (Noise(12, 100, 2), "uint16", 1, 12),
    ],
)
def test_coarse_steps_are_found(noise, dtype, factor, step, peak):
    frames = exposed([X[:96, :96] / 96 * peak] * 4, noise, dtype) * factor
    found = measure(Variable("a", frames.shape, frames.dtype, {}, read=frames.__getitem__)).coarse_step
    assert found == (step and pytest.approx(step, rel=0.03))


def test_one_smooth_image_gives_a_little_less():
    assert ratios(measure_noise(exposed(RAMP / 4 + 20)), RAMP / 4 + 20) == pytest.approx(0.85, abs=0.15)


def test_a_stack_through_smooth_objects():
    scenes = [1000 + 950 * np.sin(X / 15 + depth) * np.cos(Y / 11) for depth in range(4)]
    assert ratios(measure_noise(exposed(scenes)), scenes) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("axis", [0, -1])
def test_the_quietest_channel_decides(axis):
    quiet = Noise(0.5, 100, 2)
    channels = [exposed(RAMP.T), exposed(RAMP / 2 + 50, quiet), exposed(RAMP[:, ::-1])]
    assert is_low_or_refused(np.stack(channels, axis), RAMP / 2 + 50, quiet)


def test_only_a_sample_is_read():
    class Endless:
        shape, dtype, read = (10**6, 20 * 192, 192), np.dtype("uint16"), 0

        def __getitem__(self, region):
            shape = [part.stop - part.start for part in region]
            self.read += np.prod(shape)
            return exposed(np.broadcast_to(RAMP[0], shape), seed=self.read)

    frames = Endless()
    assert ratios(nextpix.measure_noise(frames), RAMP) == pytest.approx(1, abs=0.1)
    assert frames.read < 3e6


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.arange(100), "holds no image"),
        (np.zeros((0, 64, 64)), "holds no image"),
        (np.full((2, 64, 64), np.nan), "too few"),
        (np.zeros((64, 64), complex), "not in complex"),
        ("frames.tif", "whole or real numbers"),
        ([np.zeros((9, 9)), np.zeros((9, 8))], "one shape"),
    ],
)
def test_bad_input(frames, message):
    with pytest.raises(SettingsError, match=message):
        measure_noise(frames)
