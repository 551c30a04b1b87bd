"""Predicting an array's size and speed at each level from a few of its chunks.

Coding is slow and chunks differ, so it works in two steps. A cheap measure of how hard a chunk is to code is
taken of many chunks. A few that span that measure's range are really coded, and the rest are interpolated.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nextpix import grid
from nextpix.convert import lossy
from nextpix.convert.content import blocks
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array
from nextpix.convert.options import Options
from nextpix.convert.write.array_plan import ArrayPlan
from nextpix.encoder.levels import LEVELS
from nextpix.grid import Index, Shape
from nextpix.stores.chunk_shape import choose_chunks, image_axes

if TYPE_CHECKING:
    from nextpix.convert.write.chunk_job import NextpixCoder
    from nextpix.stores.chunk_grid import ChunkGrid

# What the whole estimate may spend.
_BYTES_TO_SURVEY = 256 << 20
_SAMPLES_TO_CODE = 24 << 20
_SAMPLES_AT_EACH_LEVEL = 3 << 19
_MOST_CROPS = 6
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this spread evenly, and miss any period in the data
_SUSPICIOUSLY_SLOW = 1.25

_recent_paces = {level: deque[float](maxlen=16) for level in LEVELS}  # seconds a sample


@dataclass
class LevelEstimate:
    bytes: int = 0
    seconds: float = 0.0  # to convert, checking included: an array on one core, and a total on `jobs`
    read_seconds: float = 0.0  # to decode one chunk on one core; in a total, that of the largest array


def try_levels(plan: ArrayPlan, options: Options, share: float, has_recipe: bool) -> dict[str, LevelEstimate]:
    """`share` is this array's part of what the whole estimate may spend."""
    array, chunk_samples = plan.array, math.prod(plan.chunks)
    samples = blocks.written_bytes(array) / array.dtype.itemsize
    if not samples:
        return {level: LevelEstimate() for level in LEVELS}
    # Reading one chunk decompresses each of the source's chunks that it touches.
    touched = math.prod(np.multiply(grid.counts(plan.chunks, array.grain), array.grain).tolist())
    affordable = int(share * _BYTES_TO_SURVEY / (touched * array.dtype.itemsize))
    cells = _spread(array, plan.chunks, min(max(affordable, 6 if share > 0.1 else 2), 256))
    hardness, sizes, reading_seconds = _survey(array, plan.chunks, cells)
    count = min(max(int(share * _SAMPLES_TO_CODE / chunk_samples), 3 if share > 0.3 else 1), len(cells), 32)
    picks = _spanning(hardness, count)
    rates, crops, at_fast, whole_samples = [], [], [], []
    with_crops = picks[:: -(-count // _MOST_CROPS)]
    for k in picks:
        piece = _piece(array, plan.chunks, cells[k])
        codec, chunk_grid = _coder(plan, "default", piece, plan.chunks)
        rates.append(len(codec.encode(piece, chunk_grid)) / piece.size)
        at_fast.append(
            _timed(plan, "fast", piece)
        )  # whole, since on a crop the cost of a call would dominate
        whole_samples.append(piece.size)
        if k in with_crops:
            crops.append(_crop(piece, int(share * _SAMPLES_AT_EACH_LEVEL / len(with_crops))))

    def for_all(each_picks: Iterable[float]) -> float:
        return samples * float(np.average(_interpolated(hardness, picks, list(each_picks)), weights=sizes))

    # `max` differs from the default by much the same factor on a crop as on a whole chunk.
    paces = {  # bytes and seconds for a sample
        level: np.sum([_timed(plan, level, crop) for crop in crops], 0) / sum(crop.size for crop in crops)
        for level in LEVELS
        if level != "fast"
    }
    stored = {level: for_all(rates) * pace[0] / paces["default"][0] for level, pace in paces.items()}
    stored["fast"] = for_all(np.array(at_fast)[:, 0] / whole_samples)
    paces["fast"] = np.sum(at_fast, 0) / sum(whole_samples)
    levels = {}
    access = options.access or "frames"
    is_ours = plan.chunks == choose_chunks(array.shape, access) and not (
        options.chunks or options.keep_chunks
    )
    for level in LEVELS:
        _, coding, decoding = paces[level]
        chunks = choose_chunks(array.shape, access, level) if is_ours else plan.chunks
        proving = decoding if has_recipe and plan.loss else 0  # a lossless chunk's check is its proof too
        each = coding + proving + reading_seconds * chunk_samples / touched
        levels[level] = LevelEstimate(
            round(stored[level] if stored[level] < plan.give_up_at else array.stored_bytes),
            float(samples * each),
            float(decoding * math.prod(chunks)),
        )
    return levels


def _survey(array: Array, chunks: Shape, cells: list[Index]) -> tuple[np.ndarray, list[int], float]:
    """Each cell's hardness and number of samples, and the seconds that reading a sample took."""
    hardness, sizes, seconds = [], [], 0.0
    for index in cells:
        started = time.process_time()
        piece = _piece(array, chunks, index)
        seconds += time.process_time() - started
        hardness.append(_hardness(piece))
        sizes.append(piece.size)
    return np.array(hardness), sizes, seconds / sum(sizes)


def _spanning(hardness: np.ndarray, count: int) -> np.ndarray:
    """Which cells to code, easiest first: both ends, and then always the one furthest from those so far."""
    order = np.argsort(hardness, kind="stable")
    if count < 3:
        return order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
    # By rank as well as by value, so that neither a crowd nor a few outliers go without.
    places = np.linspace(0, 1, len(order)) + hardness[order] / hardness.max()
    chosen = [0, len(order) - 1]
    while len(chosen) < count:
        chosen.append(int(np.abs(places[:, None] - places[chosen]).min(1).argmax()))
    return order[sorted(chosen)]


def _interpolated(hardness: np.ndarray, picks: np.ndarray, rates: list[float]) -> np.ndarray:
    if len(picks) < 3:
        return hardness * sum(rates) / hardness[picks].sum()
    predicted = np.interp(hardness, hardness[picks], rates)
    predicted[picks] = rates
    return predicted


def _spread(array: Array, chunks: Shape, count: int) -> list[Index]:
    """One chunk from each of `count` equal runs."""
    written = array.written(chunks)
    cells = None if written is None else sorted(written)
    total = grid.count(array.shape, chunks) if cells is None else len(cells)
    numbers = (
        range(total)
        if total <= count
        else [int((k + (0.5 + k * _GOLDEN) % 1) * total / count) for k in range(count)]
    )
    counts = grid.counts(array.shape, chunks)
    return [tuple(map(int, np.unravel_index(n, counts))) if cells is None else cells[n] for n in numbers]


def _piece(array: Array, chunks: Shape, index: Index) -> np.ndarray:
    return array.read(grid.region_of(index, chunks, array.shape))


def _hardness(piece: np.ndarray) -> float:
    """Roughly the bits that a sample's difference from its neighbour takes, in every few rows."""
    rows = (
        piece.reshape(-1, piece.shape[-1]) if piece.ndim > 1 and piece.shape[-1] > 4 else piece.reshape(1, -1)
    )
    rows = np.ascontiguousarray(rows[:: 3 if len(rows) > 64 else 1].real)
    integers = rows.astype(rows.dtype.newbyteorder("="), copy=False).view(f"i{rows.dtype.itemsize}")
    steps = np.abs(np.diff(integers).astype(np.float32))
    return float(np.log2(1 + 2 * steps).mean()) + 0.01 if steps.size else 0.01


def _crop(piece: np.ndarray, samples: int) -> np.ndarray:
    """A middle part, which keeps a few planes and any colours."""
    shape, image = list(piece.shape), image_axes(piece.shape)
    while math.prod(shape) > max(samples, 1 << 15):
        weighted = [
            length * (1 if axis in image else 64) if length > 4 else 0 for axis, length in enumerate(shape)
        ]
        axis = weighted.index(max(weighted)) if any(weighted) else shape.index(max(shape))
        shape[axis] = -(-shape[axis] // 2)
    return piece[
        tuple(slice((n - side) // 2, (n + side) // 2) for n, side in zip(piece.shape, shape, strict=True))
    ].copy()


def _timed(plan: ArrayPlan, level: str, crop: np.ndarray) -> tuple[int, float, float]:
    """Bytes, and seconds of this thread's time to code with its checks, and to decode alone.

    Any crop may be the first to need a kernel or a model. Loading those is not part of the speed, so a crop
    that was slower than usual is timed again.
    """
    from nextpix.convert.write.chunk_job import ChunkJob

    codec, chunk_grid = _coder(plan, level, crop, crop.shape)
    clocked = _Clocked(codec)
    job = ChunkJob(plan.array.path, chunk_grid, clocked)

    def round_trip() -> tuple[int, float, float]:
        started = time.thread_time()
        (unit,) = job.code([(0,) * crop.ndim], grid.whole(crop.shape), crop)
        return unit.stored_bytes, time.thread_time() - started, clocked.decoding

    result, paces = round_trip(), _recent_paces[level]
    if not paces or result[1] / crop.size > _SUSPICIOUSLY_SLOW * statistics.median_low(paces):
        result = round_trip()
    paces.append(result[1] / crop.size)
    return result


class _Clocked:
    """A coder that notes the seconds of its last decoding."""

    def __init__(self, codec: NextpixCoder) -> None:
        self._codec, self.settings, self.decoding = codec, codec.settings, 0.0

    def encode(self, piece: np.ndarray, chunk_grid: ChunkGrid) -> bytes:
        return self._codec.encode(piece, chunk_grid)

    def decode(self, blob: bytes, chunk_grid: ChunkGrid) -> np.ndarray:
        started = time.thread_time()
        values = self._codec.decode(blob, chunk_grid)
        self.decoding = time.thread_time() - started
        return values


def _coder(plan: ArrayPlan, level: str, piece: np.ndarray, chunks: Shape) -> tuple[NextpixCoder, ChunkGrid]:
    from nextpix.convert.write.chunk_job import NextpixCoder
    from nextpix.stores.chunk_grid import ChunkGrid

    assert plan.settings is not None
    codec = NextpixCoder(dataclasses.replace(plan.settings, level=level))
    return codec, ChunkGrid(piece.shape, chunks, piece.dtype, plan.array.fill)


def sampled_peak(array: Array) -> float:
    seen, chunks = Distortion(), choose_chunks(array.shape)
    for index in _spread(array, chunks, 16):
        piece = _piece(array, chunks, index)
        seen.add(piece, piece, lossy.no_data(array))
    return peak(array.dtype, seen)
