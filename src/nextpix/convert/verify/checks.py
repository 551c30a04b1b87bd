"""Checking one open target, array by array."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from nextpix.convert import layouts, lossy
from nextpix.convert.content import blocks, digest, record
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array, Note, Source, show
from nextpix.convert.content.translation import translate
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import ExportFormat, StoreFormat
from nextpix.convert.inventory import models_of
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.reports import ArrayCheck, FileCheck
from nextpix.convert.verify import accounts
from nextpix.convert.verify.compare import Comparison, comparable, compare_values, metadata_differences
from nextpix.convert.verify.own_digest import OTHER_VALUES, ValueTap, added_objects, changed_objects
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.settings import Settings
from nextpix.stores.loss import Step, kinds_of, summed_loss

if TYPE_CHECKING:
    from nextpix.convert.verify.plot import Sheet


def against_source(
    source: Source, target: Source, result: FileCheck, resources: Resources, watch: Watch, sheet: Sheet | None
) -> None:
    if isinstance(target.format, ExportFormat) and source.format is not target.format:
        _against_export(translate(source, target.format), target, target.format, result, resources, watch)
        return
    view = layouts.view_like(source, target)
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
    keeps_ranges = bool(stored and stored.origin)  # release 0.1.0 promised nothing about them
    watch.total = sum(map(blocks.written_bytes, target.arrays))
    named = {note.path for note in result.problems}
    for array in view.arrays:
        other = target.nodes.get(array.path)
        with _checking(array, result) as check:
            if not isinstance(other, Array) or not (array.virtual or comparable(array, other)):
                check.status = "differs"
                if array.path not in named:
                    raise CorruptDataError("has another shape or type in the target")
            elif array.virtual or other.virtual:
                check.status = (
                    "same mapping"
                    if array.traits.get("mapping") == other.traits.get("mapping")
                    else "differs"
                )
            else:
                _compare(array, other, entries.get(array.path), keeps_ranges, check, resources, watch, sheet)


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
    keeps_ranges: bool,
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
    distortion, meaning = (
        None,
        lossy.meaning_of(array) if allowed and array.numeric and keeps_ranges else Settings(),
    )
    if allowed and array.numeric:
        distortion = Distortion.under(dataclasses.replace(meaning, noise=allowed.get("noise")))
    comparison = compare_values(array, other, cell, resources, watch, distortion, meaning.keep or ())
    if not comparison.identical and comparison.distortion is None and array.numeric:
        comparison = compare_values(array, other, cell, resources, Watch(stop=watch.stop), Distortion())
    scale = lossy.scale_of(array)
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
    if entry is None and (len(kinds_of(allowed)) > 1 or "bottleneck" in allowed):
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


def _against_export(
    view: View, target: Source, format: ExportFormat, result: FileCheck, resources: Resources, watch: Watch
) -> None:
    held, left_out = format.images(view)
    result.unverified += view.left_out + left_out
    result.notes.append(Note("", f"with {format.title} only the values are compared"))
    watch.total = sum(array.nbytes for array in held)
    for array, other in itertools.zip_longest(held, target.arrays[: len(held)]):
        with _checking(array, result) as check:
            if other is None or not format.same_image(array, other, resources, watch):
                raise CorruptDataError("is missing from the target, or has other values there")
            check.status = "identical"


def against_digest(
    target: Source, result: FileCheck, resources: Resources, watch: Watch, listed_checksum: str
) -> None:
    stored = record.read(target)
    accounts.repeat_origin(stored, listed_checksum, result)
    entries = stored.objects if stored else {}
    if stored is None:
        result.unverified.append(
            Note(
                "", "has no digest, which only `convert` stores; it was read, but a lost chunk would not show"
            )
        )
    else:
        result.problems += changed_objects(target, stored)
        result.unverified += added_objects(target, stored)
    watch.total = sum(map(blocks.written_bytes, target.arrays))
    taps: dict[str, ValueTap] = {}
    recipe = Recipe.of(stored)
    for array in target.arrays if recipe else ():  # so that the recipe's reads serve the digest too
        with suppress(CorruptDataError):
            taps |= {array.path: ValueTap(array, entries[array.path])} if array.path in entries else {}
    unlike = accounts.follow_recipe(recipe, target, resources, watch) if recipe else []
    for array in target.arrays:
        entry = entries.get(array.path)
        with _checking(array, result) as check:
            if array.virtual:
                check.status = "same mapping" if entry == digest.entry(array) else "not verified"
                continue
            check.loss = summed_loss(lossy.history(array))
            if array.path in taps:
                is_right = taps[array.path].matches(resources, watch)
            else:
                cell = digest.cell_of(entry, array) if entry else digest.usual_cell(array)
                total = compare_values(None, array, cell, resources, watch).digest
                is_right = entry is None or digest.matches(entry, total)
            if not is_right:
                raise CorruptDataError(OTHER_VALUES)
            check.status = "not verified" if entry is None else "matches digest"
            _add_ratios(check, array)
    result.problems = result.problems or unlike
    accounts.try_skeleton(stored, target, result)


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
