"""`estimate`: size, time and the cost of a read at each level, from a sample.

Coding is slow and chunks differ, so it works in two steps. A cheap measure of how hard a chunk is to code is
taken of many chunks. A few that span that measure's range are really coded, and the rest are interpolated.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextpix.convert import batch, grid, lossy, reading
from nextpix.convert.batch import Location
from nextpix.convert.distortion import Distortion, peak
from nextpix.convert.grid import Index
from nextpix.convert.mapping import translate
from nextpix.convert.options import Options
from nextpix.convert.plan import Plan, make_plans
from nextpix.convert.sources import open_source, places
from nextpix.convert.sources.model import Array, Note, show
from nextpix.errors import NextpixError, SettingsError
from nextpix.machine.threads import limit_threads
from nextpix.settings import LEVELS
from nextpix.stores.chunk_shape import choose_chunks, image_axes

# What the whole estimate may spend.
_BYTES_TO_SURVEY = 256 << 20
_SAMPLES_TO_CODE = 24 << 20
_SAMPLES_AT_EACH_LEVEL = 3 << 19
_MOST_FILES = 24
_MOST_ARRAYS = 48
_GOLDEN = (math.sqrt(5) - 1) / 2  # steps of this spread evenly, and miss any period in the data


@dataclass
class LevelEstimate:
    bytes: int = 0
    seconds: float = 0.0  # to convert, checking included, on `jobs` cores
    read_seconds: float = 0.0  # to decode one chunk on one core; in a total, that of the largest array


@dataclass
class ArrayEstimate:
    source: str
    path: str
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...]
    bytes_now: int
    sampled: bool  # or else taken to behave like the arrays that were
    levels: dict[str, LevelEstimate] = field(default_factory=dict)


@dataclass
class Estimate:
    bytes_now: int
    levels: dict[str, LevelEstimate]
    jobs: int
    files: int
    files_sampled: int
    arrays: list[ArrayEstimate]  # those that would be compressed, in the files that were sampled
    notes: list[Note]


def estimate(sources: Location | Sequence[Location], **options: Any) -> Estimate:
    """What `convert` would make of the sources at each level. It takes `convert`'s options."""
    checked = Options.of(**options)
    items = [item for source in batch.locations(sources) for item in _items(source)]
    notes = [Note(item.source, item.error) for item in items if item.error]
    readable = [item for item in items if not item.error and (item.format != "file" or not item.alone)]
    if not readable:
        raise SettingsError("found nothing to convert")
    sizes = {item: places.survey(item.source)[0] for item in items if not item.error}
    total = {
        level: LevelEstimate(sum(sizes.values()) - sum(sizes[item] for item in readable)) for level in LEVELS
    }
    weights = _sample([sizes[item] for item in readable], _MOST_FILES)
    arrays: list[ArrayEstimate] = []
    variables = []
    for number, weight in weights.items():
        item = readable[number]
        share = (sizes[item] + 1) / sum(sizes[readable[k]] + 1 for k in weights)
        try:
            with open_source(item.source, item.alone) as source, limit_threads(1):
                variables += lossy.variables(source, checked) if checked.is_lossy else []
                found = _estimate_source(source, checked, share)
        except (NextpixError, OSError) as error:
            if not item.alone:
                raise
            notes.append(Note(item.source, str(error)))
            found = []
        arrays += found
        rest = max(sizes[item] - sum(array.bytes_now for array in found), 0)
        for level, sums in total.items():
            sums.bytes += round(weight * (rest + sum(array.levels[level].bytes for array in found)))
            sums.seconds += weight * sum(array.levels[level].seconds for array in found)
    if len(weights) == len(readable):
        lossy.check_matches(variables, checked)
    for level, sums in total.items():
        sums.read_seconds = (
            max(arrays, key=lambda array: array.bytes_now).levels[level].read_seconds if arrays else 0
        )
    return Estimate(
        sum(sizes.values()), total, checked.resources.jobs, len(readable), len(weights), arrays, notes
    )


def _items(source: str) -> list[batch.Item]:
    """A folder that holds only pictures would become one store. In any other, pictures are side files."""
    items = list(batch.sources_under(source))
    if {item.format for item in items} - {"file"} == {"picture"} and items[0].alone:
        return [dataclasses.replace(items[0], source=source, format="folder", alone=False, error=None)]
    return [
        dataclasses.replace(item, format="file") if item.format == "picture" and item.alone else item
        for item in items
    ]


def _sample(sizes: list[int], most: int) -> dict[int, float]:
    """Some of the items, chosen in proportion to size, and how many like it each stands for."""
    weights: dict[int, float] = {}
    rest = sorted(range(len(sizes)), key=sizes.__getitem__)
    remaining = sum(sizes)
    while rest and (len(rest) <= most - len(weights) or sizes[rest[-1]] * (most - len(weights)) > remaining):
        remaining -= sizes[rest[-1]]
        weights[rest.pop()] = 1.0
    if rest and remaining:
        count, ends = most - len(weights), np.cumsum([sizes[k] for k in rest])
        for place in np.searchsorted(ends, (np.arange(count) + 0.5) * remaining / count):
            weights[rest[place]] = weights.get(rest[place], 0) + remaining / count / sizes[rest[place]]
    return dict(sorted(weights.items()))


