"""`info`: what a store holds, and what is needed to read it."""

from __future__ import annotations

from dataclasses import dataclass, field

from nextpix.convert import lossy, places
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.tree import Item, ItemKind, Location, Tree, is_tree, item_for
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Array, Note, show
from nextpix.convert.content.origin import Origin
from nextpix.convert.formats import open_source
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.errors import NextpixError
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
    verdict: str | None = None  # as it was recorded
    reason: str | None = None  # why it was copied
    original: str | None = None  # the name of the file that it was made from
    not_kept: list[Note] = field(default_factory=list)


def info(location: Location) -> list[StoreInfo]:
    """For a file or store, or for each one in a tree. No pixels are decoded."""
    with listing.pinned([location := places.plain(location)]):
        return _info(location)


def _info(location: str) -> list[StoreInfo]:
    if not is_tree(location):
        item = item_for(location)
        return [_with_verdict(item, _describe(location, False))]
    items = [item for item in Tree([location]).items if item.kind is ItemKind.DATA]
    items = [
        item
        for item in items
        if item.format or item.doubt or item.error or (item.entry and item.entry.verdict)
    ]
    with Workers(Options.of(), Watch()) as workers:
        return list(workers.map(_describe_one_of_many, items, _unreadable))


def _describe_one_of_many(item: Item, *_: object) -> StoreInfo:
    try:
        if item.format is None or item.error:
            return _unreadable(item, item.error or item.doubt)
        return _with_verdict(item, _describe(item.source, True))
    except (NextpixError, OSError) as error:
        return _unreadable(item, str(error))


def _unreadable(item: Item, why: str | None) -> StoreInfo:
    return _with_verdict(
        item,
        StoreInfo(
            item.source, "unreadable" if why else "other", False, False, [], [Note("", why)] if why else []
        ),
    )


def _with_verdict(item: Item, about: StoreInfo) -> StoreInfo:
    if item.entry and item.is_listed_copy:
        about.verdict, about.reason = item.entry.verdict or None, item.entry.reason or None
    return about


def _describe(location: str, alone: bool) -> StoreInfo:
    with open_source(location, alone) as source:
        notes = source.notes + [
            Note(pointer.path, f"{pointer.what}{'' if pointer.file else ', which does not resolve'}")
            for pointer in outside.pointers(source)
        ]
        arrays = [_describe_array(array, notes) for array in source.arrays]
        needs_nextpix = any("nextpix" in array.codec for array in arrays)
        about = StoreInfo(location, source.format_name, needs_nextpix, record.is_in(source), arrays, notes)
        try:
            if origin := Origin.of(record.read(source)):
                about.verdict, about.original, about.not_kept = (
                    origin.verdict,
                    origin.name,
                    list(origin.not_kept),
                )
        except NextpixError as error:
            notes.append(Note("", str(error)))
        return about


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
    from nextpix.format.chunk import describe_chunk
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
