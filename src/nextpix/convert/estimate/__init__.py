"""`estimate`: size, time and the cost of a read at each level, from a sample of files, arrays and chunks."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nextpix.convert import formats, layouts, lossy, places
from nextpix.convert.batch import deciding
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.joining import Joining, with_its_set
from nextpix.convert.batch.tree import Item, ItemKind, Location, Tree, is_tree, locations
from nextpix.convert.content import blocks
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Note, Source, show
from nextpix.convert.content.record import Record
from nextpix.convert.content.view import View
from nextpix.convert.estimate.other_bytes import packed_share, recipe_of_a_series
from nextpix.convert.estimate.trial import LevelEstimate, sampled_peak, try_levels
from nextpix.convert.formats import open_source
from nextpix.convert.formats.format import FileSource, StoreFormat
from nextpix.convert.formats.hdf5 import HDF5
from nextpix.convert.formats.plain.raw import with_layout
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.write.array_plan import ArrayPlan, make_plans
from nextpix.convert.write.workspace import Workspace
from nextpix.encoder.levels import LEVELS
from nextpix.errors import NextpixError, SettingsError
from nextpix.runtime.threads import limit_threads

_MOST_FILES = 24
_MOST_ARRAYS = 48
_MOST_TO_BUILD = 1 << 24  # bytes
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


def _estimate(sources: Location | Sequence[Location], **options: Any) -> Estimate:
    checked = replace(Options.of(**options), roots=tuple(locations(sources)))
    items = [item for source in locations(sources) for item in _items(source, checked)]
    notes = [Note(item.source, text) for item in items if (text := item.error or item.doubt)]
    readable = [
        item
        for item in items
        if not item.error and (not item.name or not deciding.reason_to_copy(item, checked))
    ]
    if not readable:
        raise SettingsError("found nothing to convert")
    sizes = {item: places.size_of(item.source) for item in items if not item.error}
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
            with open_source(item.source, bool(item.name) or not checked.series) as source, limit_threads(1):
                if item.name and isinstance(source, FileSource) and (why := source.place().unplaced):
                    raise SettingsError(f"it would be copied: {why}")
                variables += lossy.variables(source, checked) if checked.is_lossy else []
                view = _view(source, checked)
                plans = list(make_plans(view, checked, sampled_peak)[0].values())
                found = _estimate_arrays(source.location, plans, checked, share)
                coded = sum(array.levels["default"].bytes for array in found)
                rest = _other_bytes(view, plans, checked, sizes[item], coded)
        except (NextpixError, OSError) as error:
            if not item.name:
                raise
            notes.append(Note(item.source, str(error)))
            found, rest = [], sizes[item]
        arrays += found
        for level, sums in total.items():
            size = rest + sum(array.levels[level].bytes for array in found)
            sums.bytes += round(weight * (min(size, sizes[item]) if item.name else size))  # or it is copied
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


def items_of(source: str, options: Options) -> list[Item]:
    """Its files and series. Only those of a tree have names."""
    if not is_tree(source):
        source = with_layout(source, options.raw)
        return [Item(with_its_set(source) if options.series else source, "", ItemKind.DATA)]
    joining = Joining(Tree([source], raw=options.raw).items, None)
    joining.find(options, Workers(options, Watch(), in_this_process=True))
    return [item for item in joining.items() if item.kind is ItemKind.DATA and not item.same_as]


def _items(source: str, options: Options) -> list[Item]:
    """A folder of only pictures would become one store."""
    items = items_of(source, options)
    return (
        [Item(source, "", ItemKind.DATA)]
        if {item.format for item in items} - {None} == {formats.PICTURE}
        else items
    )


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


def _view(source: Source, options: Options) -> View:
    format = formats.store_for(source.format, options.to)
    if not isinstance(format, StoreFormat):
        raise SettingsError(f"{format.title} cannot hold nextpix data")
    return layouts.view_for(source, format, format.zarr_format_for(source, options), options)


def _estimate_arrays(
    location: str, plans: list[ArrayPlan], options: Options, share: float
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
