"""`info`: what a store holds, and what is needed to read it."""

from __future__ import annotations

from dataclasses import dataclass, field

from nextpix.convert import lossy
from nextpix.convert.batch import pairs
from nextpix.convert.batch.pairs import Location
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Array, Note, show
from nextpix.convert.formats import open_source
from nextpix.convert.formats.hdf5 import outside
from nextpix.errors import NextpixError
from nextpix.format.chunk import describe_chunk
from nextpix.stores.loss import Step, summed_loss


@dataclass
class ArrayInfo:
    path: str
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...] | None
    shards: tuple[int, ...] | None
    codec: str
    raw_bytes: int
    stored_bytes: int | None  # None if the store cannot be listed
    level: str | None = None
    models: list[str] = field(default_factory=list)
    loss: Step = field(default_factory=dict)  # all that it has lost, in the units that the user sees


@dataclass
class StoreInfo:
    location: str
    format: str
    needs_nextpix: bool
    has_digest: bool
    arrays: list[ArrayInfo]
    notes: list[Note]


def info(location: Location) -> list[StoreInfo]:
    """For a file or store, or for each one in a tree. No pixels are decoded."""
    found = []
    for item in pairs.sources_under(location):
        if item.error:
            found.append(StoreInfo(item.source, "unreadable", False, False, [], [Note("", item.error)]))
        elif item.format != "file" or not item.alone:
            found.append(_describe(item.source, item.alone))
    return found


def _describe(location: str, alone: bool) -> StoreInfo:
    with open_source(location, alone) as source:
        notes = source.notes + [
            Note(pointer.path, f"{pointer.what}{'' if pointer.file else ', which does not resolve'}")
            for pointer in outside.pointers(source)
        ]
        arrays = [_describe_array(array, notes) for array in source.arrays]
        needs_nextpix = any("nextpix" in array.codec for array in arrays)
        has_digest = record.is_in(source)
        return StoreInfo(location, source.format_name, needs_nextpix, has_digest, arrays, notes)


def _describe_array(array: Array, notes: list[Note]) -> ArrayInfo:
    is_known = array.measure is not None or array.codec in ("none", "external")
    about = ArrayInfo(
        show(array.path),
        array.shape,
        array.type_name,
        array.chunks,
        array.shards,
        array.codec,
        array.nbytes,
        array.stored_bytes if is_known else None,
    )
    try:
        settings = array.read_settings()
        about.level = settings.level if settings else None
        about.models, about.loss = list(models_of(array)), summed_loss(lossy.history(array))
    except NextpixError as error:
        notes.append(Note(array.path, str(error)))
    return about


def models_of(array: Array) -> dict[str, int]:
    """The size of each model's file, by name: the codec's own model, and those that the first chunk names."""
    settings = array.read_settings()
    if settings is None:
        return {}
    from nextpix.format import models
    from nextpix.format.models.shipped_names import INDEX

    blob = array.first_chunk()
    names = [entry["name"] for entry in describe_chunk(blob)["models"]] if blob else []
    used = [models.shipped(name) for name in names if name in INDEX] + [settings.model] * (
        settings.model is not None
    )
    return {
        model.name or f"{model.role} {model.sha256[:16]}": len(models.to_onnx(model))
        for model in used
        if model
    }
