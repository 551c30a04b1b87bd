"""Chooses the form in which exceptions are stored."""

import numpy as np

from nextpix.encoder.draft import Draft, Pending
from nextpix.encoder.sampling import sample_of, tally
from nextpix.format.codes import MAP, PLACES, REPEATED_MAP
from nextpix.format.fields import varint
from nextpix.format.values.exceptions import MOST_KINDS
from nextpix.format.values.lists import write_steps
from nextpix.format.values.words import as_words


def draft_exceptions(values: np.ndarray, gaps: np.ndarray) -> Draft:
    """A few are listed by place. Many get a map, with an id for each common kind and one for the rest."""
    words = as_words(values)[gaps]
    if len(words) <= gaps.size // 1024 + 4:
        return [varint(PLACES, len(words)), write_steps(np.flatnonzero(gaps)), write_steps(words)]
    kinds, ids, others = _sort_into_kinds(words, gaps)
    repeats = len(ids) > 1 and (ids[0] == ids[-1]).all() and (ids == ids[0]).all()
    top = len(kinds) + bool(len(others))
    return [
        varint(REPEATED_MAP if repeats else MAP, len(kinds), len(others)),
        write_steps(kinds),
        write_steps(others),
        Pending("category", ids[:1] if repeats else ids, top, is_map=True),
    ]


def _sort_into_kinds(words: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if words.min() == words.max():
        return words[:1], gaps.view(np.uint8), words[:0]
    kinds, others = words[:0], words
    for _ in range(2):  # the second look finds what the commonest kinds hid
        seen, counts = tally(sample_of(others, 1024))
        commonest = np.argsort(-counts, kind="stable")[: MOST_KINDS // 2]
        found = seen[commonest[(counts[commonest] > 3) | (len(seen) == 1)]]
        kinds = np.sort(np.concatenate([kinds, found]))
        others = others[~np.isin(others, found)]
    places = kinds.searchsorted(words)
    known = kinds.take(places, mode="clip") == words if len(kinds) else False
    ids = np.zeros(gaps.shape, np.uint8)
    ids[gaps] = np.where(known, places, len(kinds)) + 1
    return kinds, ids, others
