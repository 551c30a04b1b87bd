"""Keys that are no measurements, such as a detector's gaps or a flat background."""

import numpy as np

from nextpix.encoder.draft import Judge
from nextpix.encoder.values.texture import Texture, background_score
from nextpix.format.codes import LARGEST_TOP

_MOST_AT_AN_END = 3


def find_markers(
    keys: np.ndarray, counts: np.ndarray, texture: Texture, may_be_counts: bool, judge: Judge
) -> np.ndarray | None:
    """A mask over a histogram's rising keys, which leaves at least two."""
    markers = _far_from_the_rest(keys, counts)
    # Photon counters write -1 and -2 for pixels that count nothing.
    if may_be_counts and -2 <= keys[0] < 0:
        markers += range(keys.searchsorted(0))
    commonest = int(counts.argmax())
    if (
        not judge.for_sweep
        and commonest not in markers
        and judge.decide("background", background_score(texture))
    ):
        markers.append(commonest)
    if not 0 < len(set(markers)) < len(keys) - 1:
        return None
    return np.bincount(markers, minlength=len(keys)) > 0


def _far_from_the_rest(keys: np.ndarray, counts: np.ndarray) -> list[int]:
    """Spikes may lie far above the data, so a rare key must be farther there to count."""
    count = len(keys)
    ends = min(_MOST_AT_AN_END, (count - 2) // 2)
    lows, highs = keys[: ends + 1].tolist(), keys[count - 1 - ends :].tolist()
    span = highs[0] - lows[-1] + 1
    near, below, above = span / 4 + 8, 4 * span + 8, max(LARGEST_TOP // 4, 4 * span)
    markers: list[int] = []
    for index in range(ends):
        if lows[index + 1] - lows[index] > (near if counts[index] > 16 else below):
            markers += range(index + 1)
        if highs[-1 - index] - highs[-2 - index] > (near if counts[-1 - index] > 16 else above):
            markers += range(count - 1 - index, count)
    return markers
