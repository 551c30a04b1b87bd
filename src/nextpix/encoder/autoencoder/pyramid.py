"""One segment, from planes of samples to latents, and from those to bytes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextpix.encoder.autoencoder.chooser import Chooser
from nextpix.encoder.autoencoder.trellis import new_search
from nextpix.format.autoencoder.decomposition import Decomposition
from nextpix.format.autoencoder.pyramid import TOP_STEP, WAYS, code_numbers, rebuild, walk_stage
from nextpix.format.autoencoder.stage import Stage
from nextpix.format.autoencoder.walk import Walker
from nextpix.format.entropy import coder as rans
from nextpix.format.fields import section, varint
from nextpix.runtime.simd import LANES

_LEAST_CORRECTED = 1 << 19
_LARGEST_TOP = 1 << 28  # so that its differences fit
_LEAST_FOR_WAYS = 16_000  # latents larger than a step, which take about a byte each
_STRIDE = 17  # between the latents that are counted


class Pyramid(NamedTuple):
    """A segment's latents before quantisation."""

    decomposition: Decomposition
    targets: list[np.ndarray]  # flat, for each stage
    top: np.ndarray


def analyse(decomposition: Decomposition, samples: np.ndarray) -> Pyramid:
    pyramid = _split(decomposition, samples)
    if np.abs(samples).max() < _LEAST_CORRECTED:
        return pyramid
    # Rounded weights restore samples only to a hundred-thousandth, so aim off by what they miss.
    low = pyramid.top
    for stage, targets in zip(decomposition.stages[::-1], pyramid.targets[::-1], strict=True):
        low = stage.synthesise(targets, low)
    return _split(decomposition, samples + (samples - decomposition.join_planes(low)))


def _split(decomposition: Decomposition, samples: np.ndarray) -> Pyramid:
    low, targets = decomposition.split_planes(samples), []
    for stage in decomposition.stages:
        latents, low = stage.analyse(low)
        targets.append(np.append(latents, np.zeros(LANES, np.float32)))
    return Pyramid(decomposition, targets, low)


# For training. It gets a stage, the planes' relatives, and flat targets, latents and `Chooser.log`.
Observer = Callable[[Stage, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def encode_pyramid(
    pyramid: Pyramid, step: float, observer: Observer | None = None
) -> tuple[bytes, np.ndarray]:
    """The bytes, and the samples that they decode to."""
    decomposition = pyramid.decomposition
    most = sum(map(len, pyramid.targets))
    coder, quiet_runs = rans.new_encoder(most, 96 * most), np.empty(most + 1, np.int64)
    large = sum(np.count_nonzero(np.abs(targets[::_STRIDE]) > step) for targets in pyramid.targets)
    ways = WAYS if large * _STRIDE >= _LEAST_FOR_WAYS else 1
    top = np.rint(pyramid.top / (TOP_STEP * np.float32(step)))
    top = top.clip(-_LARGEST_TOP, _LARGEST_TOP).astype(np.int64)
    search, targets_left = new_search(decomposition.model), list(pyramid.targets)

    def fill(walker: Walker, stage: Stage, latents: np.ndarray) -> None:
        log = np.full((len(latents) if observer else 0, 3), -1, np.int32)
        chooser = Chooser(search, targets_left.pop(), log)
        walk_stage(walker, stage, latents, chooser)
        if observer:
            # A copy, since synthesis overwrites a guide.
            observer(stage, walker.relatives, chooser.targets, latents.copy(), log)

    samples, wakings = rebuild(decomposition, step, top, coder, ways, quiet_runs, fill)
    differences = np.diff(np.diff(top, axis=1, prepend=0), axis=2, prepend=0).ravel()
    numbers = np.concatenate([np.abs(2 * differences) - (differences < 0), quiet_runs[:wakings]])
    number_coder = rans.new_encoder(0, 64 * len(numbers))
    code_numbers(number_coder, numbers)
    streams = section(rans.finish(number_coder)) + rans.finish(coder, ways)
    return decomposition.to_bytes() + varint(ways, wakings) + streams, samples
