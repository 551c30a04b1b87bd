"""One segment, from bytes to planes of samples: the pyramid of stages, coarsest first."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nextpix.format.autoencoder import contexts, symbols, walk
from nextpix.format.autoencoder.decomposition import Decomposition, read_decomposition, relatives_of
from nextpix.format.autoencoder.stage import Stage, bands_of
from nextpix.format.entropy import coder as rans
from nextpix.format.entropy.coder import Coder
from nextpix.format.entropy.mixture import flat_table
from nextpix.format.fields import Reader, damaged
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import part
from nextpix.runtime.jit import kernel
from nextpix.runtime.session import borrow_session
from nextpix.runtime.simd import LANES

TOP_STEP = np.float32(1.5)  # steps
_LONGEST_NUMBER = 32  # bits
WAYS = 4  # they decode side by side, and cost about 25 bytes


def decode_pyramid(payload: memoryview, model: Model, shape: tuple[int, int, int], step: float) -> np.ndarray:
    reader = Reader(payload)
    decomposition = read_decomposition(reader, model, shape)
    ways, wakings, stream = reader.varint(), reader.varint(), reader.section()
    top_size = math.prod(decomposition.top_shape)
    if ways not in (1, WAYS) or 2 * (wakings + top_size) > 8 * len(stream):
        raise damaged("the autoencoder's counts do not fit its streams")
    numbers = np.full(top_size + wakings + 1, walk.NEVER, np.int64)
    code_numbers(rans.new_decoder(stream), numbers[:-1])
    folded = numbers[:top_size].reshape(decomposition.top_shape)
    top = (folded >> 1 ^ -(folded & 1)).cumsum(1).cumsum(2)
    coder = rans.new_decoder(reader.rest(), ways)
    return rebuild(decomposition, step, top, coder, ways, numbers[top_size:])[0]


@functools.lru_cache(maxsize=8)
def _tables(model: Model) -> symbols.Tables:
    starts = flat_table(model.tensors["starts"])
    others = (model.tensors[name] for name in symbols.Tables._fields[2:])
    return symbols.Tables(model.params["shapes"], starts, *others)


def walk_stage(walker: walk.Walker, stage: Stage, latents: np.ndarray, chooser: Any = None) -> None:
    walk.walk(walker, chooser, bands_of(stage), stage.y.size * stage.x.size, stage.x.size, latents)


def rebuild(
    decomposition: Decomposition,
    step: float,
    top: np.ndarray,
    coder: Coder,
    ways: int,
    quiet_runs: np.ndarray,
    fill: Callable[[walk.Walker, Stage, np.ndarray], None] = walk_stage,
) -> tuple[np.ndarray, int]:
    """The samples, and the count of woken latents."""
    model, step32 = decomposition.model, np.float32(step)
    depth = decomposition.shape[0] // decomposition.channels
    relatives = relatives_of(model, decomposition.channels, depth, tuple(decomposition.depth_axes))
    low = top.astype(np.float32) * (TOP_STEP * step32)
    with borrow_session(part(model, "predictor"), symbols.CAPACITY) as session:
        walker = walk.Walker(
            coder,
            np.zeros(ways, np.int64),
            _tables(model),
            contexts.new_taps(model),
            symbols.new_batch(),
            session.handles,
            session.inputs[0].view(np.int32),
            session.outputs[0],
            np.zeros(LANES, np.float32),
            np.zeros(LANES, np.int32),
            relatives,
            np.zeros(len(relatives), np.bool_),
            quiet_runs,
            np.array([0, 0, quiet_runs[0] if coder.decoding else 0], np.int64),
            step32,
            step32 * model.tensors["quiet"][0],
        )
        for stage in reversed(decomposition.stages):
            latents = stage.guided_latents(low)
            fill(walker, stage, latents)
            low = stage.synthesise(latents, low)
    return decomposition.join_planes(low), int(walker.registers[walk.WAKINGS])


@kernel
def code_numbers(coder: Coder, numbers: np.ndarray) -> None:
    """In raw bits: each number's length, against the recent lengths, and then its lower bits."""
    average = 0  # four times the recent length
    for at in range(len(numbers)):
        number, length, expected = (0 if coder.decoding else numbers[at]), 0, (average + 2) >> 2
        while number >> length:
            length += 1
        surprise = 2 * abs(length - expected) - (length < expected)
        surprise = 2 * rans.code_gamma(coder, surprise >> 1) + rans.code_raw(coder, 1, surprise)
        length = min(max(expected + (surprise >> 1 ^ -(surprise & 1)), 0), _LONGEST_NUMBER)
        numbers[at] = 1 << length >> 1 | rans.code_raw(coder, max(length - 1, 0), number)
        average = (average + 4 * length) >> 1
