"""`verify`: finding the pairs or stores to check."""

from __future__ import annotations

import functools
import itertools
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nextpix.convert import formats, places
from nextpix.convert.batch import deciding, naming, original_names
from nextpix.convert.batch.contents import CONTENTS, Entry, State
from nextpix.convert.batch.errands import CHANGED_COPY, as_bug
from nextpix.convert.batch.isolation import Workers, by_size
from nextpix.convert.batch.joining import Joining
from nextpix.convert.batch.lists import Lists
from nextpix.convert.batch.protection import protect
from nextpix.convert.batch.tree import Item, ItemKind, Location, Tree, is_tree, item_for, locations
from nextpix.convert.content.nodes import Note, join
from nextpix.convert.content.origin import Verdict
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.convert.progress import Progress, Watch, watching
from nextpix.convert.reports import FileCheck, Verification
from nextpix.convert.verify.pairs import Pair, check_pair, without_links
from nextpix.convert.write.workspace import SUFFIX, has_workspace
from nextpix.errors import NextpixError, SettingsError
from nextpix.runtime import system

if TYPE_CHECKING:
    from nextpix.convert.verify.plot import Sheet


def verify(
    source: Location | Sequence[Location],
    target: Location | None = None,
    *,
    plot: Location | None = None,
    jobs: int | None = None,
    max_memory: int | str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """`verify(source, target)` compares data and metadata; `verify(target)` uses the stored digest.

    Both take trees as `convert` does. `plot` names a picture of the originals, results and differences.
    Damage and differences do not raise: test the result's `ok`.
    """
    options, sheet = Options.of(jobs=jobs, max_memory=max_memory), None
    if plot is not None:
        if target is None:
            raise SettingsError("a plot needs both the source and the target")
        from nextpix.convert.verify.plot import Sheet

        sheet = Sheet(Path(plot))
    with listing.pinned([*locations(source), *locations(target or ())]), watching(progress) as watch:
        if target is None:
            files = [file for root in locations(source) for file in _check_alone(root, options, watch)]
        else:
            files = _check_against(locations(source), places.plain(target), options, watch, sheet)
    if not files:
        raise SettingsError("found nothing to verify")
    if sheet is not None:
        sheet.save()
    return Verification(not any(file.problems or file.unverified for file in files), files)


def _check_all(
    pairs: list[Pair], options: Options, watch: Watch, sheet: Sheet | None = None
) -> list[FileCheck]:
    def after_crash(pair: Pair, how: str) -> FileCheck:
        again = without_links(pair)
        return (
            check_pair(again, options, watch)
            if again
            else FileCheck(pair.source or None, pair.target, problems=[Note("", how)])
        )

    results: dict[int, FileCheck] = {}
    check = functools.partial(_check_one_of_many, sheet=sheet)
    with Workers(options, watch, in_this_process=sheet is not None) as workers:
        for numbers, side_by_side in by_size(
            range(len(pairs)), lambda k: [pairs[k].source or pairs[k].target]
        ):
            checked = workers.map(check, [pairs[k] for k in numbers], after_crash, side_by_side)
            results |= zip(numbers, checked, strict=True)
    return [results[number] for number in range(len(pairs))]


def _check_one_of_many(pair: Pair, options: Options, watch: Watch, sheet: Sheet | None) -> FileCheck:
    try:
        return check_pair(pair, options, watch, sheet)
    except Exception as error:  # the others must go on
        return FileCheck(pair.source or None, pair.target, unverified=[Note("", as_bug(error))])


def _check_alone(root: str, options: Options, watch: Watch) -> list[FileCheck]:
    if not is_tree(root):
        item = item_for(root)
        if item.is_listed_copy:
            return [
                FileCheck(
                    None,
                    root,
                    problems=[Note("", fault)] if (fault := _unlike_its_entry(item)) else [],
                    verdict=Verdict.COPIED,
                )
            ]
        return [check_pair(Pair("", root, entry=item.entry, root=root), options, watch)]
    tree = Tree([root])
    lists = {
        name: FileCheck(None, str(contents.path), problems=list(contents.damage))
        for name, contents in tree.lists.items()
    }
    for name, contents in tree.lists.items():
        lists[name].unverified += (
            [] if contents.entries else [Note("", "lists no file, so a lost one would not show")]
        )
    pairs, others, no_list = [], [], FileCheck(None, root)
    for item in tree.items:
        entry, above = item.entry, (*(parent.as_posix() for parent in Path(item.name).parents), "")
        its_list = next((lists[name] for name in above if name in lists), None) or no_list
        if entry and item.kind is not ItemKind.FOLDER:
            if its_list is no_list:  # its list lies further up
                lists[""] = its_list
            if not entry.is_finished:
                its_list.unverified.append(
                    Note(item.name, "failed or was not finished; run the conversion again")
                )
            elif fault := _unlike_its_entry(item):
                its_list.problems.append(Note(item.name, fault))
                continue
            its_list.unverified += (
                [Note(item.name, f"its source {entry.altered}")]
                if entry.altered and item.is_listed_copy
                else []
            )
        if item.error or (item.doubt and not item.is_listed_copy):
            others.append(FileCheck(None, item.source, problems=[Note("", item.error or item.doubt or "")]))
        elif entry and item.is_listed_copy:
            others += (
                [FileCheck(None, item.source, verdict=entry.verdict, reason=entry.reason or None)]
                if entry.verdict
                else []
            )
        elif item.kind is ItemKind.DATA and isinstance(item.format, StoreFormat):
            pairs.append(Pair("", item.source, True, entry, root=root))
        elif item.kind is ItemKind.DATA and entry is None:
            its_list.notes.append(Note(item.name, "is not in the list, and was not checked"))
    if pairs and not lists:
        doubt = f"has no list {CONTENTS}, so only its stores were checked, and a lost one would not show"
        others.append(FileCheck(None, root, notes=[Note("", doubt)]))
    return [*lists.values(), *others, *_check_all(pairs, options, watch)]


def _unlike_its_entry(item: Item) -> str | None:
    """A store need only be there, since it has a record of its own."""
    assert item.entry is not None
    if item.kind is ItemKind.LOST:
        return "has been lost"
    try:
        if item.entry.state == State.LINK:
            is_same = item.link == item.entry.checksum
        elif item.kind is ItemKind.LINK:
            is_same = False
        else:
            is_same = (
                isinstance(item.format, StoreFormat)
                if item.is_listed_store
                else places.checksum_of(item.source) == item.entry.checksum
            )
    except (NextpixError, OSError) as error:
        return str(error)
    return None if is_same else item.doubt or CHANGED_COPY


def _check_against(
    sources: list[str], target: str, options: Options, watch: Watch, sheet: Sheet | None
) -> list[FileCheck]:
    if not places.is_url(target) and not places.exists(target):
        unfinished = f"; its conversion is unfinished, see {target}{SUFFIX}" * has_workspace(
            places.place(target)
        )
        raise SettingsError(f"{target} does not exist{unfinished}")
    if not is_tree(target) or (len(sources) == 1 and formats.by_suffix(target)):
        if len(sources) > 1:
            raise SettingsError(f"with several sources the target must be a folder, not {target}")
        protect(
            sources, [] if places.is_url(target) else [places.place(target)]
        )  # or a file would vouch for itself
        pair = Pair(
            sources[0],
            target,
            False,
            item_for(target).entry,
            sources,
            target,
            item_for(sources[0]).listed_checksum,
        )
        return [check_pair(pair, options, watch, sheet)]
    tree = Tree(sources)
    contents = Lists(places.place(target)).look_into(tree.folders)
    tree.items = Joining(tree.items, contents).items()
    listed, taken = deciding.by_source(contents), {item.name for item in tree.items}
    damaged = [one for one in (contents.own, *tree.lists.values()) if one.damage]
    results: list[FileCheck | Pair] = [FileCheck(None, str(one.path), problems=one.damage) for one in damaged]
    doubts: dict[str, Note] = {}
    for item in tree.items:
        if item.kind is ItemKind.FOLDER:
            continue
        name = listed[item.name][0] if item.name in listed else _name_in(target, item, taken)
        entry, path = contents.entries.get(name), places.join(target, name)
        if not places.lexists(path) and _series_beside(item, os.path.dirname(path)):
            path = os.path.dirname(path)
        entry = entry if entry and entry.is_finished else None
        if item.error or item.kind is ItemKind.LOST:
            results.append(
                FileCheck(
                    item.source, path, problems=[Note("", f"{item.source}: {item.error or 'has been lost'}")]
                )
            )
        elif _are_links(item, path):
            results.append(_check_link(item, path, entry))
        else:
            results.append(
                Pair(
                    item.source,
                    path,
                    True,
                    entry,
                    sources,
                    target,
                    item.listed_checksum,
                    source_link=item.link,
                )
            )
            if (
                entry
                and entry.source == posixpath.basename(item.name)  # or it was made of an earlier store
                and entry.status
                and item.status
                and not item.entry
                and item.kind is ItemKind.DATA
                and (entry.status.mode ^ item.status.mode) & system.KEPT_PERMISSIONS
            ):
                doubts[item.source] = Note(
                    "", "has other permissions than its archive records; run the conversion again"
                )
    pairs = [one for one in results if isinstance(one, Pair)]
    protect(
        [item.source for item in tree.items if item.kind is not ItemKind.LINK],
        [places.place(one.target) for one in pairs if not os.path.islink(one.target)],
        [places.place(target)],
    )
    checked = iter(_check_all(pairs, options, watch, sheet))
    files = [next(checked) if isinstance(one, Pair) else one for one in results]
    for file in files:
        file.unverified += [doubts[file.source]] if file.source in doubts else []
    return files


def _name_in(target: str, item: Item, taken: set[str]) -> str:
    """Where no list tells: the target is from release 0.1.0, or is what `restore` wrote."""
    original = item.entry and (item.entry.original or item.entry.source)
    names = [join(posixpath.dirname(item.name), original)] if original else []
    by_format = [
        list(itertools.islice(naming.candidates(item.name, format), 2))
        for format in formats.FORMATS
        if format.suffixes
    ]
    names += [
        item.name,
        *(name for rank in (1, 0) for both in by_format if (name := both[rank]) not in taken),
    ]
    return next((name for name in names if places.lexists(places.join(target, name))), item.name)


def _series_beside(item: Item, folder: str) -> bool:
    """Whether it is the store of a series, whose files `restore` has put in this folder."""
    members = original_names.files_of_a_series(item.source) if item.is_store else ()
    return any(places.lexists(places.join(folder, name)) for name in members)


def _are_links(item: Item, path: str) -> bool:
    """Release 0.1.0 made a store of a link to a TIFF, and a link out of the tree is archived as its data."""
    return (
        item.kind is ItemKind.LINK and not item.same_as and (os.path.islink(path) or not places.exists(path))
    )


def _check_link(item: Item, path: str, entry: Entry | None) -> FileCheck:
    result = FileCheck(item.source, path, verdict=Verdict.COPIED, reason="it is a symbolic link")
    text = os.readlink(path) if os.path.islink(path) else None
    if places.is_object(path) and entry and entry.state == State.LINK:
        text = entry.checksum
    original = item.entry.link if item.entry and item.entry.link else item.link
    if entry and entry.source:
        is_same = (entry.link, entry.checksum) == (original, text)
    else:
        is_same = text in (
            original,
            item.link,
            item.leads_to is not None and naming.relative(item.leads_to, item.name),
        )
    result.problems += (
        [] if is_same else [Note("", "differs from its source" if places.lexists(path) else "is missing")]
    )
    return result
