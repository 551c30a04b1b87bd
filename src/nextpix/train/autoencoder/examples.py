"""Examples for the predictor, and counts for its tables, from the real encoder."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextpix.encoder.autoencoder.decomposition import choose_decomposition
from nextpix.encoder.autoencoder.pyramid import analyse, encode_pyramid
from nextpix.format.autoencoder.stage import ABSENT, Stage, bands_of
from nextpix.format.autoencoder.symbols import CENTRE, ESCAPE
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import BAND_BEFORE, OWN, POINTS, SYMBOLS
from nextpix.train.autoencoder.sources import STEP
from nextpix.train.loop import Budget

_QUIET_SHARE = 0.1  # how often a latent that skipped the network is drawn, against one that did not
_MOST_OF_A_CROP = 5000


class Examples(NamedTuple):
    taps: np.ndarray  # float32 (examples, taps), in steps
    kinds: np.ndarray  # uint8 (examples, 5): the rows of the tables for the four axes, and the pass
    targets: np.ndarray  # float32, in steps
    weights: np.ndarray  # float32


class Tally:
    """How often each symbol was coded, and how far its latents lay from their points."""

    def __init__(self, model: Model) -> None:
        tables = 2 * len(model.tensors["starts"])
        self.symbols = np.zeros((tables, SYMBOLS))
        self.points = np.zeros((tables, POINTS))
        self.errors = np.zeros((tables, POINTS))

    def add(self, log: np.ndarray, errors: np.ndarray) -> None:
        tables, shifts, indices = log.T.astype(np.int64)
        bins = (indices + (1 << shifts >> 1)) >> shifts
        symbols = tables * SYMBOLS + np.where(np.abs(bins) <= CENTRE, bins + CENTRE, ESCAPE)
        points = tables * POINTS + np.minimum(np.abs(indices), POINTS - 1)
        for totals, places, weights in (
            (self.symbols, symbols, None),
            (self.points, points, None),
            (self.errors, points, errors * np.sign(indices)),
        ):
            totals += np.bincount(places, weights, totals.size).reshape(totals.shape)


def observe(
    model: Model, crops: Iterator[np.ndarray], random: np.random.Generator, budget: Budget, wanted: int
) -> tuple[list[Examples], Tally]:
    """Encode crops until the budget ends, or until there are as many examples as `wanted`, if any are."""
    tally, examples = Tally(model), []
    for crop in crops:
        stages: list[tuple] = []
        decomposition = choose_decomposition(model, crop, len(crop), STEP)
        encode_pyramid(analyse(decomposition, crop), STEP, lambda *seen: stages.append(seen))  # noqa: B023
        coded = [np.flatnonzero(log[:, 0] >= 0) for *_, log in stages]
        # Cheap crops count as much as dear ones, since sizes are compared as ratios.
        share = min(_MOST_OF_A_CROP / (sum(map(len, coded)) + _QUIET_SHARE * crop.size / 2), 1)
        for (stage, relatives, targets, latents, log), places in zip(stages, coded, strict=True):
            tally.add(log[places], (targets[places] - latents[places]) / STEP)
            if wanted:
                examples.append(draw(stage, relatives, targets, latents, log[:, 0] >= 0, share, random))
        drawn = sum(len(part.targets) for part in examples)
        if drawn > wanted or (budget.spent() >= 1 and (drawn or not wanted)):
            break
    return examples, tally


def draw(
    stage: Stage,
    relatives: np.ndarray,
    targets: np.ndarray,
    latents: np.ndarray,
    is_coded: np.ndarray,
    share: float,
    random: np.random.Generator,
) -> Examples:
    """Taps read only what was coded before, so the finished latents show what the walk saw."""
    bands, area = bands_of(stage), stage.y.size * stage.x.size
    shape = (len(relatives), len(bands.corners), stage.y.blocks, stage.x.blocks)
    plane, band, y, x = random.integers(shape, size=(int(share * np.prod(shape)), 4)).T
    number = np.array([[0, 2], [3, 1]])[y & 1, x & 1]
    places = plane * area + bands.corners[band, number] + (y >> 1) * stage.x.size + (x >> 1)
    drawn = is_coded[places] | (random.random(len(places)) < _QUIET_SHARE)
    plane, band, number, places = plane[drawn], band[drawn], number[drawn], places[drawn]

    sources = stage.y.model.tensors["taps"][..., 0]
    others = relatives[plane[:, None], np.where(sources <= BAND_BEFORE, sources, OWN)[number]]
    offsets = bands.offsets[band, number]
    exists = (others >= 0) & (offsets != ABSENT)
    taps = latents[(places[:, None] + offsets + (others - plane[:, None]) * area) * exists] * exists
    kinds = np.column_stack([relatives[plane, 3:], bands.kinds[band], number]).astype(np.uint8)
    weights = np.where(is_coded[places], 1, 1 / _QUIET_SHARE).astype(np.float32)
    return Examples(taps / np.float32(STEP), kinds, targets[places] / np.float32(STEP), weights)
