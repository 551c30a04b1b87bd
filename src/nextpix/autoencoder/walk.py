"""The walk over one stage's latents, shared by encoder and decoder.

A band is coded in four passes, and each plane follows one band behind the plane before it, so that batches
are wide. A latent whose taps are all small is quiet: it is zero and skips the network, unless the encoder
wakes it. The counts of quiet latents between woken ones are stored apart.
"""

from typing import NamedTuple

import numpy as np

from nextpix.autoencoder import contexts, symbols, trellis
from nextpix.autoencoder.contexts import Taps
from nextpix.autoencoder.intrinsics import count_bits
from nextpix.autoencoder.stage import Bands
from nextpix.autoencoder.symbols import CAPACITY, WOKEN, Batch, Tables
from nextpix.autoencoder.trellis import Search
from nextpix.entropy.coder import Coder, code_raw
from nextpix.machine.jit import inline, kernel
from nextpix.machine.numba_private import trailing_zeros
from nextpix.machine.simd import (
    LANES,
    floats,
    get,
    lane_numbers,
    load,
    magnitude,
    mask_bits,
    maximum,
    put,
    store,
    total,
    where,
)
from nextpix.models.call import run_network
from nextpix.models.roles.autoencoder import PASSES

# Places in `Walker.registers`. SLEEPERS counts quiet latents: since the last woken one, or until the next.
TURN, WAKINGS, SLEEPERS = range(3)
NEVER = 1 << 40
_LEAST_FLAGGED = 256  # latents in a band's first pass, from which the band has a flag that says it is empty
_FAINT = 1.6  # steps


class Walker(NamedTuple):
    """What lasts through all the stages of a segment."""

    coder: Coder
    states: np.ndarray  # int64: of the trellis, for each of the coder's ways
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
    is_empty: np.ndarray  # for each plane, the flag of the band that it is in
    gaps: np.ndarray  # int64: the quiet latents before each woken one. The decoder's end with NEVER.
    registers: np.ndarray
    step: np.float32
    quiet: np.float32  # a sum of magnitudes below it makes a latent quiet
    loud: np.float32  # the encoder wakes a quiet latent above it


@inline
def _wake(walker: Walker, quiet: int, targets: np.ndarray, place: int) -> int:
    """Of the lanes in the mask `quiet`, those that are woken."""
    registers, decoding, woken = walker.registers, walker.coder.decoding, 0
    sleepers, wakings = get(registers, SLEEPERS), get(registers, WAKINGS)
    loud = 0 if decoding else mask_bits(magnitude(load(targets, place)) > walker.loud) & quiet
    while loud or (decoding and sleepers < count_bits(quiet)):
        lane = quiet & -quiet
        quiet ^= lane
        if (sleepers == 0) if decoding else (loud & lane != 0):
            if not decoding:
                put(walker.gaps, wakings, sleepers)
            woken, loud, wakings = woken | lane, loud & ~lane, wakings + 1
            sleepers = get(walker.gaps, wakings) if decoding else 0
        else:
            sleepers += -1 if decoding else 1
    put(registers, SLEEPERS, sleepers + (-1 if decoding else 1) * count_bits(quiet))
    put(registers, WAKINGS, wakings)
    return woken


@inline
def _add_rows(
    walker: Walker, latents: np.ndarray, targets: np.ndarray, place: int, inside: int, codes: int, count: int
) -> int:
    """Add to the batch those of sixteen latents that are to be coded. Returns its new length."""
    taps, batch = walker.taps, walker.batch
    scale, mean = contexts.weigh(taps, latents, place)
    awake = mask_bits(scale >= walker.quiet) & inside
    coded = awake | _wake(walker, inside & ~awake, targets, place)
    if coded:
        store(walker.lane_bits, 0, contexts.prepare_inputs(taps, scale, walker.step, codes))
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


@inline
def _is_faint(walker: Walker, bands: Bands, targets: np.ndarray, corner: int, pitch: int) -> bool:
    """Whether coding a band would hardly lower the error."""
    rows, columns = (
        2 * bands.extents[0, 0] + 1,
        2 * bands.extents[0, 1] + 1,
    )  # both halves, and the zeros between
    gain, enough = floats(0), (1 + rows * columns / 2048) * walker.step**2
    for y in range(rows):
        for x in range(0, columns, LANES):
            values = load(targets, corner + y * pitch + x)
            excess = maximum(values * values - (_FAINT * walker.step) ** 2, 0)
            gain += where(lane_numbers() < columns - x, excess, 0)
        if total(gain) > enough:
            return False
    return True


@kernel
def _code_batch(
    walker: Walker, count: int, latents: np.ndarray, targets: np.ndarray, log: np.ndarray
) -> None:
    tables, batch, states, turn = walker.tables, walker.batch, walker.states, get(walker.registers, TURN)
    run_network(walker.handles, count)
    symbols.pick_tables(tables, batch, walker.sums, count)
    for first in range(0 if walker.coder.decoding else min(len(states), count)):
        state = get(states, (turn + first) & (len(states) - 1))
        trellis.choose_indices(
            walker.search, tables, batch, (first, count, len(states)), state, walker.step, targets
        )
    symbols.code_indices(walker.coder, tables, batch, count, states, turn)
    put(walker.registers, TURN, turn + count)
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
    has_flags = bands.extents[0, 0] * bands.extents[0, 1] >= _LEAST_FLAGGED
    for time in range(planes + band_count - 1):
        first, end = max(time - band_count + 1, 0), min(time + 1, planes)
        for plane in range(first, end):
            corner = plane * area + bands.corners[time - plane, 0]
            is_faint = (
                has_flags and not walker.coder.decoding and _is_faint(walker, bands, targets, corner, pitch)
            )
            walker.is_empty[plane] = code_raw(walker.coder, np.int64(has_flags), is_faint)
        for number in range(len(PASSES)):
            rows, columns, count = bands.extents[number, 0], bands.extents[number, 1], 0
            for plane in range(first, end):
                if walker.is_empty[plane] or not rows * columns:
                    continue
                band = time - plane
                corner = plane * area + bands.corners[band, number]
                codes = contexts.select_taps(walker.taps, bands, walker.relatives, area, plane, band, number)
                for y in range(rows):
                    for x in range(0, columns, LANES):
                        place = corner + y * pitch + x
                        inside = (1 << min(columns - x, LANES)) - 1
                        count = _add_rows(walker, latents, targets, place, inside, codes, count)
                        if count > CAPACITY - LANES:
                            _code_batch(walker, count, latents, targets, log)
                            count = 0
            if count:
                _code_batch(walker, count, latents, targets, log)
