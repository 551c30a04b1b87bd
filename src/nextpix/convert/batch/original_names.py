"""Deciding which name and format each thing in an archive gets when it is restored, and which are chosen."""

from __future__ import annotations

import dataclasses
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.batch import naming
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.content import record
from nextpix.convert.content.nodes import join
from nextpix.convert.content.origin import Origin
from nextpix.convert.formats import loss_file
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.convert.recipes.recipe import Recipe
from nextpix.errors import SettingsError

Errands = dict[str, Errand]  # by the name in the archive


def errands_for(everything: list[Item], root: Path, to: str | None, workers: Workers) -> Errands:
    """An errand without a format gives back the original file, by its recipe or as a copy."""
    items = {item.name: item for item in everything if item.kind is not ItemKind.FOLDER}
    originals = _originals(everything, workers)
    asked = formats.named(to) if to else None
    errands: Errands = {}
    renamed: dict[str, Format] = {}
    for item in items.values():
        data = items.get(item.same_as or item.leads_to or item.name, item)
        name, format = originals[item.name][0], originals[data.name][1]
        if asked and (asked is not format or isinstance(asked, StoreFormat)):
            name, format = item.name, asked
            renamed |= {item.name: asked} if data.is_store and asked is not data.format else {}
        is_rewritten = isinstance(format, StoreFormat) or item.name in renamed
        errands[item.name] = Errand(item, root, name, format if is_rewritten else None)
    taken = [*(item.name for item in everything), *(errand.name for errand in errands.values())]
    for old, name in naming.new_names(renamed, taken, {}).items():
        errands[old] = dataclasses.replace(errands[old], name=name)
    rebuilt = (errand.name for errand in errands.values() if errand.item.is_store and errand.format is None)
    written_by_stores = {loss_file.beside(name).as_posix() for name in rebuilt}
    return {old: errand for old, errand in errands.items() if old not in written_by_stores}


def _originals(items: list[Item], workers: Workers) -> dict[str, tuple[str, Format | None]]:
    """A store keeps its own name and format where another file has the name that it was made from."""
    unlisted = [item for item in items if item.is_store and not (item.entry and item.entry.verdict)]
    origins = dict(zip(unlisted, workers.map(_origin_of, unlisted, lambda *_: None), strict=True))
    known, wishes = {format.name: format for format in formats.FORMATS}, {}
    for item in items:
        name, format = "", ""
        if origin := origins.get(item):
            name, format = origin.name, origin.format
        elif item.entry and item.entry.is_finished:
            name, format = item.entry.original or item.entry.source, item.entry.format
        name = join(posixpath.dirname(item.name), name) if name else item.name
        wishes[item.name] = name, known.get(format) if format else item.format
    counts = Counter(name for name, _ in wishes.values())
    return {
        item.name: wishes[item.name] if counts[wishes[item.name][0]] == 1 else (item.name, item.format)
        for item in items
    }


def _origin_of(item: Item, *_: object) -> Origin | None:
    """For a store with a recipe."""
    try:
        with formats.open_source(item.source) as store:
            stored = record.read(store)
            return Origin.of(stored) if Recipe.of(stored) else None
    except Exception:  # it is reported when its turn comes
        return None


def chosen(errands: Errands, patterns: Sequence[str]) -> Errands:
    """The files that `--only` names, by either of their names. None at all if it is meant for arrays."""
    names = {old: (old, errand.name) for old, errand in errands.items()}
    found = {}
    for pattern in map(posixpath.normpath, patterns):
        exactly = [old for old in names if pattern in names[old]]
        found[pattern] = exactly or [
            old for old in names if any(naming.matches(name, pattern) for name in names[old])
        ]
    wanted = {old for some in found.values() for old in some}
    if wanted and (idle := [pattern for pattern in found if not found[pattern]]):
        raise SettingsError(f"{idle[0]!r} matches no file in the archive")
    wanted |= {loss_file.beside(old).as_posix() for old in wanted}
    return _standing_alone({old: errand for old, errand in errands.items() if old in wanted}, errands)


def relinked(errands: Errands, folders: list[Item], root: Path) -> tuple[Errands, list[Item]]:
    """A link out of the tree was archived as its data. It is a link again if it still leads somewhere."""
    links: Errands = {}
    for errand in (*(Errand(item, root, item.name) for item in folders), *errands.values()):
        item = errand.item
        if item.kind is not ItemKind.LINK and item.entry and item.entry.link:
            end = os.path.normpath(os.path.join(os.path.realpath(errand.target.parent), item.entry.link))
            if os.path.exists(end) and not places.is_inside(end, str(root)):
                link = dataclasses.replace(item, kind=ItemKind.LINK, same_as=None, link="")
                links[item.name] = Errand(link, root, errand.name)

    def is_behind_one(name: str) -> bool:
        return bool(links) and any(parent.as_posix() in links for parent in Path(name).parents)

    kept = {old: errand for old, errand in (errands | links).items() if not is_behind_one(old)}
    twins = _standing_alone(
        {old: one for old, one in kept.items() if old not in links}, errands, follows_links=False
    )
    return kept | twins, [item for item in folders if item.name not in links and not is_behind_one(item.name)]


def _standing_alone(some: Errands, every: Errands, follows_links: bool = True) -> Errands:
    """A link whose file is not among them becomes that file."""
    result = dict(some)
    for old, errand in some.items():
        first = errand.item.same_as or (errand.item.leads_to if follows_links else None)
        if first in every and first not in some and every[first].item.kind is ItemKind.DATA:
            result[old] = dataclasses.replace(every[first], name=errand.name)
    return result
