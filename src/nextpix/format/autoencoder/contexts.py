"""What the known latents say about the next sixteen: a scale, a mean, and the network's inputs."""

from typing import NamedTuple

import numpy as np

from nextpix.format.autoencoder.stage import ABSENT, Bands
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import AXES, BAND_BEFORE, BAND_CODES, OWN, PASSES
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.jit import inline, int64
from nextpix.runtime.simd import LANES, Vec, floats, get, ints, load, log_bits, magnitude, minimum, put, store

SCALE_FLOOR = 1 / 32  # steps
SHARE_FLOOR = 1 / 128
_KINDS = 3  # the column of `relatives` where a plane's rows of the tables begin


class Taps(NamedTuple):
    """The model's taps, and room for those of one pass over one band."""

    table: np.ndarray
    groups: np.ndarray
    all_scales: np.ndarray
    all_means: np.ndarray
    all_codes: np.ndarray
    offsets: np.ndarray  # int64 (taps)
    scales: np.ndarray  # float32 (taps)
    means: np.ndarray  # float32 (taps)
    ends: np.ndarray  # int64 (groups): where each group's taps end
    sums: np.ndarray  # float32 (taps + 1, LANES): the running sum of magnitudes
    words: np.ndarray  # int32 (inputs / 4, LANES): the network's inputs, four bytes a word


def new_taps(model: Model) -> Taps:
    tensors = model.tensors
    taps, groups = len(tensors["groups"]), int(tensors["groups"][-1]) + 1
    return Taps(
        tensors["taps"],
        tensors["groups"],
        tensors["tap_scales"],
        tensors["tap_means"],
        tensors["band_codes"],
        np.zeros(taps, np.int64),
        np.zeros(taps, np.float32),
        np.zeros(taps, np.float32),
        np.zeros(groups, np.int64),
        aligned_zeros((taps + 1, LANES), np.float32),
        np.zeros((groups // 4 + 1, LANES), np.int32),
    )


@inline
def select_taps(
    taps: Taps, bands: Bands, relatives: np.ndarray, area: int, plane: int, band: int, number: int
) -> int:
    """Keep the taps that have something to read in pass `number`. Returns the band's codes, in a word."""
    count, per_axis = len(taps.groups), taps.all_scales.shape[1]
    # The tables' rows for the four axes.
    a = relatives[plane, _KINDS] * len(PASSES) + number
    b = (per_axis + relatives[plane, _KINDS + 1]) * len(PASSES) + number
    c = (2 * per_axis + bands.kinds[band, 0]) * len(PASSES) + number
    d = ((AXES - 1) * per_axis + bands.kinds[band, 1]) * len(PASSES) + number
    kept = group = 0
    for tap in range(count):
        while group < get(taps.groups, tap):
            put(taps.ends, group, kept)
            group += 1
        source = get(taps.table, (number * count + tap) * 5)
        other = get(relatives, plane * 5 + (source if source <= BAND_BEFORE else OWN))
        offset = get(bands.offsets, (band * len(PASSES) + number) * count + tap)
        if other >= 0 and offset != ABSENT:
            i, j, k, m = a * count + tap, b * count + tap, c * count + tap, d * count + tap
            scales, means = taps.all_scales, taps.all_means
            put(taps.offsets, kept, offset + (other - plane) * area)
            put(taps.scales, kept, get(scales, i) * get(scales, j) * get(scales, k) * get(scales, m))
            put(taps.means, kept, get(means, i) + get(means, j) + get(means, k) + get(means, m))
            kept += 1
    put(taps.ends, group, kept)
    word = 0
    for row in (a, b, c, d):
        for code in range(BAND_CODES):
            word += int64(get(taps.all_codes, row * BAND_CODES + code)) << 8 * (code + 1)
    return word


@inline
def weigh(taps: Taps, latents: np.ndarray, place: int) -> tuple[Vec, Vec]:
    """The weighted sums of the taps' magnitudes and of their values."""
    total, mean = floats(0), floats(0)
    for tap in range(get(taps.ends, len(taps.ends) - 1)):
        values = load(latents, place + get(taps.offsets, tap))
        total += magnitude(values) * get(taps.scales, tap)
        mean += values * get(taps.means, tap)
        store(taps.sums, (tap + 1) * LANES, total)
    return total, mean


@inline
def prepare_inputs(taps: Taps, total: Vec, step: float, codes: int) -> Vec:
    """Each group's share of the scale, the scale and the codes, as bytes. Returns the scale's bits."""
    floored = total + step * SCALE_FLOOR
    inverse = floats(1) / floored
    last, before = len(taps.words) - 1, floats(0)
    for word in range(last):
        packed = ints(0)
        for byte in range(4):
            after = load(taps.sums, get(taps.ends, 4 * word + byte) * LANES)
            share, before = (after - before) * inverse + SHARE_FLOOR, after
            packed |= ((log_bits(share) >> 18) + 7 * 32) << 8 * byte
        store(taps.words, word * LANES, packed)
    scale_bits = log_bits(floored / step)
    store(taps.words, last * LANES, minimum((scale_bits >> 19) + 5 * 16, 255) | codes)
    return scale_bits
