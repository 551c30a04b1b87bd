import numpy as np
import pytest
from made_arrays import assert_exact

from nextpix.encoder.draft import Pending, finish_draft
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.format.fields import Reader
from nextpix.format.predictors import edges
from nextpix.format.values.exceptions import read_exceptions
from nextpix.settings import Settings

SHAPE = (3, 40, 50)
PLACES = np.arange(6000).reshape(SHAPE)
# name: (the samples, the top of their map)
CASES = {
    "one word": (PLACES * 0 - 1, 1),
    "a rare word first": (np.where(PLACES == 0, -2, -1), 2),
    "rare words later": (np.where(PLACES % 2000 == 1001, -PLACES, -1), 2),
    "two words alike often": (PLACES // 50 % 2, 2),
    "words that a sample misses": (np.where(PLACES % 500 == 1, 7, PLACES // 50 % 3), 4),
    "more words than kinds": (PLACES // 60, 64),
    "no word twice": (PLACES, 1),
}


def assert_come_back(values, gaps):
    def predict(role, payload, shape, top, gaps):
        return edges.decode(payload[1:], shape, top)

    draft = draft_exceptions(values, gaps)
    stored = b"".join(finish_draft([*draft, b""], Settings(level="fast")).pieces)
    exceptions = read_exceptions(Reader(stored), SHAPE, values.dtype, predict)
    restored = np.where(gaps, 99, values).astype(values.dtype)
    exceptions.put_into(restored)
    assert_exact(restored, values)
    assert_exact(exceptions.gaps, gaps)
    return draft[-1]


@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
@pytest.mark.parametrize("case", CASES)
def test_common_words_become_kinds(case, dtype):
    values, top = CASES[case]
    assert assert_come_back(values.astype(dtype), PLACES % 50 < 30).top == top


def test_a_few_are_listed_and_a_map_for_all_planes_is_stored_once():
    assert not isinstance(assert_come_back(PLACES, PLACES % 1999 == 3), Pending)
    assert assert_come_back(PLACES % 2000 // 700, PLACES % 50 < 9).planes.shape == (1, 40, 50)
