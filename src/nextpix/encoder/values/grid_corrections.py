"""Which samples a grid can restore, and the corrections that they need."""

from typing import NamedTuple

import numpy as np

from nextpix.encoder.sampling import either
from nextpix.format.values.grids import Grid, Occurrences
from nextpix.format.values.words import as_words, look_up


class GridFit(NamedTuple):
    grid: Grid  # without corrections
    values: np.ndarray
    keys: np.ndarray
    points: np.ndarray
    gaps: np.ndarray | None  # with the samples that a correction for their key cannot restore
    is_exact: bool = False  # no sample outside the gaps needs a correction
    occurrences: Occurrences | None = None  # outside the gaps, if they are known already

    def corrected(self, gaps: np.ndarray | None) -> Grid:
        """`gaps` are this fit's own, or more."""
        if self.is_exact:
            return self.grid
        occurrences = self.occurrences if gaps is self.gaps else None
        firsts, bits = (occurrences or self.grid.occurrences(self.keys, gaps)).firsts, self.grid.bits
        values, points = self.values.take(firsts), self.points.take(firsts)
        if (as_words(values) == as_words(points)).all():
            return self.grid
        return Grid(bits, self.grid.lines, np.subtract(bits.keys(values), bits.keys(points), dtype=np.int64))


def fit_to_grid(grid: Grid, values: np.ndarray, gaps: np.ndarray | None) -> GridFit:
    keys, points = grid.nearest(values)
    words = as_words(values)
    differs = as_words(points) != words
    if np.count_nonzero(differs if gaps is None else differs > gaps) <= differs.size // 4096:
        return GridFit(grid, values, keys, points, either(gaps, differs), is_exact=True)
    with np.errstate(all="ignore"):
        reaches = (grid.lines[:, 1, None, None] / 4).astype(values.dtype)
        gaps = either(gaps, ~(np.abs(points - values) <= reaches))
    ids, firsts = occurrences = grid.occurrences(keys, gaps)
    if not _unlike(words.take(firsts), ids, words, gaps).any():
        return GridFit(grid, values, keys, points, gaps, occurrences=occurrences)
    near = ... if gaps is None else ~gaps
    lasts = np.empty(len(firsts), words.dtype)
    lasts[ids[near]] = words[near]
    return GridFit(grid, values, keys, points, either(gaps, _unlike(lasts, ids, words, gaps)))


def _unlike(chosen: np.ndarray, ids: np.ndarray, words: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    unlike = look_up(chosen, ids) != words
    return unlike if gaps is None else unlike > gaps
