"""Checking one open target, array by array."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nextpix.convert import lossy
from nextpix.convert.content import blocks, digest, record
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array, Note, Source, show
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.tiff import TIFF
from nextpix.convert.inventory import models_of
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.reports import ArrayCheck, FileCheck
from nextpix.convert.verify.compare import Comparison, comparable, compare_values, metadata_differences
from nextpix.convert.verify.own_digest import OTHER_VALUES, added_objects, changed_objects
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.stores.conventions import packing
from nextpix.stores.loss import Step, summed_loss

if TYPE_CHECKING:
    from nextpix.convert.verify.plot import Sheet


def against_source(
    source: Source, target: Source, result: FileCheck, resources: Resources, watch: Watch, sheet: Sheet | None
) -> None:
    if target.format is TIFF and source.format is not TIFF:
        _against_tiff(translate(source, TIFF), target, result, watch)
        return
    view = translate(source, target.format, target.zarr_format, like=target)
    _match_lone_arrays(view, target)
    if isinstance(target.format, StoreFormat) or view.same_format:
        result.problems += metadata_differences(view, target)
    else:
        result.unverified.append(Note("", f"{target.format.title} holds no metadata to compare"))
        result.problems += [
            Note(a.path, "is missing from the target") for a in view.arrays if a.path not in target.nodes
        ]
    result.notes += view.notes
    result.unverified += view.left_out
    entries = stored.objects if (stored := record.read(target)) else {}
    watch.total = sum(map(blocks.written_bytes, target.arrays))
    for array in view.arrays:
        other = target.nodes.get(array.path)
        with _checking(array, result) as check:
            if not isinstance(other, Array) or not (array.virtual or comparable(array, other)):
                check.status = "differs"
                if not any(note.path == array.path for note in result.problems):
                    raise CorruptDataError("has another shape or type in the target")
            elif array.virtual or other.virtual:
                check.status = (
                    "same mapping"
                    if array.traits.get("mapping") == other.traits.get("mapping")
                    else "differs"
                )
            else:
                _compare(array, other, entries.get(array.path), check, resources, watch, sheet)


def _match_lone_arrays(view: View, target: Source) -> None:
    """A file that is just one array has no name for it, so any will do."""
    if isinstance(view.source.nodes[""], Array) and len(target.arrays) == 1 == len(view.arrays):
        (array,), (other,) = view.arrays, target.arrays
        if array.path != other.path:
            view.nodes.clear()
            view.add(dataclasses.replace(array, path=other.path))


def _compare(
    array: Array,
    other: Array,
    entry: str | None,
    check: ArrayCheck,
    resources: Resources,
    watch: Watch,
    sheet: Sheet | None,
) -> None:
    before, after = lossy.history(array), lossy.history(other)
    check.loss = summed_loss(after)
    if before[: len(after)] == after and len(after) < len(before):
        raise CorruptDataError(f"lacks the source's record of loss, {lossy.describe(summed_loss(before))}")
    allowed = summed_loss(after[len(before) :] if after[: len(before)] == before else after)
    cell = digest.cell_of(entry, other) if entry else digest.usual_cell(other)
    comparison = compare_values(array, other, cell, resources, watch, measure=bool(allowed) and array.numeric)
    if not comparison.identical and comparison.distortion is None and array.numeric:
        comparison = compare_values(array, other, cell, resources, Watch(stop=watch.stop), measure=True)
    scale = abs(packing(array.attrs)[0]) if array.attrs else 1.0
    if array.numeric:
        _measure(check, other, comparison.distortion or Distortion(), scale)
    if sheet is not None:
        sheet.offer(array, other, check, scale)
    if not comparison.identical:
        _judge(comparison, allowed, scale, entry)
    check.status = "identical" if comparison.identical else "within bound"


def _judge(comparison: Comparison, allowed: Step, scale: float, entry: str | None) -> None:
    distortion = comparison.distortion
    if distortion is None or not allowed:
        size = f", by up to {distortion.largest * scale:.6g}" if distortion and distortion.largest else ""
        raise CorruptDataError(f"has other values than the source{size}")
    if breach := distortion.breach(allowed, scale):
        raise CorruptDataError(breach)
    if entry is not None and not digest.matches(entry, comparison.digest):
        raise CorruptDataError("has changed since it was converted")
    if entry is None and (len(allowed) > 1 or "bottleneck" in allowed):
        raise CorruptDataError(f"has other values, and {lossy.describe(allowed)} sets no bound to check")


def _measure(check: ArrayCheck, array: Array, distortion: Distortion, scale: float) -> None:
    check.max_error, check.mse = distortion.largest * scale, distortion.mse * scale * scale
    check.max_relative_error = distortion.largest_relative
    if distortion.mse and (top := peak(array.dtype, distortion)):
        check.psnr = (
            20 * math.log10(top) - 10 * math.log10(distortion.mse) if math.isfinite(distortion.mse) else None
        )
    _add_ratios(check, array)


def _add_ratios(check: ArrayCheck, array: Array) -> None:
    if array.measure and (stored := array.stored_bytes):
        check.model_bytes = sum(models_of(array).values())
        raw = blocks.written_bytes(array)
        check.ratio, check.ratio_with_model = raw / stored, raw / (stored + check.model_bytes)


def _against_tiff(view: View, target: Source, result: FileCheck, watch: Watch) -> None:
    from nextpix.convert.formats.tiff import ome_export

    held, left_out = ome_export.images(view)
    result.unverified += view.left_out + left_out
    result.notes.append(Note("", "with OME-TIFF only the values are compared"))
    watch.total = sum(array.nbytes for array in held)
    for number, array in enumerate(held):
        with _checking(array, result) as check:
            if number >= len(target.arrays) or not ome_export.same_planes(
                array, target.arrays[number], watch
            ):
                raise CorruptDataError("is missing from the target, or has other values there")
            check.status = "identical"


def against_digest(target: Source, result: FileCheck, resources: Resources, watch: Watch) -> None:
    stored = record.read(target)
    entries = stored.objects if stored else {}
    if stored is None:
        result.unverified.append(
            Note(
                "", "has no digest, which only `convert` stores; it was read, but a lost chunk would not show"
            )
        )
    else:
        result.problems += target.faults + record.attachment_faults(target)
        result.problems += changed_objects(target, stored)
        result.unverified += added_objects(target, stored)
    watch.total = sum(map(blocks.written_bytes, target.arrays))
    for node in target.nodes.values():
        entry = entries.get(node.path)
        if not isinstance(node, Array):
            continue
        with _checking(node, result) as check:
            if node.virtual:
                check.status = "same mapping" if entry == digest.entry(node) else "not verified"
                continue
            check.loss = summed_loss(lossy.history(node))
            cell = digest.cell_of(entry, node) if entry else digest.usual_cell(node)
            total = compare_values(None, node, cell, resources, watch).digest
            if entry is not None and not digest.matches(entry, total):
                raise CorruptDataError(OTHER_VALUES)
            check.status = "not verified" if entry is None else "matches digest"
            _add_ratios(check, node)


@contextmanager
def _checking(array: Array, result: FileCheck) -> Iterator[ArrayCheck]:
    """One damaged array does not keep the others from being checked."""
    check = ArrayCheck(show(array.path), "differs")
    result.arrays.append(check)
    try:
        yield check
    except NextpixError as error:
        check.status = "differs"
        result.problems.append(Note(array.path, str(error)))
