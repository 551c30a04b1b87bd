"""A cheap look at how samples relate to their neighbours."""

from typing import NamedTuple

import numpy as np

from nextpix.machine.jit import kernel
from nextpix.machine.simd import get

_SPAN = 32
_FEWEST_SPANS = 96
_ENOUGH_CHANGES = 768
_STRIDE = 2654435761  # a prime above any count of spans, so that stepping by it visits each once


class Texture(NamedTuple):
    """Counts over the samples looked at."""

    seen: int
    changes: int  # unlike the sample to the west
    novel: int  # unlike all four neighbours before it
    jumps: int  # changes by more than one
    flat: int  # like all four
    background: int  # equal to the given value
    flat_background: int
    background_rim: int  # where the given value begins or ends along a row


def look_at(ids: np.ndarray, background: int) -> Texture:
    """`ids` are int32 planes. Flat ones are searched until enough changes have been seen."""
    width = ids.shape[-1] if ids.shape[-2] > 1 else 2
    return Texture(*_look(ids.reshape(-1), width, background))


@kernel
def _look(ids: np.ndarray, width: int, background: int) -> tuple[int, ...]:
    seen = changes = novel = jumps = flat = backgrounds = flat_backgrounds = rims = 0
    spans = (len(ids) - width - 2) // _SPAN + 1
    span = 0
    for turn in range(spans):
        if turn >= _FEWEST_SPANS and changes >= _ENOUGH_CHANGES:
            break
        span = (span + _STRIDE) % spans
        start = width + 1 + span * _SPAN
        for index in range(start, min(start + _SPAN, len(ids))):
            here, west = get(ids, index), get(ids, index - 1)
            alike = np.int32(here == west) + np.int32(here == get(ids, index - width - 1))
            alike += np.int32(here == get(ids, index - width)) + np.int32(here == get(ids, index - width + 1))
            seen += 1
            changes += here != west
            novel += alike == 0
            jumps += abs(here - west) > 1
            flat += alike == 4
            backgrounds += here == background
            flat_backgrounds += (here == background) & (alike == 4)
            rims += (here == background) != (west == background)
    return seen, changes, novel, jumps, flat, backgrounds, flat_backgrounds, rims
