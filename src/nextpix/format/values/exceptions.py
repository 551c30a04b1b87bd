"""Samples set aside, such as NaN, no-data markers and flat backgrounds: where they are and what they hold."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextpix.format.codes import PLACES, REPEATED_MAP
from nextpix.format.fields import Reader, damaged, read_code, read_number
from nextpix.format.values.lists import read_steps
from nextpix.format.values.words import as_words, fill_gaps, places_unlike
from nextpix.grid import Shape

MOST_KINDS = 63
# (role, payload, shape, top, gaps) -> planes
Predict = Callable[[str, memoryview, Shape, int, np.ndarray | None], np.ndarray]


class Exceptions(NamedTuple):
    gaps: np.ndarray
    usual: np.ndarray  # the word of all gaps but those at `places`, if there are such
    places: np.ndarray  # flat
    words: np.ndarray  # one for each of `places`

    def put_into(self, values: np.ndarray) -> None:
        if len(self.usual):
            fill_gaps(as_words(values), self.gaps, self.usual)
        as_words(values).put(self.places, self.words)


def read_exceptions(reader: Reader, shape: Shape, dtype: np.dtype, predict: Predict) -> Exceptions:
    size, word = math.prod(shape), f"i{dtype.itemsize}"
    form = read_code(reader, REPEATED_MAP + 1, "form of exceptions")
    if form == PLACES:
        count = read_number(reader, 1, size, "count of exceptions")
        gaps = np.zeros(shape, bool)
        gaps.put(read_steps(reader, count), True, mode="clip")
        places = np.flatnonzero(gaps)
        if len(places) != count:
            raise damaged("its exceptions overlap")
        return Exceptions(gaps, np.zeros(0, word), places, read_steps(reader, count).astype(word))
    kind_count = read_number(reader, 0, MOST_KINDS, "count of kinds of exceptions")
    other_count = read_number(reader, 0 if kind_count else 1, size, "count of exceptions")
    kinds, others = read_steps(reader, kind_count).astype(word), read_steps(reader, other_count)
    top = kind_count + bool(other_count)
    ids = predict("category", reader.section(), (1, *shape[1:]) if form == REPEATED_MAP else shape, top, None)
    ids = np.ascontiguousarray(ids.repeat(shape[0], 0) if form == REPEATED_MAP else ids, np.uint8)
    if top == kind_count == 1:
        return Exceptions(ids.view(bool), kinds, np.zeros(0, np.intp), kinds[:0])
    gaps = ids != 0
    places = places_unlike(ids, gaps, min(kind_count, 1), int(np.count_nonzero(gaps)))
    unusual = ids.take(places) - 1
    words, listed = np.append(kinds, np.zeros(1, word)).take(unusual, mode="clip"), unusual >= kind_count
    if np.count_nonzero(listed) != other_count:
        raise damaged("its map and its list of exceptions disagree")
    words[listed] = others
    return Exceptions(gaps, kinds[:1], places, words)
