"""Deciding, from names and formats alone, what is to become of each thing in a batch that is converted."""

from __future__ import annotations

import dataclasses
import os
import posixpath
from collections.abc import Mapping

from nextpix.convert import formats, places
from nextpix.convert.batch import naming
from nextpix.convert.batch.contents import Entry, State
from nextpix.convert.batch.errands import Errand
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.tree import Item, ItemKind
from nextpix.convert.content.nodes import join
from nextpix.convert.formats.format import Format
from nextpix.convert.options import Options


def by_source(contents: Lists) -> dict[str, tuple[str, Entry]]:
    """Each entry and its name, by the name that its source has in the batch."""
    return {
        join(posixpath.dirname(name), entry.source): (name, entry)
        for name, entry in contents.entries.items()
        if entry.source and entry.state != State.FOLDER
    }


def holders(listed: Mapping[str, tuple[str, Entry]]) -> dict[str, str]:
    """For each file that is listed in a series, the name of that series in the batch."""
    return {
        naming.beside(label, member): label
        for label, (_, entry) in listed.items()
        for member in entry.source_members
    }


def errands_for(items: list[Item], contents: Lists, options: Options) -> dict[str, Errand]:
    """HDF5 files and zarr stores keep their names and formats, so that links to them still resolve."""
    items = [item for item in items if item.kind is not ItemKind.FOLDER]
    by_name, listed = {item.name: item for item in items}, by_source(contents)
    reasons = {item.name: reason_to_copy(item, options) for item in items}
    targets: dict[str, Format] = {}
    renamed: dict[str, Format] = {}
    for item in items:  # a link goes by what it leads to, even if that has been removed
        name = item.same_as or (item.leads_to if item.kind is ItemKind.LINK else None) or item.name
        if (data := by_name.get(name)) and data.format and not reasons[name]:
            targets[item.name] = formats.store_for(data.format, options.to)
            renamed |= {item.name: targets[item.name]} if targets[item.name] is not data.format else {}
        elif (
            data is None
            and name in listed
            and listed[name][0] != name
            and (format := formats.by_suffix(listed[name][0]))
        ):
            renamed[item.name] = format
    taken = [*by_name, *(name for name, entry in contents.entries.items() if entry.state == State.FOLDER)]
    earlier_names = {source: name for source, (name, _) in listed.items()}
    names = naming.new_names(renamed, taken, earlier_names, options.layout == "ome")
    errands, further_names = {}, contents.further_names()
    for item in items:
        name, reason = names.get(item.name, item.name), reasons[item.name]
        if len(os.fsencode(posixpath.basename(name))) > places.LONGEST_NAME:
            name, reason = item.name, "its name would become too long"
        earlier = listed.get(item.name)
        earlier = earlier if earlier and earlier[1].is_finished else None
        left = tuple(
            entry
            for link, entry in (further_names.get(earlier[0], {}) if earlier else {}).items()
            if entry.removed or naming.beside(link, entry.source) not in by_name
        )
        errands[item.name] = Errand(
            _unless_taken(item, contents.entries),
            contents.root,
            name,
            targets.get(item.name),
            reason,
            earlier,
            further_names=left,
        )
    return errands


def reason_to_copy(item: Item, options: Options) -> str | None:
    if item.members:  # it is made only of files that are to be converted
        return None
    if any(naming.matches(item.name, pattern) for pattern in options.exclude):
        return "it is excluded"
    if item.format is None:
        return item.doubt or "it is in no format that nextpix converts"
    is_asked_for = options.to is not None or item.source in options.roots
    return None if is_asked_for else item.format.reason_to_copy(posixpath.basename(item.name).lower())


def _unless_taken(item: Item, entries: Mapping[str, Entry]) -> Item:
    entry = entries.get(item.name)
    if entry is None or not entry.is_finished or entry.source in ("", posixpath.basename(item.name)):
        return item
    return dataclasses.replace(
        item, error=f"the archive has {entry.source} under this name; rename one of them"
    )
