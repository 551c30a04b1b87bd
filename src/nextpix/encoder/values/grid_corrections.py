"""Which samples a grid can restore, and the corrections that they need."""

import numpy as np

from nextpix.format.values.grids import Grid, Selection
from nextpix.format.values.words import as_words, look_up


def misfits(grid: Grid, values: np.ndarray, keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """Samples that a correction for their key cannot restore."""
    points = grid.values(keys)
    differs = as_words(points) != as_words(values)
    if np.count_nonzero(differs if gaps is None else differs & ~gaps) <= differs.size // 4096:
        return differs
    with np.errstate(all="ignore"):
        far = ~(np.abs(points - values) <= grid.lines[:, 1, None, None] / 4)
    if gaps is not None:
        far |= gaps
    near = ~far if far.any() else ...
    words = as_words(values)[near]
    ids, distinct = _numbered(grid, keys, near)
    chosen = np.empty(len(distinct), words.dtype)
    chosen[ids] = words
    far[near] = look_up(chosen, ids) != words
    return far


def corrected(grid: Grid, values: np.ndarray, keys: np.ndarray, gaps: np.ndarray | None) -> Grid:
    coded = ... if gaps is None else ~gaps
    values, points = values[coded], grid.values(keys)[coded]
    if (as_words(values) == as_words(points)).all():
        return grid
    ids, distinct = _numbered(grid, keys, coded)
    examples = np.empty(len(distinct), np.intp)
    examples[ids.reshape(-1)] = np.arange(ids.size)
    corrections = grid.bits.keys(values.take(examples)) - grid.bits.keys(points.take(examples))
    return Grid(grid.bits, grid.lines, corrections)


def _numbered(grid: Grid, keys: np.ndarray, coded: Selection) -> tuple[np.ndarray, np.ndarray]:
    used = keys[coded]
    span = int(used.max(initial=0)) - int(used.min(initial=0)) + 1
    numbered = grid.numbered(keys, coded, min(used.size, len(grid.lines) * span))
    assert numbered
    return numbered
