"""Turns an array into other plausible data, so that a model meets more instruments than its arrays show."""

import imagecodecs
import numpy as np
from numpy.random import Generator

from nextpix.settings import Settings
from nextpix.train.data import random_region

_LARGEST_VALUE = 1e9  # beyond it lie only fill values
_LONGEST_SIDE = 2048  # filters are square matrices


def varied(array: np.ndarray, settings: Settings, random: Generator) -> tuple[np.ndarray, Settings]:
    array = _turned(array, random)
    if array.dtype.kind not in "iuf" or settings.loss or not _long_axes(array):
        return array, settings
    finite = array[np.abs(array.astype(np.float64)) < _LARGEST_VALUE]
    if finite.size == 0:
        return array, settings
    draw = random.random()
    if array.dtype.kind == "f":
        span = float(np.ptp(np.percentile(finite[:: finite.size // 4096 + 1], [0.1, 99.9])))
        return array, Settings.of(abs_error=span * 10 ** random.uniform(-4, -1.7)) if draw < 0.7 else settings
    if array.dtype == np.uint8 and array.shape[2:] == (3,) and random.random() < 0.4:
        return _as_a_camera_stores(array, random), settings
    if draw < 0.1:
        return array, Settings.of(abs_error=float(random.integers(1, 5)))
    if draw < 0.55 and finite.size == array.size and max(array.shape) <= _LONGEST_SIDE:
        changes = [_exposed, _exposed, _resampled, _resampled, _patterned, _clipped, _through_jpeg]
        array = np.rint(changes[random.integers(len(changes))](array.astype(np.float64), random))
        array = array.astype(np.int64)
    return ~array if random.random() < 0.1 else array, settings


def _long_axes(array: np.ndarray) -> list[int]:
    return [axis for axis, length in enumerate(array.shape) if length > 4]


def _turned(array: np.ndarray, random: Generator) -> np.ndarray:
    """Mirrored and transposed, and now and then cut to a small chunk or sliced along another axis."""
    if random.random() < 0.1:
        array = array[random_region(array.shape, random, most=1 << int(random.integers(12, 16)))]
    axes = _long_axes(array)
    array = np.flip(array, tuple(axis for axis in axes if random.random() < 0.5))
    if len(axes) >= 3 and array.shape[axes[-3]] > 16 and random.random() < 0.15:
        array = array.swapaxes(axes[-3], axes[-2])
    return array.swapaxes(*axes[-2:]) if len(axes) >= 2 and random.random() < 0.5 else array


def _roughness(values: np.ndarray) -> float:
    return float(np.abs(np.diff(values, axis=_long_axes(values)[-1])).mean())


def _resampled(values: np.ndarray, random: Generator) -> np.ndarray:
    """Enlarged, shifted or blurred, as scans and maps are when they are put on another grid."""
    zoom, lobes, blur = 2 ** random.uniform(-0.3, 1.6), random.integers(1, 5), random.uniform(1, 1.3)
    for axis in _long_axes(values)[-random.integers(2, 4) :]:
        length = values.shape[axis]
        places = (np.arange(min(length, int(length * zoom))) + random.random()) / zoom
        distances = (places[:, None] - np.arange(length)).clip(-lobes * blur, lobes * blur) / blur
        kernel = np.sinc(distances) * np.sinc(distances / lobes) + 1e-9
        kernel /= kernel.sum(1, keepdims=True)
        values = np.moveaxis(np.tensordot(kernel, values, (1, axis)), 0, axis)
    return values * 2 ** random.uniform(-1, 3) if random.random() < 0.5 else values


def _exposed(values: np.ndarray, random: Generator) -> np.ndarray:
    """The scene as counted photons, perhaps among stars or diffraction spots, perhaps from an amplifier."""
    light = (values - np.percentile(values, random.uniform(0, 50))).clip(0)
    light = light / (light.mean() + 1e-3)
    if random.random() < 0.5:
        spots = np.zeros(light.shape)
        spots.flat[random.integers(light.size, size=int(light.size * 10 ** random.uniform(-4, -2)))] = 1
        spots *= 10 * random.pareto(0.9, light.shape)
        width = 2 ** random.uniform(-1, 1.3)
        for axis in _long_axes(values)[-2:]:
            places = np.arange(light.shape[axis])
            kernel = (1 + ((places[:, None] - places) / (2 * width)) ** 2) ** -3
            spots = np.moveaxis(np.tensordot(kernel, spots, (1, axis)), 0, axis)
        light = 1 + light * 10 ** random.uniform(-2, 0) + spots
    counts = random.poisson((light * 10 ** random.uniform(-1.5, 2.5)).clip(0, 1e6))
    if random.random() < 0.5:
        return counts
    counts = (counts + random.normal(0, 2 ** random.uniform(-2, 2), counts.shape)) * 2 ** random.uniform(
        -2, 3
    )
    return _patterned(counts, random) if random.random() < 0.3 else counts


def _patterned(values: np.ndarray, random: Generator) -> np.ndarray:
    """From a sensor whose columns, rows or pixels differ."""
    even_axis = random.choice(_long_axes(values))
    pattern = random.normal(size=[1 if k == even_axis or n <= 4 else n for k, n in enumerate(values.shape)])
    return values + pattern * _roughness(values) * random.uniform(0.1, 0.8)


def _clipped(values: np.ndarray, random: Generator) -> np.ndarray:
    """With a black background or saturated highlights, and perhaps fewer bits."""
    limits = np.percentile(values, [random.uniform(0, 60), min(random.uniform(90, 110), 100)])
    return values.clip(*limits) / max(_roughness(values) * 2 ** random.uniform(-3, 1), 1)


def _through_jpeg(values: np.ndarray, random: Generator) -> np.ndarray:
    if values.shape[2:] not in ((), (3,)) or values.min() < 0 or values.max() > 255:
        return values
    picture = np.ascontiguousarray(values, np.uint8)
    return imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(picture, level=int(random.integers(75, 100))))


def _as_a_camera_stores(picture: np.ndarray, random: Generator) -> np.ndarray:
    """A colour picture as a sensor's mosaic, or with its chroma halved, as in most photo formats."""
    rows, columns = (length // 2 for length in picture.shape[:2])
    colour = picture[: 2 * rows, : 2 * columns].astype(np.float32)
    if min(rows, columns) < 4:
        return picture
    if random.random() < 0.12:
        y, x = np.indices(colour.shape[:2])
        return random.poisson(colour[y, x, y % 2 + x % 2] * random.uniform(1, 16))
    luma = colour @ np.array([0.299, 0.587, 0.114])
    step = random.uniform(1, 2)
    chroma = (colour - luma[..., None])[..., ::2].reshape(rows, 2, columns, 2, 2).mean((1, 3))
    chroma = np.rint(chroma / step + random.normal(0, random.uniform(0, 0.7), chroma.shape)) * step
    centred = random.random() < 0.4
    for axis in (0, 1):
        chroma = chroma.repeat(2, axis)
        after, before = np.roll(chroma, -1, axis), np.roll(chroma, 1, axis)
        chroma = (2 * chroma + after + before) / 4 if centred else (chroma + after) / 2
    luma = np.rint(luma + random.normal(0, random.uniform(0, 2), luma.shape))
    mixing = np.array([[1, -0.509, 0], [0, -0.194, 1]])
    return np.rint(luma[..., None] + chroma @ mixing).clip(0, 255).astype(np.uint8)
