"""The split's raw bits, packed lists and grids, against the plain reference and under damage."""

import numpy as np
import pytest
from made_arrays import field, image
from numcodecs import zstd
from reference import chunk as reference

import nextpix
from nextpix import CorruptDataError
from nextpix.encoder.draft import Judge
from nextpix.encoder.values import split as splitting
from nextpix.format.fields import Reader, section, varint
from nextpix.format.values.grids import Grid
from nextpix.format.values.lists import read_int64, read_list, write_list
from nextpix.format.values.scales import Bits
from nextpix.format.values.split import Split, read_split


@pytest.mark.parametrize(
    ("split", "highest"),
    [
        (Split(1 << 23, 130, 9), 135 << 23),
        (Split(1 << 23, 5, 10), 9 << 23),  # no binade is near zero
        (Split(1 << 10, 20, 10), 31 << 10),  # one cell in each binade
        (Split(1 << 52, 1030, 36), 1040 << 52),
        (Split(356, 1025, 2), 1030 * 356),
        (Split(356, 0, 3), 1030 * 356),
        (Split(1, 0, 0), 1 << 20),
        *((Split(1, 0, 9), highest) for highest in ((1 << 31) - 513, (1 << 31) - 1, 1 << 31)),
        *((Split(1, 0, dropped), (1 << 63) - 1) for dropped in (41, 56, 57, 62)),
    ],
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_split_gives_its_keys_back(monkeypatch, split, highest, has_gaps):
    rng = np.random.default_rng(0)
    near_knee = [rng.integers(max(highest - n * split.per_binade, 0), highest, 300) for n in (12, 60)]
    keys = np.concatenate([[0, 1, highest], *near_knee, rng.integers(0, highest, 177)])
    keys = (keys ^ -rng.integers(0, 2, 780)).reshape(1, 20, 39)
    gaps = rng.random(keys.shape) < 0.2 if has_gaps else None
    coded = ~gaps if has_gaps else np.ones(keys.shape, bool)
    monkeypatch.setattr(splitting, "_choose_split", lambda *_: split)
    ends = int(keys.min()), int(keys.max())
    fields, planes, top = splitting.split_keys(keys, gaps, ends, split.per_binade, Judge())
    assert 0 <= planes.min() <= planes.max() <= top

    plain = reference.read_split(reference.Fields(fields), split.per_binade)
    assert [plain(index) for index in planes[coded].tolist()] == keys[coded].tolist()
    reader = Reader(fields)
    base, (stored, stream) = read_int64(reader), read_split(reader, split.per_binade)
    assert (stored.refine(stream, base, top, planes, gaps) == keys)[coded].all()


@pytest.mark.parametrize("bits", [0, 1, 7, 8, 30, 63])
def test_a_packed_list(bits):
    numbers = np.random.default_rng(bits).integers(-1 << bits, 1 << bits, 600)
    numbers[:2] = -1 << bits, (1 << bits) - 1
    stored = write_list(numbers, may_pack=True)
    plain = reference.Fields(stored)
    assert plain.list(600) == read_list(Reader(stored), 600).tolist() == numbers.tolist()
    assert plain.packed_widths == [bits // 8 + 1]


@pytest.mark.parametrize(
    ("width", "frame", "cause"),
    [
        (0, zstd.compress(bytes(600)), "width"),
        (9, zstd.compress(bytes(5400)), "width"),
        (2, zstd.compress(bytes(600)), "does not hold 1200 bytes"),
        (1, zstd.compress(bytes(1 << 24)), "does not hold 600 bytes"),
        (1, zstd.compress(bytes(600))[:-2], "cannot read"),
        (1, b"", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_packed_list_is_refused(width, frame, cause):
    with pytest.raises(CorruptDataError, match=cause):
        read_list(Reader(varint(0, width) + section(frame)), 600)


@pytest.mark.parametrize(
    ("settings", "is_packed"),
    [({"level": "fast"}, True), ({"level": "fast", "model": "intensity-fast"}, False), ({}, False)],
)
def test_only_format_2_has_packed_lists(monkeypatch, settings, is_packed):
    ranks = field((48, 48)).argsort(None).argsort().reshape(48, 48)
    array = np.sort(np.random.default_rng(0).normal(size=576))[ranks // 4]
    frames, compress = [], zstd.compress
    monkeypatch.setattr(zstd, "compress", lambda *given: frames.append(compress(*given)) or frames[-1])
    blob = nextpix.encode(array, **settings)
    assert any(frame in blob for frame in frames) == is_packed == (nextpix.info(blob)["format"] == 2)
    assert nextpix.decode(blob).tobytes() == array.tobytes()


@pytest.mark.parametrize("spread", [1, 1 << 24])
@pytest.mark.parametrize("lines", [1, 3])
def test_a_grid_numbers_pairs_as_they_first_appear(lines, spread):
    rng = np.random.default_rng(0)
    keys, gaps = rng.integers(-40, 40, (3, 9, 11)) * spread, rng.random((3, 9, 11)) < 0.3
    seen = {}
    for place in np.flatnonzero(~gaps).tolist():
        seen.setdefault((place // 99 % lines, keys.item(place)), []).append(place)
    ids, firsts = Grid(Bits(np.dtype("f4")), np.ones((lines, 2))).occurrences(keys, gaps)
    assert firsts.tolist() == [places[0] for places in seen.values()]
    assert all((ids.take(places) == number).all() for number, places in enumerate(seen.values()))


def test_a_rounded_photograph_needs_no_network_at_fast():
    photograph = np.stack([30 * field((96, 96), seed, noise=0) for seed in range(3)], -1) / 4 + 100
    photograph = (photograph + image((96, 96, 3), "u1") % 3).astype("u1")
    assert not nextpix.info(nextpix.encode(photograph, level="fast", abs_error=8))["models"]
