"""Samples set aside, such as NaN, no-data markers and flat backgrounds: where they are and what they hold."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.values.lists import read_steps, write_steps
from nextpix.values.plan import Job, Plan, Predict, Shape, damaged, read_code, read_number
from nextpix.values.words import as_words, look_up, sample_of, tally
from nextpix.varint import Reader, varint

_PLACES, _MAP, _REPEATED_MAP = range(3)
_MOST_KINDS = 63


class Exceptions(NamedTuple):
    gaps: np.ndarray
    words: np.ndarray  # one for all, or one for each gap

    def put_into(self, values: np.ndarray) -> None:
        if len(self.words) == 1:
            np.copyto(as_words(values), self.words[0], where=self.gaps)
        else:
            as_words(values)[self.gaps] = self.words


def plan_exceptions(values: np.ndarray, gaps: np.ndarray) -> Plan:
    """A few are listed by place. Many get a map, with an id for each common kind and one for the rest."""
    words = as_words(values)[gaps]
    if len(words) <= gaps.size // 1024 + 4:
        return [varint(_PLACES, len(words)), write_steps(np.flatnonzero(gaps)), write_steps(words)]
    kinds, ids, others = _sort_into_kinds(words, gaps)
    repeats = len(ids) > 1 and (ids[0] == ids[-1]).all() and (ids == ids[0]).all()
    top = len(kinds) + bool(len(others))
    return [
        varint(_REPEATED_MAP if repeats else _MAP, len(kinds), len(others)),
        write_steps(kinds),
        write_steps(others),
        Job("category", ids[:1] if repeats else ids, top),
    ]


def _sort_into_kinds(words: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if words.min() == words.max():
        return words[:1], gaps.view(np.uint8), words[:0]
    kinds, others = words[:0], words
    for _ in range(2):  # the second look finds what the commonest kinds hid
        seen, counts = tally(sample_of(others, 1024))
        commonest = np.argsort(-counts, kind="stable")[: _MOST_KINDS // 2]
        found = seen[commonest[(counts[commonest] > 3) | (len(seen) == 1)]]
        kinds = np.sort(np.concatenate([kinds, found]))
        others = others[~np.isin(others, found)]
    places = kinds.searchsorted(words)
    known = kinds.take(places, mode="clip") == words if len(kinds) else False
    ids = np.zeros(gaps.shape, np.uint8)
    ids[gaps] = np.where(known, places, len(kinds)) + 1
    return kinds, ids, others


def read_exceptions(reader: Reader, shape: Shape, dtype: np.dtype, predict: Predict) -> Exceptions:
    size, word = math.prod(shape), f"i{dtype.itemsize}"
    form = read_code(reader, _REPEATED_MAP + 1, "form of exceptions")
    if form == _PLACES:
        count = read_number(reader, 1, size, "count of exceptions")
        gaps = np.zeros(shape, bool)
        gaps.put(read_steps(reader, count), True, mode="clip")
        if np.count_nonzero(gaps) != count:
            raise damaged("its exceptions overlap")
        return Exceptions(gaps, read_steps(reader, count).astype(word))
    kind_count = read_number(reader, 0, _MOST_KINDS, "count of kinds of exceptions")
    other_count = read_number(reader, 0 if kind_count else 1, size, "count of exceptions")
    kinds, others = read_steps(reader, kind_count).astype(word), read_steps(reader, other_count)
    top = kind_count + bool(other_count)
    ids = predict(
        "category", reader.section(), (1, *shape[1:]) if form == _REPEATED_MAP else shape, top, None
    )
    ids = np.broadcast_to(ids, shape)
    gaps = np.not_equal(ids, 0, order="C")
    if top == kind_count == 1:
        return Exceptions(gaps, kinds)
    ids = ids[gaps] - 1
    words, listed = look_up(np.append(kinds, np.zeros(1, word)), ids), ids >= kind_count
    if np.count_nonzero(listed) != other_count:
        raise damaged("its map and its list of exceptions disagree")
    words[listed] = others
    return Exceptions(gaps, words)
