"""Whether planes of categories are left to the edge coder, or are worth the network's time."""

import numpy as np
from numcodecs import zstd

from nextpix.format.models.roles.category import COLOURS

_SMALL = 256  # bytes


def suits_edges(top: int) -> bool:
    """Only the network knows that colours blend, which halves their size."""
    return top != COLOURS


def misses_repeats(planes: np.ndarray, top: int, size: int) -> bool:
    """Whether Zstandard comes near the edge coder's `size`, as on dithering, tiles and smoothed letters.

    The network looks far back for those. Regions take half of Zstandard's size, or much less.
    """
    if size < _SMALL or 8 * size < planes.size / 16:
        return False
    return size > 0.8 * len(zstd.compress(np.packbits(planes) if top == 1 else planes.ravel(), 1))
