"""Planes of ids to bytes, and back."""

import math

import numpy as np

from nextpix.entropy.coder import POSITION, Coder, finish, new_decoder, new_encoder
from nextpix.machine.simd import LANES
from nextpix.models import Model
from nextpix.models.session import borrow_session
from nextpix.predictors.category import state
from nextpix.predictors.category.volume import FIRST_ROW, new_volume
from nextpix.predictors.category.walk import walk


def encode(planes: np.ndarray, top: int, model: Model, trace: state.Trace = state.NO_TRACE) -> bytes:
    """`planes` is (Z, H, W), with values from 0 to `top`, which is below 2^24."""
    planes = planes.transpose(_axes(planes.shape))
    volume, pixels = new_volume(planes.shape)
    pixels[...] = planes
    coder = _walk(new_encoder(0), volume, planes.shape, top, model, trace)
    return finish(coder)[1:]  # without the length of the raw bits, of which there are none


def decode(payload: bytes | memoryview, shape: tuple[int, ...], top: int, model: Model) -> np.ndarray:
    axes = _axes(shape)
    turned = tuple(shape[axis] for axis in axes)
    volume, pixels = new_volume(turned)
    _walk(new_decoder(b"\0" + payload), volume, turned, top, model, state.NO_TRACE)
    return pixels.transpose(np.argsort(axes)).astype(np.uint8 if top < 256 else np.int32, order="C")


def _axes(shape: tuple[int, ...]) -> list[int]:
    """Each row costs padding and a call of the network, so narrow planes are turned."""
    last = 2 if shape[2] >= LANES else max((2, 1, 0), key=lambda axis: shape[axis])
    return [*(axis for axis in range(3) if axis != last), last]


def _walk(
    coder: Coder, volume: np.ndarray, shape: tuple[int, ...], top: int, model: Model, trace: state.Trace
) -> Coder:
    top = max(int(top), 1)
    layout, weights = state.tables_of(model)
    bits = state.table_bits(model, math.prod(shape), top)
    memory = state.new_memory(layout, bits, volume.shape[1], top)
    # The spare rows take what the last row's windows spill.
    with borrow_session(model, state.STRIP + LANES) as session:
        mixer = state.new_mixer(model, bits, session.inputs[0], session.outputs[0])
        buffers = (weights, mixer, trace, volume, layout, memory, session.handles)
        # A pixel takes at most a run's search, every try, and an escape.
        per_row = shape[2] * (state.STRIP.bit_length() + layout.tries + top.bit_length())
        row, words = FIRST_ROW, math.prod(shape) // 2
        while row < len(volume):
            if not coder.decoding:
                coder = _with_room(coder, words + per_row)
            row = walk(coder, *buffers, shape[1], top, row, words)
            words = 2 * words + per_row
    return coder


def _with_room(coder: Coder, words: int) -> Coder:
    larger, used = np.empty(words, np.uint32), coder.registers[POSITION]
    larger[:used] = coder.words[:used]
    return coder._replace(words=larger)
