"""Comparing a target with the view of its source: structure, metadata and values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextpix import grid
from nextpix.convert import lossy
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.distortion import Distortion
from nextpix.convert.content.nodes import Array, Link, Node, Note, Source
from nextpix.convert.content.translation import without_our_attributes
from nextpix.convert.content.view import View
from nextpix.convert.formats.hdf5 import HDF5, dimensions
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.grid import Shape
from nextpix.runtime.threads import limit_threads
from nextpix.stores.loss import LOSS_ATTRIBUTE


def metadata_differences(view: View, target: Source) -> Iterator[Note]:
    made_by_us = view.format is HDF5 and not view.same_format  # its dimension scales have no original
    yield from target.faults
    for path, node in view.nodes.items():
        other = target.nodes.get(path)
        if other is None:
            yield Note(path, "is missing from the target")
        elif type(other) is not type(node):
            yield Note(
                path,
                f"is a {type(other).__name__.lower()} in the target, not a {type(node).__name__.lower()}",
            )
        else:
            other = without_our_attributes(other)
            yield from (Note(path, text) for text in _differences(node, other, view.same_format, made_by_us))
    for path in target.nodes.keys() - view.nodes.keys():
        if not (made_by_us and dimensions.is_placeholder(target.nodes[path])):
            yield Note(path, "is only in the target")
    for name, content in view.side_files.items():
        if target.side_files.get(name) != content:
            yield Note(name, "is a side file that the target lacks, or holds with other content")


def _differences(node: Node, other: Node, same_format: bool, made_by_us: bool) -> Iterator[str]:
    ignored = {LOSS_ATTRIBUTE}
    if made_by_us:
        ignored |= {*dimensions.BOOKKEEPING, "CLASS", "NAME"} - node.attrs.keys()
    types: dict[str, Any] = node.traits.get("attribute types", {}) if same_format else {}
    other_types: dict[str, Any] = other.traits.get("attribute types", {}) if same_format else {}
    for name in node.attrs | other.attrs:
        if name in ignored:
            continue
        if name not in other.attrs:
            yield f"lacks the attribute {name}"
        elif name not in node.attrs:
            yield f"has the attribute {name}, which the source lacks"
        elif not _same(node.attrs[name], other.attrs[name]) or not _same_type(
            types.get(name), other_types.get(name)
        ):
            yield f"differs in the attribute {name}"
    if same_format:
        for name, value in node.traits.items():
            if name != "attribute types" and not _same_type(value, other.traits.get(name)):
                yield f"differs in its {name}"
    if isinstance(node, Link) and isinstance(other, Link):
        if (node.kind, node.to, node.file) != (other.kind, other.to, other.file):
            yield f"leads to {other.file}{other.to} ({other.kind}), not {node.file}{node.to} ({node.kind})"
    elif isinstance(node, Array) and isinstance(other, Array):
        yield from _array_differences(node, other, same_format)


def _array_differences(array: Array, other: Array, same_format: bool) -> Iterator[str]:
    if array.virtual or other.virtual:  # its shape may depend on the files that it finds
        if array.virtual != other.virtual:
            yield "is virtual on one side only"
        return
    if not comparable(array, other):
        yield f"is {other.shape} {other.dtype} in the target, not {array.shape} {array.dtype}"
    elif (same_format or array.fill is not None) and not _same(
        *(_fill(one, same_format) for one in (array, other))
    ):
        yield f"has the fill value {other.fill}, not {array.fill}"
    if same_format and array.maxshape != other.maxshape:
        yield f"can grow to {other.maxshape}, not {array.maxshape}"
    if (same_format or any(array.dims or ())) and array.dims != other.dims:
        yield f"has the dimensions {other.dims}, not {array.dims}"


def comparable(array: Array, other: Array) -> bool:
    is_text = array.dtype.kind in "OT" and other.dtype.kind in "OT"
    return array.shape == other.shape and (array.dtype == other.dtype or is_text)


def _fill(array: Array, exact: bool) -> Any:
    return array.fill if exact or array.fill is not None else np.zeros((), array.dtype)[()]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return first == second
    return first is second or digest.canonical(first) == digest.canonical(second)


def _same_type(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


@dataclass
class Comparison:
    identical: bool = True
    distortion: Distortion | None = None  # for numbers, if asked for
    digest: int = 0  # of the target's values


def compare_values(
    array: Array | None,
    other: Array,
    cell: Shape,
    resources: Resources,
    watch: Watch,
    distortion: Distortion | None = None,
    keep: Sequence[float] = (),
) -> Comparison:
    """Reads `other` in whole cells, and with it `array`, if there is one, which must be comparable.

    The differences are added to `distortion`, if it is given. `keep` is more than its no-data values.
    """
    result = Comparison(distortion=distortion)
    if 0 in other.shape:
        return result
    if (
        other.tiny and not distortion and cell == other.shape
    ):  # the commonest case by far, so without the grid
        values = other.read(region := grid.whole(other.shape))
        result.identical = array is None or digest.same_values(array.read(region), values)
        result.digest = digest.cell_hash((0,) * len(cell), values, other.fill)
        return result
    written = other.written(cell)
    theirs = written if array is None else array.written(cell)
    same_gaps = array is None or _same(_fill(array, False), _fill(other, False))
    cells = written | theirs if written is not None and theirs is not None and same_gaps else None
    keep = [*keep, *lossy.no_data(array)] if distortion and array else ()
    grain = tuple(map(max, other.grain, array.grain)) if array else other.grain
    for region in blocks.regions(other, cell, cells, resources, grain):
        with limit_threads(resources.jobs):
            values = other.read(region)
            original = None if array is None else array.read(region)
        result.digest += digest.cells_hash(region, values, cell, other, written)
        if original is not None:
            result.identical &= digest.same_values(original, values)
            if result.distortion is not None:
                result.distortion.add(original, values, keep)
        watch.advance(values.nbytes)
    return result
