"""`estimate`: size, time and the cost of a read at each level, from a sample of files, arrays and chunks."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.convert import formats, layouts, places
from nextpix.convert.batch import deciding, refusals
from nextpix.convert.batch.isolation import Workers, is_small
from nextpix.convert.batch.joining import Joining, with_its_set
from nextpix.convert.batch.tree import Item, ItemKind, Location, Tree, is_tree, locations
from nextpix.convert.content import blocks, record
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Note, reading, show
from nextpix.convert.content.origin import Origin
from nextpix.convert.content.record import Record
from nextpix.convert.content.view import View
from nextpix.convert.estimate.other_bytes import packed_share, recipe_of_a_series
from nextpix.convert.estimate.rehearsal import rehearse, seconds_for_a_byte, seconds_to_copy
from nextpix.convert.estimate.trial import LevelEstimate, sampled_peak, try_levels
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import FileSource, Format, StoreFormat
from nextpix.convert.formats.hdf5 import HDF5
from nextpix.convert.formats.plain.raw import with_layout
from nextpix.convert.objects import listing
from nextpix.convert.options import Options, Resources
from nextpix.convert.progress import Watch
from nextpix.convert.write.account import refuse_early
from nextpix.convert.write.array_plan import ArrayPlan, make_plans
from nextpix.convert.write.task import Task
from nextpix.convert.write.workspace import Workspace
from nextpix.encoder.levels import LEVELS
from nextpix.errors import NextpixError, SettingsError
from nextpix.runtime.threads import limit_threads

_MOST_FILES = 24
_MOST_ARRAYS = 48
_MOST_TO_BUILD = 1 << 24  # bytes
_BYTES_TO_REHEARSE, _SMALL_ENOUGH_TO_REHEARSE = 1 << 25, 1 << 22
_SEGMENT_SAMPLES = 1 << 21
_ENTRY_BYTES = 320  # in an archive's list, besides the names
_INDEX_BYTES = 16  # in HDF5, for each chunk
_NODE_BYTES = 800  # besides its attributes, in a store with a recipe
_DIGEST_BYTES = 30  # for each object, besides its path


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
    with listing.pinned(locations(sources)):
        return _estimate(sources, **options)


@dataclass
class _Cost:
    """Of one file or series."""

    arrays: list[ArrayEstimate]
    other_bytes: int
    serial_seconds: float  # which more threads do not shorten


def _estimate(sources: Location | Sequence[Location], **options: Any) -> Estimate:
    checked, started = replace(Options.of(**options), roots=tuple(locations(sources))), time.process_time()
    items = _items(locations(sources), checked)
    searching = time.process_time() - started
    notes = [Note(item.source, text) for item in items if (text := item.error or item.doubt)]
    sizes = {item: places.size_of(item.source) for item in items if not item.error}
    readable = [item for item in sizes if not item.name or not deciding.reason_to_copy(item, checked)]
    if not readable:
        raise SettingsError("found nothing to convert")
    refusals.check_formats({_format_for(item, checked) for item in readable}, checked)
    for_a_copy = seconds_to_copy(checked) if any(item.name for item in readable) else 0
    small = sum(map(is_small, sizes.values()))
    total = {level: LevelEstimate(0, searching / checked.resources.divided(small)[0]) for level in LEVELS}

    def copy_of(item: Item) -> _Cost:
        return _Cost([], sizes[item], for_a_copy + 2 * sizes[item] * seconds_for_a_byte(False))

    def add(item: Item, cost: _Cost, weight: float) -> None:
        side_by_side, each = checked.resources.divided(small if is_small(sizes[item]) else 1)
        listed = _ENTRY_BYTES + 2 * len(item.name) if item.name else 0
        for level, sums in total.items():
            size = cost.other_bytes + sum(array.levels[level].bytes for array in cost.arrays)
            size = min(size, sizes[item]) if item.name and checked.must_gain else size  # or it is copied
            sums.bytes += round(weight * (size + listed))
            sums.seconds += weight * _seconds(cost, level, each) / side_by_side

    for item in sizes.keys() - readable:
        add(item, copy_of(item), 1)
    weights = _sample([sizes[item] for item in readable], _MOST_FILES)
    arrays: list[ArrayEstimate] = []
    for number, weight in weights.items():
        item = readable[number]
        share = (sizes[item] + 1) / sum(sizes[readable[k]] + 1 for k in weights)
        try:
            cost = _cost(item, sizes[item], checked, share, weight)
        except (NextpixError, OSError) as error:
            if not item.name:
                raise
            notes.append(Note(item.source, str(error)))
            cost = copy_of(item)
        arrays += cost.arrays
        add(item, cost, weight)
    if len(weights) == len(readable) and refusals.needs_a_glance(checked):
        refusals.check_arrays((refusals.glance(item.source, checked, Watch()) for item in readable), checked)
    for level, sums in total.items():
        sums.read_seconds = (
            max(arrays, key=lambda array: array.bytes_now).levels[level].read_seconds if arrays else 0
        )
    return Estimate(
        sum(sizes.values()), total, checked.resources.jobs, len(readable), len(weights), arrays, notes
    )


def _cost(item: Item, size: int, options: Options, share: float, weight: float) -> _Cost:
    format = _format_for(item, options)
    assert isinstance(format, StoreFormat)
    with open_source(item.source, bool(item.name) or not options.series) as source, limit_threads(1):
        view = layouts.view_for(source, format, format.zarr_format_for(source, options), options)
        task = Task(item.source, Path(), format, bool(item.name), bool(item.name) and options.must_gain)
        refuse_early(task, view, Origin.of(record.read(source)), options.exact)
        plans = list(make_plans(view, options, sampled_peak)[0].values())
        has_recipe = isinstance(source, FileSource)
        arrays = _estimate_arrays(source.location, plans, share, has_recipe, options)
        work = max(size, sum(map(blocks.written_bytes, view.arrays)), 1)
        affordable = max(share * _BYTES_TO_REHEARSE, _SMALL_ENOUGH_TO_REHEARSE) / work
        rehearsal = rehearse(item, format, options, affordable, weight > 2)
        if rehearsal is None or rehearsal.part < 1:
            coded = sum(array.levels["default"].bytes for array in arrays)
            rest = _other_bytes(view, plans, options, size, coded)
        else:
            written = {array.path: array.bytes_after for array in rehearsal.report.arrays}
            for array in arrays:
                array.levels["fast"].bytes = written.get(array.path, array.levels["fast"].bytes)
            rest = rehearsal.report.bytes_after - sum(array.levels["fast"].bytes for array in arrays)
    seconds = size * seconds_for_a_byte(has_recipe)
    if rehearsal is not None:
        coding = sum(array.levels["fast"].seconds for array in arrays)
        seconds = max(seconds, rehearsal.seconds / rehearsal.part - coding)
    return _Cost(arrays, rest, seconds)


def _seconds(cost: _Cost, level: str, resources: Resources) -> float:
    """Threads share the chunks, and the segments of a large one."""
    coding = sum(array.levels[level].seconds for array in cost.arrays)
    pieces = sum(
        max(grid.count(array.shape, array.chunks), math.prod(array.shape) // _SEGMENT_SAMPLES)
        for array in cost.arrays
    )
    largest = max((math.prod(one.chunks) * np.dtype(one.dtype).itemsize for one in cost.arrays), default=0)
    threads = min(resources.share(largest)[0], max(pieces, 1))
    return max(cost.serial_seconds, (cost.serial_seconds + coding) / threads)


def items_of(source: str, options: Options) -> list[Item]:
    """Its files and series. Only those of a tree have names."""
    if not is_tree(source):
        source = with_layout(source, options.raw)
        return [Item(with_its_set(source) if options.series else source, "", ItemKind.DATA)]
    return _items_of_a_batch([source], options)


def _items_of_a_batch(sources: list[str], options: Options) -> list[Item]:
    joining = Joining(Tree(sources, raw=options.raw).items, None)
    joining.find(options, Workers(options, Watch(), in_this_process=True))
    return [item for item in joining.items() if item.kind is ItemKind.DATA and not item.same_as]


def _items(sources: list[str], options: Options) -> list[Item]:
    """As `convert` would take them."""
    for source in sources:
        if not places.is_url(source) and not places.exists(source):
            hint = "; estimate takes no target" * (len(sources) > 1 and source == sources[-1])
            raise SettingsError(f"{places.missing(source)}{hint}")
    if len(sources) > len(set(map(places.name_of, sources))):  # which no one archive could hold
        return [item for source in sources for item in _items([source], options)]
    if len(sources) > 1 or options.exclude:
        return _items_of_a_batch(sources, options)
    items = items_of(sources[0], options)
    is_one_store = {item.format for item in items} - {None} == {formats.PICTURE}  # a folder of only pictures
    return [Item(sources[0], "", ItemKind.DATA)] if is_one_store else items


def _format_for(item: Item, options: Options) -> Format:
    with reading(item.source):
        own = item.format or formats.detect(item.source)
    if own is None:
        raise formats.unknown_format(item.source)
    # One source's target would be named .zarr for these.
    is_for_zarr = not item.name and (options.shards or options.zarr_format)
    return formats.store_for(own, options.to or ("zarr" if is_for_zarr else None))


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


def _estimate_arrays(
    location: str, plans: list[ArrayPlan], share: float, has_recipe: bool, options: Options
) -> list[ArrayEstimate]:
    sizes = [blocks.written_bytes(plan.array) for plan in plans]
    chosen = _sample(sizes, max(round(_MOST_ARRAYS * share), 4))
    results = [
        ArrayEstimate(
            location,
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
        results[k].levels = try_levels(
            plans[k], options, share * sizes[k] / max(sum(sizes[n] for n in chosen), 1), has_recipe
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


def _other_bytes(view: View, plans: list[ArrayPlan], options: Options, size: int, coded: int) -> int:
    """All but the coded chunks. Where HDF5's own structures matter, they are built to see."""
    rest = max(size - sum(plan.array.stored_bytes for plan in plans), 0)
    if isinstance(view.source, FileSource):
        texts = (json.dumps(to_json(node.attrs), separators=(",", ":")) for node in view.nodes.values())
        is_series = view.source.format is formats.SERIES
        rest = recipe_of_a_series(view.source) if is_series else round(rest * packed_share(view.source))
        rest += sum(len(text) + _NODE_BYTES for text in texts)
    index = sum(
        _INDEX_BYTES
        * blocks.written_bytes(plan.array)
        // (math.prod(plan.chunks) * plan.array.dtype.itemsize)
        for plan in plans
    )
    digest = sum(len(path) + _DIGEST_BYTES for path in view.nodes) + 100
    if view.format is not HDF5 or not coded / 100 < rest < _MOST_TO_BUILD:
        return rest + digest + (index if view.format is HDF5 else 0)
    from nextpix.convert.formats.hdf5.target import HDF5Target

    by_path = {plan.array.path: plan for plan in plans}
    with (
        tempfile.TemporaryDirectory() as folder,
        Workspace(Path(folder, "trial"), "trial") as workspace,
        contextlib.closing(HDF5Target(workspace, view, options)) as target,
    ):
        for node in view.nodes.values():
            target.begin(by_path[node.path]) if node.path in by_path else target.copy(node)
        target.finish()
        return target.seal(Record({}, {}, "-" * digest)).stat().st_size + index
