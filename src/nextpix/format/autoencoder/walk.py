"""The walk over one stage's latents, shared by encoder and decoder.

A band is coded in four passes, and each plane follows one band behind the plane before it, so that batches
are wide. A latent whose taps are all small is quiet: it is zero and skips the network, unless the encoder
wakes it. The counts of quiet latents between woken ones are stored apart.
"""

from typing import Any, NamedTuple

import numpy as np

from nextpix.format.autoencoder import contexts, symbols
from nextpix.format.autoencoder.contexts import Taps
from nextpix.format.autoencoder.stage import Bands
from nextpix.format.autoencoder.symbols import CAPACITY, WOKEN, Batch, Tables
from nextpix.format.entropy.coder import Coder, code_raw
from nextpix.format.models.roles.autoencoder import PASSES
from nextpix.runtime.intrinsics import count_bits, trailing_zeros
from nextpix.runtime.jit import driven, inline, kernel
from nextpix.runtime.network_call import run_network
from nextpix.runtime.simd import LANES, get, mask_bits, put, store

# Places in `Walker.registers`. SLEEPERS counts quiet latents: since the last woken one, or until the next.
TURN, WAKINGS, SLEEPERS = 0, 1, 2
NEVER = 1 << 40
_LEAST_FLAGGED = 256  # latents in a band's first pass, from which the band has a flag that says it is empty


class Walker(NamedTuple):
    """What lasts through all the stages of a segment."""

    coder: Coder
    states: np.ndarray  # int64: of the trellis, for each of the coder's ways
    tables: Tables
    taps: Taps
    batch: Batch
    handles: np.ndarray
    inputs: np.ndarray  # the network's, as int32
    sums: np.ndarray  # the network's outputs
    lanes: np.ndarray  # float32 (LANES)
    lane_bits: np.ndarray  # int32 (LANES)
    relatives: np.ndarray
    is_empty: np.ndarray  # for each plane, the flag of the band that it is in
    quiet_runs: np.ndarray  # int64: the quiet latents before each woken one. The decoder's end with NEVER.
    registers: np.ndarray
    step: np.float32
    quiet: np.float32  # a sum of magnitudes below it makes a latent quiet


@driven
def leaves_empty(chooser: Any, walker: Walker, bands: Bands, corner: int, pitch: int) -> bool:
    """Whether the encoder leaves a band empty. The decoder has no `chooser`, here and in the next two."""
    return False


@driven
def loud_lanes(chooser: Any, walker: Walker, place: int) -> int:
    """The mask of the sixteen latents from `place` that the encoder would wake."""
    return 0


@driven
def choose_indices(chooser: Any, walker: Walker, count: int) -> None:
    """The encoder fills in the batch's indices."""


@inline
def _wake(walker: Walker, quiet: int, chooser: Any, place: int) -> int:
    """Of the lanes in the mask `quiet`, those that are woken."""
    registers, decoding, woken = walker.registers, walker.coder.decoding, 0
    sleepers, wakings = get(registers, SLEEPERS), get(registers, WAKINGS)
    loud = loud_lanes(chooser, walker, place) & quiet
    while loud or (decoding and sleepers < count_bits(quiet)):
        lane = quiet & -quiet
        quiet ^= lane
        if (sleepers == 0) if decoding else (loud & lane != 0):
            if not decoding:
                put(walker.quiet_runs, wakings, sleepers)
            woken, loud, wakings = woken | lane, loud & ~lane, wakings + 1
            sleepers = get(walker.quiet_runs, wakings) if decoding else 0
        else:
            sleepers += -1 if decoding else 1
    put(registers, SLEEPERS, sleepers + (-1 if decoding else 1) * count_bits(quiet))
    put(registers, WAKINGS, wakings)
    return woken


@inline
def _add_rows(
    walker: Walker, latents: np.ndarray, chooser: Any, place: int, inside: int, codes: int, count: int
) -> int:
    """Add to the batch those of sixteen latents that are to be coded. Returns its new length."""
    taps, batch = walker.taps, walker.batch
    scale, mean = contexts.weigh(taps, latents, place)
    awake = mask_bits(scale >= walker.quiet) & inside
    coded = awake | _wake(walker, inside & ~awake, chooser, place)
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


@kernel
def _code_batch(walker: Walker, count: int, latents: np.ndarray, chooser: Any) -> None:
    tables, batch, states, turn = walker.tables, walker.batch, walker.states, get(walker.registers, TURN)
    run_network(walker.handles, count)
    symbols.pick_tables(tables, batch, walker.sums, count)
    choose_indices(chooser, walker, count)
    symbols.code_indices(walker.coder, tables, batch, count, states, turn)
    put(walker.registers, TURN, turn + count)
    symbols.store_values(tables, batch, count, walker.step, latents)


@kernel
def walk(walker: Walker, chooser: Any, bands: Bands, area: int, pitch: int, latents: np.ndarray) -> None:
    """Fill `latents`."""
    planes, band_count = len(walker.relatives), len(bands.corners)
    has_flags = bands.extents[0, 0] * bands.extents[0, 1] >= _LEAST_FLAGGED
    for time in range(planes + band_count - 1):
        first, end = max(time - band_count + 1, 0), min(time + 1, planes)
        for plane in range(first, end):
            corner = plane * area + bands.corners[time - plane, 0]
            is_empty = has_flags and leaves_empty(chooser, walker, bands, corner, pitch)
            walker.is_empty[plane] = code_raw(walker.coder, np.int64(has_flags), is_empty)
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
                        count = _add_rows(walker, latents, chooser, place, inside, codes, count)
                        if count > CAPACITY - LANES:
                            _code_batch(walker, count, latents, chooser)
                            count = 0
            if count:
                _code_batch(walker, count, latents, chooser)
