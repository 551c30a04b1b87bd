"""Chooses the form in which exceptions are stored."""

import numpy as np

from nextpix.encoder.draft import Draft, Pending
from nextpix.encoder.sampling import sample_of, tally
from nextpix.format.codes import MAP, PLACES, REPEATED_MAP
from nextpix.format.fields import varint
from nextpix.format.values.exceptions import MOST_KINDS
from nextpix.format.values.lists import write_steps
from nextpix.format.values.words import as_words, places_unlike

_RARE = 3  # a word that is seen no more often gets no kind of its own


def draft_exceptions(values: np.ndarray, gaps: np.ndarray) -> Draft:
    """A few are listed by place. Many get a map, with an id for each common kind and one for the rest."""
    words, count = as_words(values), int(np.count_nonzero(gaps))
    if count <= gaps.size // 1024 + 4:
        places = np.flatnonzero(gaps)
        return [varint(PLACES, count), write_steps(places), write_steps(words.take(places))]
    kinds, ids, others = _sort_into_kinds(words, gaps, count)
    repeats = len(ids) > 1 and (ids[0] == ids[-1]).all() and (ids == ids[0]).all()
    top = len(kinds) + bool(len(others))
    return [
        varint(REPEATED_MAP if repeats else MAP, len(kinds), len(others)),
        write_steps(kinds),
        write_steps(others),
        Pending("category", ids[:1] if repeats else ids, top, is_map=True),
    ]


def _sort_into_kinds(words: np.ndarray, gaps: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """(kinds, ids, other words). Most gaps tend to hold one word, so only the rest are looked at singly."""
    kinds = words.take([gaps.argmax()])
    places = places_unlike(words, gaps, kinds.item(), count)
    if not len(places):
        return kinds, gaps.view(np.uint8), kinds[:0]
    if 2 * len(places) > count:
        kinds = words.take([places[len(places) // 2]])
        places = places_unlike(words, gaps, kinds.item(), count)
    if count - len(places) <= _RARE:
        kinds, places = kinds[:0], np.flatnonzero(gaps)
    ids, others = gaps.astype(np.uint8, order="C"), words.take(places)
    for _ in range(2):  # the second look finds what the commonest kinds hid
        if not len(others) or not len(found := _common_words(others)):
            break
        numbers = found.searchsorted(others)
        known = found.take(numbers, mode="clip") == others
        ids.put(places[known], numbers[known] + len(kinds) + 1)
        kinds, places, others = np.concatenate([kinds, found]), places[~known], others[~known]
    ids.put(places, len(kinds) + 1)
    return kinds, ids, others


def _common_words(words: np.ndarray) -> np.ndarray:
    """In rising order."""
    seen, counts = tally(sample_of(words, 1024))
    commonest = np.argsort(-counts, kind="stable")[: MOST_KINDS // 2]
    return np.sort(seen[commonest[(counts[commonest] > _RARE) | (len(seen) == 1)]])
