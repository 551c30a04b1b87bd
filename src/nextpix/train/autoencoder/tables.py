"""The tables of symbols and points: first from the predictor's distribution, then from real counts."""

import numpy as np
import torch

from nextpix.format.autoencoder.symbols import CENTRE, ESCAPE
from nextpix.format.entropy.coder import TOTAL
from nextpix.format.models.roles.autoencoder import LEVELS_PER_OCTAVE, POINTS, SCALE_LEVELS, SYMBOLS
from nextpix.train.autoencoder.examples import Tally
from nextpix.train.autoencoder.predictor import SHAPES, UNIT_LEVEL, share_within

_TRUST = 400  # counts that the tables so far are worth


def first_tables() -> dict[str, np.ndarray]:
    level, shape = (
        np.append(column, 0)[:, None, None] for column in np.divmod(np.arange(SCALE_LEVELS * SHAPES), SHAPES)
    )
    scale = torch.tensor(2 ** ((level + 0.5 - UNIT_LEVEL) / LEVELS_PER_OCTAVE))
    # The upper edge of each magnitude, in an even and an odd state. Zero takes more than its share.
    edges = 2.0 * np.arange(CENTRE + 1) + 1 - np.arange(2)[:, None]
    edges[:, 0] = 1.2, 0.8
    reach = torch.tensor(edges)
    inside = share_within(-reach, reach, scale, torch.tensor((shape + 0.5) / SHAPES)).numpy()
    sides = np.diff(inside) / 2
    shares = np.concatenate([sides[..., ::-1], inside[..., :1], sides, 1 - inside[..., -1:]], -1)
    shares[-1] = 1 / (np.abs(np.arange(SYMBOLS) - CENTRE) + 0.5) ** 3  # for woken latents
    shares[-1, :, CENTRE] /= 100
    return {"starts": _starts(shares), "points": np.zeros((len(shares), 2, POINTS), np.float32)}


def refitted(tensors: dict[str, np.ndarray], tally: Tally) -> dict[str, np.ndarray]:
    before = np.diff(tensors["starts"].astype(np.int64), append=TOTAL) / TOTAL
    counts = tally.symbols.reshape(before.shape).copy()
    counts[..., :ESCAPE] = (counts[..., :ESCAPE] + counts[..., ESCAPE - 1 :: -1]) / 2
    moves = (tally.errors / (tally.points + _TRUST / 8)).reshape(tensors["points"].shape)
    return {
        "starts": _starts(np.add(counts, _TRUST * before)),
        "points": np.clip(tensors["points"] + moves, -1, 1).astype(np.float32),
    }


def _starts(weights: np.ndarray) -> np.ndarray:
    below = (np.cumsum(weights, -1) - weights) / weights.sum(-1, keepdims=True)
    starts = np.floor(np.maximum.accumulate(below, -1) * (TOTAL - SYMBOLS)) + np.arange(SYMBOLS)
    return starts.astype(np.uint16)
