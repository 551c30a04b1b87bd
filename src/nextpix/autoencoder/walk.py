"""The walk over one stage's latents, shared by encoder and decoder.

A band is coded in four passes, and each plane follows one band behind the plane before it, so that batches
are wide. A latent whose taps are all small is quiet: it is zero and skips the network, unless the encoder
wakes it. The counts of quiet latents between woken ones are stored apart.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from nextpix.autoencoder import contexts, symbols, trellis
from nextpix.autoencoder.contexts import Taps
from nextpix.autoencoder.stage import Bands
from nextpix.autoencoder.symbols import CAPACITY, WOKEN, Batch, Tables
from nextpix.autoencoder.trellis import Search
from nextpix.entropy.coder import Coder
from nextpix.machine.jit import inline, kernel
from nextpix.machine.simd import LANES, get, load, magnitude, mask_bits, put, store
from nextpix.models.call import run_network
from nextpix.models.roles.autoencoder import PASSES

# Places in `Walker.registers`. SLEEPERS counts quiet latents: since the last woken one, or until the next.
TRELLIS_STATE, WAKINGS, SLEEPERS = range(3)
NEVER = 1 << 40


class Walker(NamedTuple):
    """What lasts through all the stages of a segment."""

    coder: Coder
    tables: Tables
    taps: Taps
    batch: Batch
    search: Search
    handles: np.ndarray
    inputs: np.ndarray  # the network's, as int32
    sums: np.ndarray  # the network's outputs
    lanes: np.ndarray  # float32 (LANES)
    lane_bits: np.ndarray  # int32 (LANES)
    relatives: np.ndarray
    gaps: np.ndarray  # int64: the quiet latents before each woken one. The decoder's end with NEVER.
    registers: np.ndarray
    step: np.float32
    quiet: np.float32  # a sum of magnitudes below it makes a latent quiet
    loud: np.float32  # the encoder wakes a quiet latent above it


@intrinsic
def _count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.ctpop(args[0])


@inline
def _wake(walker: Walker, quiet: int, targets: np.ndarray, place: int) -> int:
    """Of the lanes in the mask `quiet`, those that are woken."""
    registers, decoding, woken = walker.registers, walker.coder.decoding, 0
    sleepers, wakings = get(registers, SLEEPERS), get(registers, WAKINGS)
    loud = 0 if decoding else mask_bits(magnitude(load(targets, place)) > walker.loud) & quiet
    while loud or (decoding and sleepers < _count_bits(quiet)):
        lane = quiet & -quiet
        quiet ^= lane
        if (sleepers == 0) if decoding else (loud & lane != 0):
            if not decoding:
                put(walker.gaps, wakings, sleepers)
            woken, loud, wakings = woken | lane, loud & ~lane, wakings + 1
            sleepers = get(walker.gaps, wakings) if decoding else 0
        else:
            sleepers += -1 if decoding else 1
    put(registers, SLEEPERS, sleepers + (-1 if decoding else 1) * _count_bits(quiet))
    put(registers, WAKINGS, wakings)
    return woken


@inline
def _add_rows(
    walker: Walker, latents: np.ndarray, targets: np.ndarray, place: int, inside: int, codes: int, count: int
) -> int:
    """Add to the batch those of sixteen latents that are to be coded. Returns its new length."""
    taps, batch = walker.taps, walker.batch
    total, mean = contexts.weigh(taps, latents, place)
    awake = mask_bits(total >= walker.quiet) & inside
    coded = awake | _wake(walker, inside & ~awake, targets, place)
    if coded:
        store(walker.lane_bits, 0, contexts.prepare_inputs(taps, total, walker.step, codes))
        store(walker.lanes, 0, mean)
    words = len(taps.words)
    while coded:
        lane = trailing_zeros(coded)
        coded &= coded - 1
        for word in range(words):
            put(walker.inputs, count * words + word, get(taps.words, word * LANES + lane))
        put(batch.places, count, place + lane)
        put(batch.scale_bits, count, get(walker.lane_bits, lane) if awake >> lane & 1 else WOKEN)
        put(batch.means, count, get(walker.lanes, lane))
        count += 1
    return count


@kernel
def _code_batch(
    walker: Walker, count: int, latents: np.ndarray, targets: np.ndarray, log: np.ndarray
) -> None:
    tables, batch, state = walker.tables, walker.batch, get(walker.registers, TRELLIS_STATE)
    run_network(walker.handles, count)
    symbols.pick_tables(tables, batch, walker.sums, count)
    if not walker.coder.decoding:
        trellis.choose_indices(walker.search, tables, batch, count, state, walker.step, targets)
    put(walker.registers, TRELLIS_STATE, symbols.code_indices(walker.coder, tables, batch, count, state))
    symbols.store_values(tables, batch, count, walker.step, latents)
    for row in range(count if len(log) else 0):
        place = get(batch.places, row)
        log[place, 0], log[place, 1], log[place, 2] = batch.tables[row], batch.shifts[row], batch.indices[row]


@kernel
def walk(
    walker: Walker,
    bands: Bands,
    area: int,
    pitch: int,
    latents: np.ndarray,
    targets: np.ndarray,
    log: np.ndarray,
) -> None:
    """Fill `latents`. Only the encoder has `targets`, and only training has a `log` of what was coded."""
    planes, band_count = len(walker.relatives), len(bands.corners)
    for time in range(planes + band_count - 1):
        for number in range(len(PASSES)):
            rows, columns, count = bands.extents[number, 0], bands.extents[number, 1], 0
            for plane in range(max(time - band_count + 1, 0), min(time + 1, planes) if rows * columns else 0):
                band = time - plane
                codes = contexts.select_taps(walker.taps, bands, walker.relatives, area, plane, band, number)
                for y in range(rows):
                    for x in range(0, columns, LANES):
                        place = plane * area + bands.corners[band, number] + y * pitch + x
                        inside = (1 << min(columns - x, LANES)) - 1
                        count = _add_rows(walker, latents, targets, place, inside, codes, count)
                        if count > CAPACITY - LANES:
                            _code_batch(walker, count, latents, targets, log)
                            count = 0
            if count:
                _code_batch(walker, count, latents, targets, log)
