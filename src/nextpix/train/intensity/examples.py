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
from nextpix.train.intensity.variety import varied

BUNDLE = 64  # examples from one array, which stay together
_LARGEST_PIECE = 1 << 19  # samples


class Pool(NamedTuple):
    inputs: np.ndarray  # uint8 (bundles, BUNDLE, inputs)
    targets: np.ndarray  # float32 (bundles, 4, BUNDLE): value, top, prediction, scale
    weights: np.ndarray  # float32 (bundles,)
    arrays: np.ndarray  # int64 (bundles,): the number of each one's array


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
) -> Pool | None:
    """About `size` examples, if any. A share `variety` of the arrays is changed into other data first."""
    # Many arrays of one sort, such as photographs, must not crowd out the rest.
    sorts = Counter((array.dtype, array.ndim) for array in arrays)
    shares = np.array([sorts[array.dtype, array.ndim] ** -0.3 for array in arrays])
    parts = []
    for number, (array, wanted) in enumerate(zip(arrays, size * shares / shares.sum(), strict=True)):
        piece = array[random_region(array.shape, random, most=max(_LARGEST_PIECE, wanted))]
        piece, own = varied(piece, settings, random) if random.random() < variety else (piece, settings)
        for planes, top, gaps in planes_of(piece, own):
            coded = planes.size - (0 if gaps is None else np.count_nonzero(gaps))
            every = max(int(coded / wanted), 1) | 1  # odd, so that it does not follow the strips
            inputs, targets = record(planes, top, model, gaps, every)
            if len(inputs):
                bundles = -(-len(inputs) // BUNDLE)
                order = np.resize(random.permutation(len(inputs)), (bundles, BUNDLE))
                facts = np.full(bundles, _weight(targets), np.float32), np.full(bundles, number)
                parts.append(Pool(inputs.take(order, 0), targets.take(order, 0).mT.copy(), *facts))
    return Pool(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _weight(targets: np.ndarray) -> float:
    """Sizes are judged as ratios, so a bit counts for more in an array that needs few."""
    rough_bits = float(np.log2(4 * targets[::16, 3] + 0.6).mean())
    return 5 / (max(rough_bits, 0) + 0.5)
