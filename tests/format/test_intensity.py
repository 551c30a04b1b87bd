import numpy as np
import pytest
from made_planes import holes, scene
from reference import intensity as reference
from skimage import data

from nextpix import CorruptDataError
from nextpix.encoder import intensity as encoder
from nextpix.encoder.levels import LEVELS
from nextpix.format import models
from nextpix.format.fields import Reader
from nextpix.format.models.shipped_names import INDEX
from nextpix.format.predictors import intensity
from nextpix.format.predictors.intensity.preamble import Preamble


@pytest.fixture(params=[name for name in INDEX if name.startswith("intensity")])
def model(request):
    return models.shipped(request.param)


SHAPES = [(1, 1, 1), (1, 1, 70), (1, 70, 1), (1, 2, 2), (7, 1, 1), (2, 33, 3), (3, 17, 31), (1, 300, 260)]
SHAPES += [(1, 9000, 2), (900, 5, 6), (40, 70, 90)]  # several blocks of rows, of planes, and several batches


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_comes_back(model, shape):
    planes = scene(shape, 4095)
    assert np.array_equal(intensity.decode(encoder.encode(planes, 4095, model), shape, 4095, model), planes)


@pytest.mark.parametrize("top", [0, 1, 2, 62, 255, 65535, 12345677, 2**24 - 1])
@pytest.mark.parametrize("content", ["scene", "noise", "extremes", "flat", "full"])
def test_any_range_comes_back(model, top, content):
    shape, random = (2, 40, 50), np.random.default_rng(top)
    planes = {
        "scene": scene(shape, top),
        "noise": random.integers(0, top + 1, shape),
        "extremes": random.integers(0, 2, shape) * top,
        "full": np.where(random.random(shape) < 0.002, max(top - 1, 0), top),
        "flat": np.where(random.random(shape) < 0.002, top, top // 3),
    }[content].astype(np.int32)
    assert np.array_equal(intensity.decode(encoder.encode(planes, top, model), shape, top, model), planes)


def test_gaps_cost_nothing_and_their_content_does_not_matter(model):
    shape = (3, 80, 120)
    planes, gaps = scene(shape, 4095), holes(shape)
    payload = encoder.encode(planes, 4095, model, gaps)
    assert payload == encoder.encode(np.where(gaps, -7, planes).astype(np.int32), 4095, model, gaps)
    assert np.array_equal(intensity.decode(payload, shape, 4095, model, gaps)[~gaps], planes[~gaps])
    assert len(payload) < 1.15 * (~gaps).mean() * len(encoder.encode(planes, 4095, model))


def test_each_level_is_smaller_than_the_one_before():
    picture = data.camera()[None].astype(np.int32)
    sizes = [len(encoder.encode(picture, 255, models.shipped(level.intensity))) for level in LEVELS.values()]
    assert 123_000 > sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize(
    ("shape", "top", "gapped", "strip_rows"),
    [((1, 20, 24), 255, False, 20), ((4, 11, 9), 2**20, False, 4), ((2, 20, 36), 3, True, 20)],
)
def test_the_plain_decoder_agrees(model, monkeypatch, shape, top, gapped, strip_rows):
    monkeypatch.setattr(encoder, "_strip_rows", lambda *_: strip_rows)
    planes, gaps = scene(shape, top), holes(shape) & gapped
    payload = encoder.encode(planes, top, model, gaps)
    assert np.array_equal(reference.decode(payload, shape, top, model, gaps)[~gaps], planes[~gaps])


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "strip_rows"), [((1, 1400, 3), 1), ((2, 600, 14), 6)])
def test_the_plain_decoder_agrees_across_blocks_and_batches(monkeypatch, shape, strip_rows):
    monkeypatch.setattr(encoder, "_strip_rows", lambda *_: strip_rows)
    planes, model = scene(shape, 255), models.shipped("intensity-fast")
    assert np.array_equal(reference.decode(encoder.encode(planes, 255, model), shape, 255, model), planes)


def test_halved_chroma_gets_weights_by_phase(monkeypatch):
    picture = data.astronaut()[:200, :200].transpose(2, 0, 1).astype(np.int32)
    planes, model = (
        picture[1] + (picture - picture[1])[:, ::2, ::2].repeat(2, 1).repeat(2, 2),
        models.shipped(LEVELS["default"].intensity),
    )
    planes = np.ascontiguousarray(planes[[1, 0, 2]].clip(0, 255))
    payload = encoder.encode(planes, 255, model)
    preamble = Preamble.read(Reader(payload), model, 255)
    assert preamble.corrections.shape[1] == 4
    assert np.array_equal(intensity.decode(payload, planes.shape, 255, model), planes)

    monkeypatch.setattr(encoder, "fit_direct_path", lambda *_: preamble)
    corner = planes[:, :9, :12].copy()
    assert np.array_equal(
        reference.decode(encoder.encode(corner, 255, model), corner.shape, 255, model), corner
    )


def test_a_small_plane_stores_fewer_weights_than_a_large_one():
    model = models.shipped(LEVELS["default"].intensity)
    noise = np.random.default_rng(0).integers(200, size=(1, 202, 200))
    planes = (noise[:, 2:] + 3 * noise[:, 1:-1] + noise[:, :-2]).astype(np.int32)
    payloads = [encoder.encode(planes[:, :side, :side], 1000, model) for side in (48, 200)]
    few, many = (Preamble.read(Reader(payload), model, 1000).corrections.shape[2] for payload in payloads)
    assert 0 < few <= 10 < many


def test_a_very_smooth_field_takes_few_bits_at_every_level(model):
    y, x = np.indices((200, 200)) / 200
    planes = np.rint(4e6 * (np.sin(x + y / 2) + y * y))[None].astype(np.int32)
    assert 8 * len(encoder.encode(planes, int(planes.max()), model)) < 4.5 * planes.size


def test_shifted_copies_of_a_plane_cost_little():
    model = models.shipped("intensity-max")
    y, x = np.indices((301, 301)) / 300
    noise = np.random.default_rng(0).integers(30, size=y.shape)
    grid = np.rint(3e4 * (np.sin(3 * x + y) ** 2 + y * y) + noise).astype(np.int32)
    corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]])
    top = int(grid.max())
    assert len(encoder.encode(corners, top, model)) < 1.6 * len(encoder.encode(corners[:1], top, model))


def test_damaged_payloads_stay_in_range(model):
    shape, random = (3, 20, 30), np.random.default_rng(0)
    payload = encoder.encode(scene(shape, 999), 999, model)
    outcomes = set()
    for _ in range(150):
        damaged = bytearray(payload[: random.choice([len(payload), random.integers(1, len(payload))])])
        damaged[random.integers(min(len(damaged), random.choice([8, 9999])))] = random.integers(256)
        try:
            planes = intensity.decode(bytes(damaged), shape, 999, model)
            outcomes.add(bool(0 <= planes.min() <= planes.max() <= 999))
        except CorruptDataError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
