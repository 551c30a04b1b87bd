"""The category predictor: bool arrays, labels, graphics and exception maps, as binary decisions.

Row by row, `survey` finds the busy pixels and shows the network what lies above each. `walk` then codes the
row from left to right: flat stretches by `runs`, the rest by `candidates`, and new values by `escape`.
Every decision goes through `mixer`, which joins the network's view with adaptive counts.
"""

import math

import numpy as np

from nextpix.format.entropy.coder import Coder, finish, new_decoder, new_encoder, with_room
from nextpix.format.models import Model
from nextpix.format.predictors.category import state
from nextpix.format.predictors.category.volume import FIRST_ROW, PAD, new_volume
from nextpix.format.predictors.category.walk import walk_rows
from nextpix.grid import Shape
from nextpix.runtime.session import borrow_session
from nextpix.runtime.simd import LANES


def encode(planes: np.ndarray, top: int, model: Model, gaps: np.ndarray | None = None) -> bytes:
    """Values are from 0 to `top`, which is below 2^24. Those under `gaps` are coded like the others."""
    return finish(walk_planes(new_encoder(0), planes, top, model))[1:]  # no raw bits, so not their length


def walk_planes(coder: Coder, planes: np.ndarray, top: int, model: Model) -> Coder:
    planes = planes.transpose(_axes(planes.shape))
    volume, pixels = new_volume(planes.shape)
    pixels[...] = planes
    return _walk(coder, volume, planes.shape, top, model)


def decode(
    payload: bytes | memoryview, shape: Shape, top: int, model: Model, gaps: np.ndarray | None = None
) -> np.ndarray:
    axes = _axes(shape)
    turned = tuple(shape[axis] for axis in axes)
    volume, pixels = new_volume(turned)
    _walk(new_decoder(b"\0" + payload), volume, turned, top, model)
    return pixels.transpose(np.argsort(axes)).astype(np.uint8 if top < 256 else np.int32, order="C")


def encode_guided(page: np.ndarray, guide: np.ndarray, model: Model) -> bytes:
    """A page of 0 and 1, as the second of two planes. The decoder knows the first."""
    return finish(_walk_guided(new_encoder(0), page, guide, model)[0])[1:]


def decode_guided(payload: bytes | memoryview, guide: np.ndarray, model: Model) -> np.ndarray:
    return _walk_guided(new_decoder(b"\0" + payload), 0, guide, model)[1].astype(np.uint8, order="C")


def _walk_guided(
    coder: Coder, page: np.ndarray | int, guide: np.ndarray, model: Model
) -> tuple[Coder, np.ndarray]:
    volume, pixels = new_volume((2, *guide.shape))
    volume[FIRST_ROW : FIRST_ROW + len(guide)] = np.pad(guide, [(0, 0), (PAD, PAD)], "edge")
    pixels[1] = page
    return _walk(coder, volume, pixels.shape, 1, model, FIRST_ROW + len(guide)), pixels[1]


def _axes(shape: Shape) -> list[int]:
    """Each row costs padding and a call of the network, so narrow planes are turned."""
    last = 2 if shape[2] >= LANES else max((2, 1, 0), key=lambda axis: shape[axis])
    return [*(axis for axis in range(3) if axis != last), last]


def _walk(
    coder: Coder, volume: np.ndarray, shape: Shape, top: int, model: Model, row: int = FIRST_ROW
) -> Coder:
    top = max(int(top), 1)
    near = state.tables_of(model)[0]
    bits = state.table_bits(model, math.prod(shape), top)
    scene = state.Scene(volume, near, state.new_memory(near, bits, volume.shape[1], top), top)
    # The spare rows take what the last row's windows spill.
    with borrow_session(model.network, state.STRIP + LANES) as session:
        mixer = state.new_mixer(model, bits, session.inputs[0], session.outputs[0])
        # A pixel takes at most a run's search, every try, and an escape.
        per_row = shape[2] * (state.STRIP.bit_length() + near.tries + top.bit_length())
        words = math.prod(shape) // 2
        while row < len(volume):
            if not coder.decoding:
                coder = with_room(coder, words + per_row)
            row = walk_rows(coder, mixer, scene, session.handles, shape[1], row, words)
            words = 2 * words + per_row
    return coder