def _estimate_source(source: Any, options: Options, share: float) -> list[ArrayEstimate]:
    is_store = source.format.startswith(("hdf5", "zarr"))
    format = source.format if is_store and options.to in (None, source.format[:4]) else options.to
    view = translate(source, "zarr3" if format in (None, "zarr") else format)
    plans = list(make_plans(view, options, _sampled_peak)[0].values())
    sizes = [reading.written_bytes(plan.array) for plan in plans]
    chosen = _sample(sizes, max(round(_MOST_ARRAYS * share), 4))
    results = [
        ArrayEstimate(
            source.location,
            show(p.array.path),
            p.array.shape,
            p.array.type_name,
            p.chunks,
            p.array.stored_bytes,
            k in chosen,
        )
        for k, p in enumerate(plans)
    ]
    for k in chosen:
        results[k].levels = _estimate_array(
            plans[k], options, share * sizes[k] / max(sum(sizes[n] for n in chosen), 1)
        )
    # The others shrink as the sampled ones that stand for them do.
    peers = [(chosen[k], k) for k in chosen if chosen[k] > 1] or [(1.0, k) for k in chosen]
    for k in set(range(len(plans))) - chosen.keys():
        for level in LEVELS:
            size, seconds = (
                sum(w * getattr(results[n].levels[level], name) for w, n in peers)
                for name in ("bytes", "seconds")
            )
            by_size = results[k].bytes_now / max(sum(w * results[n].bytes_now for w, n in peers), 1)
            by_work = sizes[k] / max(sum(w * sizes[n] for w, n in peers), 1)
            reads = max((results[n].levels[level].read_seconds for _, n in peers), default=0)
            results[k].levels[level] = LevelEstimate(round(size * by_size), seconds * by_work, reads)
    return results


def _estimate_array(plan: Plan, options: Options, share: float) -> dict[str, LevelEstimate]:
    array, samples = plan.array, reading.written_bytes(plan.array) / plan.array.dtype.itemsize
    # Reading one chunk decompresses each of the source's chunks that it touches.
    touched = math.prod(
        count * length
        for count, length in zip(grid.counts(plan.chunks, array.grain), array.grain, strict=True)
    )
    most = int(share * _BYTES_TO_SURVEY / (touched * array.dtype.itemsize))
    surveyed, hardness, sizes = (
        _spread(array, plan.chunks, min(max(most, 6 if share > 0.1 else 2), 256)),
        [],
        [],
    )
    if not surveyed:
        return {level: LevelEstimate() for level in LEVELS}
    started = time.perf_counter()
    for index in surveyed:
        piece = _piece(array, plan.chunks, index)
        hardness.append(_hardness(piece))
        sizes.append(piece.size)
    reading_seconds = (time.perf_counter() - started) / sum(sizes) * math.prod(plan.chunks) / touched / 2
    count = min(
        max(int(share * _SAMPLES_TO_CODE / math.prod(plan.chunks)), 3 if share > 0.3 else 1),
        len(surveyed),
        32,
    )
    order = np.argsort(hardness, kind="stable")
    picks = order[
        np.linspace(0, len(order) - 1, count).round().astype(int)
        if count > 2
        else ((np.arange(count) + 0.5) * len(order) / count).astype(int)
    ]
    rates, crops = [], []
    for k in picks:
        piece = _piece(array, plan.chunks, surveyed[k])
        rates.append(_code(plan, "default", piece, plan.chunks, timed=False)[0] / piece.size)
        if len(crops) < 6:
            crops.append(_crop(piece, int(share * _SAMPLES_AT_EACH_LEVEL / min(count, 6))))
    if count > 2:
        predicted = np.interp(hardness, np.take(hardness, picks), rates)
        predicted[picks] = rates
    else:
        predicted = np.multiply(hardness, sum(rates) / np.take(hardness, picks).sum())
    size = samples * float(np.average(predicted, weights=sizes))
    measured = {
        level: np.sum([_code(plan, level, crop, crop.shape) for crop in crops], axis=0) for level in LEVELS
    }
    levels, crop_samples = {}, sum(crop.size for crop in crops)
    for level, (coded, encoding, decoding) in measured.items():
        chunks = (
            plan.chunks if options.chunks else choose_chunks(array.shape, options.access or "frames", level)
        )
        workers = options.resources.share(math.prod(chunks) * array.dtype.itemsize)[0]
        seconds = samples * ((encoding + decoding) / crop_samples + reading_seconds) / workers
        level_size = size * coded / measured["default"][0]
        level_size = level_size if level_size < plan.give_up_at else array.stored_bytes
        levels[level] = LevelEstimate(
            round(level_size), float(seconds), float(decoding / crop_samples * math.prod(chunks))
        )
    return levels


def _spread(array: Array, chunks: tuple[int, ...], count: int) -> list[Index]:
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


def _piece(array: Array, chunks: tuple[int, ...], index: Index) -> np.ndarray:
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


_loaded: set[tuple[Any, ...]] = set()


def _code(
    plan: Plan, level: str, piece: np.ndarray, chunks: tuple[int, ...], timed: bool = True
) -> tuple[int, float, float]:
    """Bytes, and seconds of this thread's time to encode and to decode."""
    from nextpix.convert.coding import NextpixCodec
    from nextpix.stores.layout import Layout

    assert plan.settings is not None
    codec = NextpixCodec(dataclasses.replace(plan.settings, level=level))
    layout = Layout(piece.shape, chunks, piece.dtype, plan.array.fill)
    if timed and (kind := (level, piece.dtype, *plan.settings.loss)) not in _loaded:
        _loaded.add(kind)  # loading the kernels and models is not part of the speed
        _code(plan, level, small := _crop(piece, 0), small.shape)
    started = time.thread_time()
    blob = codec.encode(piece, layout)
    encoded = time.thread_time()
    if timed:
        codec.decode(blob, layout)
    return len(blob), encoded - started, time.thread_time() - encoded


def _sampled_peak(array: Array) -> float:
    seen, chunks = Distortion(), choose_chunks(array.shape)
    for index in _spread(array, chunks, 16):
        piece = _piece(array, chunks, index)
        seen.add(piece, piece, lossy.no_data(array))
    return peak(array.dtype, seen)
