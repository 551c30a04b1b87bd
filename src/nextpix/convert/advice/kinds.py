"""The files of a tree by kind. Those whose names differ only in a number share one line of advice."""

import glob
import re
from dataclasses import dataclass
from fnmatch import filter as matching
from os.path import commonprefix

from nextpix.convert import lossy, places
from nextpix.convert.batch.tree import Item
from nextpix.convert.options import Options

_NUMBER = re.compile(r"([0-9]+)")
_BEFORE_A_CHANNEL = re.compile(r"(?<![a-z])(c|ch|channel|w|b|band)[_-]?$", re.IGNORECASE)


@dataclass(frozen=True)
class FileKind:
    items: list[Item]
    name: str  # of its one file, or a pattern that matches all of its files and no others
    is_pattern: bool


def kinds_among(items: list[Item], options: Options) -> list[FileKind]:
    files = {
        item: [lossy.path_in_tree(path, options.roots) for path in places.files_of(item.source)]
        for item in items
    }
    everything = [name for names in files.values() for name in names]
    alike: dict[tuple[object, ...], list[Item]] = {}
    for item, names in files.items():
        alike.setdefault((item.format, *_without_counters(names[0])), []).append(item)

    def kinds_of(members: list[Item]) -> list[FileKind]:
        names = [name for item in members for name in files[item]]
        if len(names) == 1:
            return [FileKind(members, names[0], False)]
        for pattern in _patterns(names):
            if set(matching(everything, pattern)) == set(names):
                return [FileKind(members, pattern, True)]
        if len(members) > 1:
            return [kind for item in members for kind in kinds_of([item])]
        return [FileKind(members, "", True)]

    return [kind for members in alike.values() for kind in kinds_of(members)]


def _without_counters(name: str) -> list[str]:
    """A channel's or a band's number stays, since those differ in their noise."""
    parts = _NUMBER.split(name)
    return [part for k, part in enumerate(parts) if k % 2 == 0 or _BEFORE_A_CHANNEL.search(parts[k - 1])]


def _patterns(names: list[str]) -> list[str]:
    """Each matches all of them. The most readable come first."""
    split = [_NUMBER.split(name) for name in names]
    if len({tuple(parts[::2]) for parts in split}) > 1:
        start = commonprefix(names)  # noqa: RUF071
        end = commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
        return [f"{glob.escape(start)}*{glob.escape(end)}"]

    def spelled(column: tuple[str, ...], loose: str, counts_digits: bool) -> str:
        if len(set(column)) == 1:
            return glob.escape(column[0])
        is_even = counts_digits and len(set(map(len, column))) == 1
        return "[0-9]" * len(column[0]) if is_even else loose

    columns = list(zip(*split, strict=True))
    return [
        "".join(spelled(column, loose, counts_digits) for column in columns)
        for counts_digits in (False, True)
        for loose in ("[0-9]*", "*[0-9]")
    ]
