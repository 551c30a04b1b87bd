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
from nextpix.convert.places import Place
from nextpix.convert.recipes.recipe import Recipe
from nextpix.errors import SettingsError

Errands = dict[str, Errand]  # by the name in the archive
_OF_MANY = (formats.SERIES, formats.FOLDER)


def errands_for(everything: list[Item], root: Place, to: str | None, workers: Workers) -> Errands:
    """An errand without a format gives back the original file, by its recipe or as a copy."""
    items = {item.name: item for item in everything if item.kind is not ItemKind.FOLDER}
    originals, files = _originals(everything, workers)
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
        own = () if is_rewritten or format not in _OF_MANY else files.get(item.name, ())
        errands[item.name] = Errand(item, root, name, format if is_rewritten else None, files=own)
    taken = [*(item.name for item in everything), *(errand.name for errand in errands.values())]
    for old, name in naming.new_names(renamed, taken, {}).items():
        errands[old] = dataclasses.replace(errands[old], name=name)
    rebuilt = (errand.name for errand in errands.values() if errand.item.is_store and errand.format is None)
    members = (name for errand in errands.values() for _, name in errand.files)
    written_by_stores = {loss_file.beside(name).as_posix() for name in (*rebuilt, *members)}
    return {old: errand for old, errand in errands.items() if old not in written_by_stores}


def _originals(
    items: list[Item], workers: Workers
) -> tuple[dict[str, tuple[str, Format | None]], dict[str, tuple[tuple[str, str], ...]]]:
    """Each one's name and format, and the files of those that hold many.

    A store keeps its own name and format where another file has a name that it was made from.
    """
    unlisted = [item for item in items if item.is_store and not (item.entry and item.entry.verdict)]
    origins = dict(
        zip(
            unlisted,
            workers.map(_origin_of, [item.source for item in unlisted], lambda *_: None),
            strict=True,
        )
    )
    known, wishes, files = {format.name: format for format in formats.FORMATS}, {}, {}
    for item in items:
        name, format, members = "", "", tuple[str, ...]()
        if found := origins.get(item):
            name, format, members = found[0].name, found[0].format, found[1]
        elif entry := item.entry if item.entry and item.entry.is_finished else None:
            name, format, members = entry.original or entry.source, entry.format, entry.members
        name = naming.beside(item.name, name) if name else item.name
        wishes[item.name] = name, known.get(format) if format else item.format
        folder = posixpath.dirname(name) if format == formats.SERIES.name else name
        files[item.name] = tuple((member, join(folder, member)) for member in members if member)
    counts = Counter(name for name, _ in wishes.values())
    taken = {wishes[item.name][0] for item in items if item not in origins}
    for item in sorted(items, key=origins.__contains__):  # what the list has comes first
        if wishes[item.name][1] is formats.SERIES and item.kind is ItemKind.DATA:
            names = [name for _, name in files[item.name]]
            is_free = taken.isdisjoint(names)
            counts.update(names if is_free else [wishes[item.name][0]])
            taken.update(names if is_free else ())
    return {
        item.name: wishes[item.name] if counts[wishes[item.name][0]] == 1 else (item.name, item.format)
        for item in items
    }, files


def _origin_of(location: str, *_: object) -> tuple[Origin, tuple[str, ...]] | None:
    """For a store with a recipe. With it come the names of its files."""
    try:
        with formats.open_source(location, alone=True) as store:
            origin, recipe = Origin.of(stored := record.read(store)), Recipe.of(stored)
            return (origin, tuple(file.name for file in recipe.files)) if origin and recipe else None
    except Exception:  # it is reported when its turn comes
        return None


def files_of_a_series(location: str) -> tuple[str, ...]:
    """Their names, if this is the store of one."""
    found = _origin_of(location)
    return found[1] if found and found[0].format == formats.SERIES.name else ()


def chosen(errands: Errands, patterns: Sequence[str]) -> Errands:
    """The files that `--only` names, by either of their names. None at all if it is meant for arrays."""
    # Each key is a name in the archive, and the name of one of that store's files, or none for all of it.
    names: dict[tuple[str, str], tuple[str, ...]] = {}
    for old, errand in errands.items():
        names |= {(old, ""): (old, errand.name)} | {(old, member): (name,) for member, name in errand.files}
    found = {}
    for pattern in map(posixpath.normpath, patterns):
        keys = [key for key in names if pattern in names[key]] or [
            key for key in names if any(naming.matches(name, pattern) for name in names[key])
        ]
        # `img_00*` means some files of a series, although it also fits the name of their store.
        partly = {old for old, member in keys if member and errands[old].is_series}
        found[pattern] = [(old, member) for old, member in keys if member or old not in partly]
    wanted = {key for some in found.values() for key in some}
    if wanted and (idle := [pattern for pattern in found if not found[pattern]]):
        raise SettingsError(f"{idle[0]!r} matches no file in the archive")
    wanted |= {(loss_file.beside(old).as_posix(), "") for old, _ in wanted}
    some = {}
    for old, errand in errands.items():
        if (old, "") in wanted:
            some[old] = errand
        elif files := tuple(file for file in errand.files if (old, file[0]) in wanted):
            some[old] = dataclasses.replace(errand, files=files, is_a_choice=True)
    return _standing_alone(some, errands)


def relinked(errands: Errands, folders: list[Item], root: Place) -> tuple[Errands, list[Item]]:
    """A link out of the tree was archived as its data. It is a link again if it still leads somewhere."""
    links: Errands = {}
    for errand in (*(Errand(item, root, item.name) for item in folders), *errands.values()):
        item = errand.item
        if item.kind is not ItemKind.LINK and item.entry and item.entry.link and isinstance(root, Path):
            end = os.path.normpath(os.path.join(os.path.realpath(str(errand.target.parent)), item.entry.link))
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
        if (
            first in every
            and errand.item.entry
            and (member := errand.item.entry.member)
            and every[first].files
        ):
            if first not in some or member not in dict(some[first].files):
                result[old] = dataclasses.replace(
                    every[first], name=errand.name, files=((member, errand.name),)
                )
        elif first in every and first not in some and every[first].item.kind is ItemKind.DATA:
            result[old] = dataclasses.replace(every[first], name=errand.name)
    return result
