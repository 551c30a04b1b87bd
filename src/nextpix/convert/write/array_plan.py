"""What happens to each array: which codec, which chunks, or why it is only copied."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

from nextpix.convert import lossy
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.distortion import Distortion, peak
from nextpix.convert.content.nodes import Array, show
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.options import Options, Resources
from nextpix.convert.write.chunk_choice import chunks_and_shards
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.settings import Settings
from nextpix.stores.conventions import Variable, in_stored_units
from nextpix.stores.loss import LOSS_ATTRIBUTE, Step, loss_attributes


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
        if isinstance(view.source.format, StoreFormat) and (view.source.zarr_format or array.codec != "none"):
            _check_memory(array, options.resources)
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
    if array.path in view.made:
        return "coordinates"
    if array.tiny:
        return "tiny"
    if options.restoring and view.same_format and array.portable:
        return "needs no nextpix"
    return None


def _plan(array: Array, view: View, options: Options, wanted: Settings | None) -> ArrayPlan:
    chunks, shards = chunks_and_shards(array, view, options)
    if options.restoring:
        return ArrayPlan(array, array, chunks, shards, None, {}, math.inf)
    settings, loss = options.request.shared.lossless(), {}
    if wanted is not None:
        settings = in_stored_units(
            wanted, Variable(show(array.path), array.shape, array.dtype, lossy.with_units(array))
        )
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


def _check_memory(array: Array, resources: Resources) -> None:
    """A compressed chunk, or any chunk of zarr, can only be read whole."""
    size = math.prod(array.chunks or ()) * array.dtype.itemsize
    if resources.max_memory and 2 * size > resources.max_memory and array.list_chunks() != set():
        raise SettingsError(
            f"the source keeps {show(array.path)} in chunks of {size} bytes, over half of "
            "--max-memory; allow more"
        )
