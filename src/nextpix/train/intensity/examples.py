"""Training examples, made by the codec's own value mapping and features from varied copies of the arrays."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpix.encoder.chunk import predictor_inputs
from nextpix.format.models import Model
from nextpix.settings import Settings
from nextpix.train.data import random_region
from nextpix.train.intensity.recording import record

_LARGEST_PIECE = 1 << 19  # samples


class Pool(NamedTuple):
    inputs: np.ndarray  # uint8 (examples, inputs)
    targets: np.ndarray  # float32 (examples, 6): value, top, prediction, scale, weight, the array's number


def planes_of(array: np.ndarray, settings: Settings) -> Iterator[tuple[np.ndarray, int, np.ndarray | None]]:
    for pending in predictor_inputs(array, settings):
        if pending.role == "intensity":
            yield pending.planes, pending.top, pending.gaps


def gather(
    arrays: list[np.ndarray],
    model: Model,
    size: int,
    settings: Settings,
    variety: float,
    random: np.random.Generator,
) -> Pool:
    """About `size` examples. A share `variety` of the arrays is changed into other plausible data first."""
    # Many arrays of one sort, such as photographs, must not crowd out the rest.
    sorts = Counter((array.dtype, array.ndim) for array in arrays)
    shares = np.array([sorts[array.dtype, array.ndim] ** -0.3 for array in arrays])
    inputs, targets = [], []
    for number, (array, wanted) in enumerate(zip(arrays, size * shares / shares.sum(), strict=True)):
        piece = array[random_region(array.shape, random, most=max(_LARGEST_PIECE, wanted))]
        piece_settings = settings
        if random.random() < variety:
            if random.random() < 0.12:  # a small chunk
                piece = piece[random_region(piece.shape, random, most=1 << int(random.integers(12, 16)))]
            piece, piece_settings = _varied(piece, settings, random)
        for planes, top, gaps in planes_of(piece, piece_settings):
            coded = planes.size - (0 if gaps is None else np.count_nonzero(gaps))
            every = max(int(coded / wanted), 1) | 1  # odd, so that it does not follow the strips
            rows, facts = record(planes, top, model, gaps, every)
            if len(rows):
                inputs.append(rows)
                shared = np.full((len(rows), 2), [_weight(facts), number], np.float32)
                targets.append(np.column_stack([facts, shared]))
    if not inputs:
        return Pool(np.zeros((0, 0), np.uint8), np.zeros((0, 6), np.float32))
    order = random.permutation(sum(map(len, inputs)))
    return Pool(np.concatenate(inputs).take(order, 0), np.concatenate(targets).take(order, 0))


def _weight(facts: np.ndarray) -> float:
    """Sizes are judged as ratios, so a bit counts for more in an array that needs few."""
    rough_bits = float(np.log2(4 * facts[::16, 3] + 0.6).mean())
    return 5 / (max(rough_bits, 0) + 1)


def _varied(
    array: np.ndarray, settings: Settings, random: np.random.Generator
) -> tuple[np.ndarray, Settings]:
    long_axes = [axis for axis, length in enumerate(array.shape) if length > 4]
    array = np.flip(array, tuple(axis for axis in long_axes if random.random() < 0.5))
    if len(long_axes) >= 2 and random.random() < 0.5:
        array = array.swapaxes(*long_axes[-2:])
    if array.dtype.kind not in "iuf" or settings.loss:
        return array, settings
    if array.dtype == np.uint8 and array.shape[2:] == (3,) and random.random() < 0.45:
        return _as_a_camera_stores(array, random), settings
    draw, is_float = random.random(), array.dtype.kind == "f"
    finite = array[np.abs(array.astype(np.float64)) < 1e9]
    if finite.size == 0:
        return array, settings
    if draw < (0.5 if is_float else 0.15):
        span = float(np.ptp(np.percentile(finite[:: finite.size // 4096 + 1], [0.1, 99.9])))
        bound = span * 10 ** random.uniform(-4, -1.7) if is_float else float(random.integers(1, 5))
        return array, Settings.of(abs_error=bound)
    if draw < 0.23 and not is_float:  # the same scene with few photons
        light = (array.astype(np.float64) - np.median(finite) / 2).clip(0, 1e9)
        return random.poisson(light * (10 ** random.uniform(-1.5, 2) / (light.mean() + 1e-3))), settings
    if draw < 0.33 and not is_float:
        return ~array, settings
    if draw < 0.43 and not is_float and long_axes:  # a sensor whose columns, rows or pixels differ
        noise = np.abs(np.diff(array.astype(np.float32), axis=long_axes[-1])).mean()
        even_axis = random.choice(long_axes)
        pattern = random.normal(
            size=[1 if k == even_axis or n <= 4 else n for k, n in enumerate(array.shape)]
        )
        return np.rint(array + pattern * noise * random.uniform(0.15, 0.8)).astype(np.int64), settings
    return array, settings


def _as_a_camera_stores(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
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
