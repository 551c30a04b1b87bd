"""A cheap look at how samples relate to their neighbours."""

import math
from typing import Any, NamedTuple

import numpy as np

from nextpix.encoder.sampling import PRIME_STRIDE
from nextpix.encoder.values.histogram import Histogram
from nextpix.runtime.buffers import read_only
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get

_SPAN = 32
_FEWEST_SPANS = 64
_ENOUGH_CHANGES = 768


class Texture(NamedTuple):
    """Counts over the samples looked at. Distances are between ranks."""

    seen: int
    changes: int  # unlike the sample to the west
    novel: int  # unlike all four neighbours before it
    jumps: int  # changes by more than one
    change_bits: int  # the bit lengths of all changes
    background: int  # samples of the commonest key
    rims: int  # changes to or from that key
    rim_bits: int

    @property
    def usual_bits(self) -> float:
        return (self.change_bits - self.rim_bits) / max(self.changes - self.rims, 1)


def look_at(histogram: Histogram) -> Texture:
    ranks = histogram.table_of(np.arange(len(histogram.keys), dtype=np.int32))
    background, fewest = int(histogram.slots[histogram.counts.argmax()]), histogram.ids.size // (32 * _SPAN)
    return Texture(*_look(read_only(histogram.ids), ranks, _width_of(histogram.ids), background, fewest))


def look_at_keys(keys: np.ndarray, background: int) -> Texture:
    """With the distances between the keys themselves, and at fewer places."""
    return Texture(*_look(read_only(keys), None, _width_of(keys), background, 0))


def _width_of(planes: np.ndarray) -> int:
    return planes.shape[-1] if planes.shape[-2] > 1 else 2


@kernel
def _look(
    ids: np.ndarray, ranks: np.ndarray | None, width: int, background: int, fewest: int
) -> tuple[int, ...]:
    """Flat planes are searched until enough changes have been seen."""
    seen = changes = novel = jumps = change_bits = backgrounds = rims = rim_bits = 0
    spans = (len(ids) - width - 2) // _SPAN + 1
    span = 0
    for turn in range(spans):
        if turn >= max(_FEWEST_SPANS, fewest) and changes >= _ENOUGH_CHANGES:
            break
        span = (span + PRIME_STRIDE) % spans
        start = width + 1 + span * _SPAN
        end = min(start + _SPAN, len(ids))
        seen += end - start
        differences = 0
        for index in range(start, end):
            differences |= get(ids, index) ^ get(ids, index - 1)
            backgrounds += get(ids, index) == background
        for index in range(start, end if differences else start):
            here, west, north = get(ids, index), get(ids, index - 1), index - width
            distance: Any = abs(
                np.int64(here) - west if ranks is None else get(ranks, here) - get(ranks, west)
            )
            is_rim = (here == background) != (west == background)
            changes += distance > 0
            novel += (
                (distance > 0)
                & (here != get(ids, north - 1))
                & (here != get(ids, north))
                & (here != get(ids, north + 1))
            )
            jumps += distance > 1
            change_bits += bit_length(distance)
            rims += is_rim
            rim_bits += is_rim * bit_length(distance)
    return seen, changes, novel, jumps, change_bits, backgrounds, rims, rim_bits


def category_score(texture: Texture, hurried: bool) -> float:
    """Positive for labels: regions go on from a neighbour, and either meet with a jump or are large."""
    changes = texture.changes + 1
    novelty = (texture.novel + 1) / changes
    most_novelty = 0.78 if changes < 0.3 * texture.seen else 0.56
    jumpy = min(texture.jumps / changes - 0.28 - 0.7 * novelty, most_novelty - novelty) / 0.1
    quiet = min(math.log2(0.04 * (texture.seen + 1) / changes) / 1.5, (0.3 - novelty) / 0.15)
    # Noisy images that were enlarged by copying pixels gain a third, but are many times slower to code.
    copies = (texture.changes - texture.novel - texture.rims) / (texture.seen + 1)
    copied = -math.inf if hurried else min((copies - 0.15) / 0.05, texture.usual_bits - 5.5)
    return max(jumpy, quiet, copied)


def background_score(texture: Texture) -> float:
    """Positive if the commonest key is best set aside: it fills regions, which end at a cliff."""
    if texture.background < texture.seen / 200:
        return -math.inf
    rim_bits = texture.rim_bits / max(texture.rims, 1)
    run_length = (texture.background + 1) / (texture.rims + 1)
    regions = min(math.log2(run_length / 4), (rim_bits - texture.usual_bits - 1.2) / 0.8)
    # A spike is far likelier than its neighbours.
    spike = math.log2((texture.background + 1) / (texture.seen + 1)) + rim_bits - 6
    return max(regions, spike)
