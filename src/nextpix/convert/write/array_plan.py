"""What happens to each array: which codec, which chunks, or why it is only copied."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

from nextpix.convert import grid, lossy
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array, show
from nextpix.convert.content.view import View
from nextpix.convert.grid import Shape
from nextpix.convert.options import Options, Resources
from nextpix.errors import SettingsError
from nextpix.settings import Settings
from nextpix.stores.chunk_shape import choose_chunks
from nextpix.stores.conventions import Variable, in_stored_units
from nextpix.stores.loss import LOSS_ATTRIBUTE, Step, loss_attributes

_USUAL_SHARD_BYTES = 128 << 20


@dataclass(frozen=True)
class ArrayPlan:
    """For an array that is written chunk by chunk."""

    array: Array  # with the attributes that it is to have
    unchanged: Array  # the same, in case it is copied after all
    chunks: Shape
    shards: Shape | None
    settings: Settings | None  # in stored units; None for the format's usual codec
    loss: Step  # what this conversion loses, in the user's units
    give_up_at: float  # stored bytes from which a copy is the better choice

    @property
    def unit(self) -> Shape:
        """What one writer writes at once."""
        return self.shards or self.chunks


def make_plans(
    view: View, options: Options, peak_of: Callable[[Array], float] | None = None
) -> tuple[dict[str, ArrayPlan], dict[str, str]]:
    """The plans, and the reason for each array that has none. Both go by path in the target."""
    assigned = lossy.assign(
        view.source, options, peak_of or (lambda array: measure_peak(array, options.resources)), view.note
    )
    plans, reasons = {}, {}
    for array in view.arrays:
        if "nextpix" in array.codec:  # a lossy codec's bound must outlive the codec
            record = loss_attributes(lossy.history(array))
            if record and digest.canonical(record[LOSS_ATTRIBUTE]) != digest.canonical(
                array.attrs.get(LOSS_ATTRIBUTE)
            ):
                view.nodes[array.path] = array = dataclasses.replace(array, attrs=array.attrs | record)
        if reason := _reason_to_copy(array, view, options):
            reasons[array.path] = reason
        else:
            plans[array.path] = _plan(array, view, options, assigned.get(view.origins.get(array.path, "/")))
    return plans, reasons


def measure_peak(array: Array, resources: Resources) -> float:
    seen = Distortion()
    if array.dtype != "u1":
        cell = digest.usual_cell(array)
        for region in blocks.regions(array, cell, array.written(cell), resources):
            values = array.read(region)
            seen.add(values, values, lossy.no_data(array))
    return peak(array.dtype, seen)


def _reason_to_copy(array: Array, view: View, options: Options) -> str | None:
    if array.virtual:
        return "virtual"
    if array.traits.get("empty") or not array.shape:
        return "scalar"
    if not array.numeric:
        return (
            "strings"
            if array.dtype.kind in "SU" or array.type_name == "text"
            else "records"
            if array.dtype.names
            else "not plain numbers"
        )
    if array.tiny:
        return "tiny"
    if options.restoring and view.same_format and array.portable:
        return "needs no nextpix"
    return None


def _plan(array: Array, view: View, options: Options, wanted: Settings | None) -> ArrayPlan:
    chunks, shards = _layout(array, view, options)
    if options.restoring:
        return ArrayPlan(array, array, chunks, shards, None, {}, math.inf)
    settings, loss = options.request.shared.lossless(), {}
    if wanted is not None:
        settings = in_stored_units(wanted, Variable(show(array.path), array.shape, array.dtype, array.attrs))
        loss = wanted.loss if settings.loss else {}
    record = loss_attributes([*lossy.history(array), loss]) if loss else {}
    if options.sets_layout or settings.model or "nextpix" in array.codec:
        give_up_at = math.inf  # the user asked for something that a copy would not give
    else:
        give_up_at = (
            array.stored_bytes if view.same_format and array.portable else blocks.written_bytes(array)
        )
    changed = dataclasses.replace(array, attrs=array.attrs | record)
    return ArrayPlan(changed, array, chunks, shards, settings, loss, give_up_at or math.inf)


def _layout(array: Array, view: View, options: Options) -> tuple[Shape, Shape | None]:
    shape = array.shape
    asked = (
        options.shards if isinstance(options.shards, tuple) and len(options.shards) == len(shape) else None
    )
    if options.chunks and len(options.chunks) == len(shape):
        chunks = options.chunks
    elif array.chunks and (options.keep_chunks or (options.restoring and not options.access)):
        chunks = array.chunks
    else:
        chunks = choose_chunks(asked or shape, options.access or "frames", options.request.shared.level)
        if asked:
            chunks = tuple(_largest_divisor(outer, inner) for outer, inner in zip(asked, chunks, strict=True))
        elif not options.access and _fills_gaps(array, chunks):
            chunks = array.grain
    if asked:
        if any(outer % inner for outer, inner in zip(asked, chunks, strict=True)):
            raise SettingsError(f"shards {asked} must be whole multiples of the chunks {chunks}")
        return chunks, asked
    limits = array.maxshape or shape
    chunks = tuple(min(length, limit or length) for length, limit in zip(chunks, limits, strict=True))
    if view.zarr_format != 3 or not (options.shards or array.shards):
        return chunks, None
    whole = tuple(count * length for count, length in zip(grid.counts(shape, chunks), chunks, strict=True))
    # Not by --max-memory: the bytes written must not depend on the machine.
    return chunks, grid.block_shape(whole, chunks, chunks, array.dtype.itemsize, _USUAL_SHARD_BYTES, 1 << 30)


def _fills_gaps(array: Array, chunks: Shape) -> bool:
    """Whether these chunks would cover much that the source leaves unwritten."""
    stored = array.list_chunks()
    if not stored or array.shards:
        return False
    before = grid.volume(stored, array.grain, array.shape)
    return 8 * grid.volume(array.written(chunks) or (), chunks, array.shape) > 9 * before


def _largest_divisor(length: int, most: int) -> int:
    return next(part for part in range(min(most, length), 0, -1) if length % part == 0)
