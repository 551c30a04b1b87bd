"""Which values an array uses, and how often."""

from typing import NamedTuple

import numpy as np

from nextpix.encoder.sampling import likely_kinds, sample_of, tally
from nextpix.format.values.distinct import number_distinct
from nextpix.format.values.words import look_up, with_stand_ins
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import LANES, get, load, mask_bits, put

_MOST_HASHED = 1 << 18


class Histogram(NamedTuple):
    keys: np.ndarray  # int64, rising
    counts: np.ndarray  # of samples outside the gaps
    slots: np.ndarray  # what `ids` holds for each key
    ids: np.ndarray  # int32, shaped like the array
    span: int  # `ids` are below this
    dense: bool  # `ids` is the array minus its minimum

    def table_of(self, labels: np.ndarray) -> np.ndarray:
        """A label for each key, placed so that `ids` index them."""
        table = np.zeros(self.span, labels.dtype)
        table[self.slots] = labels
        return table

    def relabel(self, labels: np.ndarray) -> np.ndarray:
        return look_up(self.table_of(labels), self.ids)

    def without(self, dropped: np.ndarray) -> "Histogram":
        return self._replace(
            keys=self.keys[~dropped], counts=self.counts[~dropped], slots=self.slots[~dropped]
        )


def find_histogram(keys: np.ndarray, gaps: np.ndarray | None, thorough: bool = True) -> Histogram | None:
    """None if there are very many, or, unless `thorough`, too many for a table to pay.

    Some sample must lie outside the gaps.
    """
    keys = with_stand_ins(keys, gaps)
    lowest = keys.min()
    span = int(keys.max()) - int(lowest) + 1
    dense = span <= min(4 * keys.size, 1 << 21) + (1 << 16)
    if dense:
        # Both wrap alike on their way to 32 bits, so the difference is right.
        ids = np.subtract(keys, lowest, dtype=np.int32, casting="unsafe")
    elif numbered := _number_if_few(keys, min(keys.size if thorough else keys.size // 2 + 16, _MOST_HASHED)):
        ids, distinct = numbered
        span = len(distinct)
    else:
        return None
    counts = np.zeros(span, np.int32)
    _count(ids.reshape(-1), counts)
    if gaps is not None:
        counts[ids.flat[gaps.argmin()]] -= np.count_nonzero(gaps)
    slots = (counts != 0).nonzero()[0] if dense else distinct.argsort()
    return Histogram(
        slots + int(lowest) if dense else distinct[slots], counts[slots], slots, ids, span, dense
    )


def _number_if_few(keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    likely = likely_kinds(tally(sample_of(keys))[1])
    return None if min(likely, keys.size) > most else number_distinct(keys, min(most, 16 * likely + 4096))


@kernel
def _count(ids: np.ndarray, counts: np.ndarray) -> None:
    """Flat stretches go by whole vectors, since each count would wait for the one before."""
    for start in range(0, len(ids), LANES):
        end, first = min(start + LANES, len(ids)), get(ids, start)
        if end - start == LANES and not mask_bits(load(ids, start) != first):
            put(counts, first, get(counts, first) + LANES)
        else:
            for index in range(start, end):
                put(counts, get(ids, index), get(counts, get(ids, index)) + 1)
