"""One segment, from planes of samples to bytes and back: the pyramid of stages, coarsest first."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nextpix.autoencoder import contexts, symbols, trellis, walk
from nextpix.autoencoder.plan import Plan, read_plan, relatives_of
from nextpix.autoencoder.stage import Stage, bands_of
from nextpix.entropy import coder as rans
from nextpix.entropy.coder import Coder
from nextpix.errors import CorruptDataError
from nextpix.machine.buffers import aligned_zeros
from nextpix.machine.jit import kernel
from nextpix.machine.simd import LANES
from nextpix.models import Model
from nextpix.models.roles.autoencoder import part
from nextpix.models.session import borrow_session
from nextpix.varint import Reader, section, varint

_LOUD = 2.0  # steps: the encoder wakes a quiet latent that is larger
_TOP_STEP = np.float32(1.5)  # steps
_LEAST_CORRECTED = 1 << 19
_LONGEST_NUMBER = 32  # bits
_LARGEST_TOP = 1 << 28  # so that its differences fit
_WAYS = 4  # they decode side by side, and cost about 25 bytes
_LEAST_FOR_WAYS = 16_000  # latents larger than a step, which take about a byte each
_STRIDE = 17  # between the latents that are counted
_NO_TARGETS = np.zeros(0, np.float32)
_NO_LOG = np.zeros((0, 3), np.int32)


class Pyramid(NamedTuple):
    """A segment's latents before quantisation."""

    plan: Plan
    targets: list[np.ndarray]  # flat, for each stage
    top: np.ndarray


# For training. It gets a stage, the planes' relatives, and flat arrays: targets, latents and the walk's log.
Observer = Callable[[Stage, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def analyse(plan: Plan, samples: np.ndarray) -> Pyramid:
    pyramid = _split(plan, samples)
    if np.abs(samples).max() < _LEAST_CORRECTED:
        return pyramid
    # Rounded weights restore samples only to a hundred-thousandth, so aim off by what they miss.
    low = pyramid.top
    for stage, targets in zip(plan.stages[::-1], pyramid.targets[::-1], strict=True):
        low = stage.synthesise(targets, low)
    return _split(plan, samples + (samples - plan.join_planes(low)))


def _split(plan: Plan, samples: np.ndarray) -> Pyramid:
    low, targets = plan.split_planes(samples), []
    for stage in plan.stages:
        latents, low = stage.analyse(low)
        targets.append(np.append(latents, np.zeros(LANES, np.float32)))
    return Pyramid(plan, targets, low)


def encode(pyramid: Pyramid, step: float, observer: Observer | None = None) -> tuple[bytes, np.ndarray]:
    """The bytes, and the samples that they decode to."""
    plan = pyramid.plan
    most = sum(map(len, pyramid.targets))
    coder, gaps = rans.new_encoder(most, 96 * most), np.empty(most + 1, np.int64)
    large = sum(np.count_nonzero(np.abs(targets[::_STRIDE]) > step) for targets in pyramid.targets)
    ways = _WAYS if large * _STRIDE >= _LEAST_FOR_WAYS else 1
    top = np.rint(pyramid.top / (_TOP_STEP * np.float32(step)))
    top = top.clip(-_LARGEST_TOP, _LARGEST_TOP).astype(np.int64)
    samples, wakings = _run(plan, step, top, coder, ways, gaps, pyramid.targets, observer)
    differences = np.diff(np.diff(top, axis=1, prepend=0), axis=2, prepend=0).ravel()
    numbers = np.concatenate([np.abs(2 * differences) - (differences < 0), gaps[:wakings]])
    number_coder = rans.new_encoder(0, 64 * len(numbers))
    _code_numbers(number_coder, numbers)
    streams = section(rans.finish(number_coder)) + rans.finish(coder, ways)
    return plan.to_bytes() + varint(ways, wakings) + streams, samples


def decode(payload: memoryview, model: Model, shape: tuple[int, int, int], step: float) -> np.ndarray:
    reader = Reader(payload)
    plan = read_plan(reader, model, shape)
    ways, wakings, stream = reader.varint(), reader.varint(), reader.section()
    top_size = math.prod(plan.top_shape)
    if ways not in (1, _WAYS) or 2 * (wakings + top_size) > 8 * len(stream):
        raise CorruptDataError("the chunk is damaged: the autoencoder's counts do not fit its streams")
    numbers = np.full(top_size + wakings + 1, walk.NEVER, np.int64)
    _code_numbers(rans.new_decoder(stream), numbers[:-1])
    folded = numbers[:top_size].reshape(plan.top_shape)
    top = (folded >> 1 ^ -(folded & 1)).cumsum(1).cumsum(2)
    coder, targets = rans.new_decoder(reader.rest(), ways), [_NO_TARGETS] * len(plan.stages)
    return _run(plan, step, top, coder, ways, numbers[top_size:], targets, None)[0]


@functools.lru_cache(maxsize=8)
def _tables(model: Model) -> symbols.Tables:
    starts = aligned_zeros((model.tensors["starts"].size + 1,), np.uint16)
    starts[:-1] = model.tensors["starts"].ravel()
    others = (model.tensors[name] for name in symbols.Tables._fields[2:])
    return symbols.Tables(model.params["shapes"], starts, *others)


def _run(
    plan: Plan,
    step: float,
    top: np.ndarray,
    coder: Coder,
    ways: int,
    gaps: np.ndarray,
    all_targets: list[np.ndarray],
    observer: Observer | None,
) -> tuple[np.ndarray, int]:
    """The samples, and the count of woken latents."""
    model, step32 = plan.model, np.float32(step)
    relatives = relatives_of(model, plan.channels, plan.shape[0] // plan.channels, tuple(plan.depth_axes))
    low = top.astype(np.float32) * (_TOP_STEP * step32)
    with borrow_session(part(model, "predictor"), symbols.CAPACITY) as session:
        walker = walk.Walker(
            coder,
            np.zeros(ways, np.int64),
            _tables(model),
            contexts.new_taps(model),
            symbols.new_batch(),
            trellis.new_search(model),
            session.handles,
            session.inputs[0].view(np.int32),
            session.outputs[0],
            np.zeros(LANES, np.float32),
            np.zeros(LANES, np.int32),
            relatives,
            np.zeros(len(relatives), np.bool_),
            gaps,
            np.array([0, 0, gaps[0] if coder.decoding else 0], np.int64),
            step32,
            step32 * model.tensors["quiet"][0],
            step32 * np.float32(_LOUD),
        )
        for stage, targets in zip(plan.stages[::-1], all_targets[::-1], strict=True):
            latents = stage.guided_latents(low)
            log = np.full((len(latents), 3), -1, np.int32) if observer else _NO_LOG
            walk.walk(
                walker, bands_of(stage), stage.y.size * stage.x.size, stage.x.size, latents, targets, log
            )
            if observer:
                observer(stage, relatives, targets, latents.copy(), log)  # synthesis overwrites a guide
            low = stage.synthesise(latents, low)
    return plan.join_planes(low), int(walker.registers[walk.WAKINGS])


@kernel
def _code_numbers(coder: Coder, numbers: np.ndarray) -> None:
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
