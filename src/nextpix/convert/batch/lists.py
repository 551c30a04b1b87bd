"""All the lists that speak of one place. A folder of an archive may have been a command's target too."""

from __future__ import annotations

import functools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from nextpix.convert import places
from nextpix.convert.batch.contents import CONTENTS, ROOT, Contents, Entry, State
from nextpix.convert.content.nodes import join
from nextpix.convert.objects.session import unless_denied
from nextpix.convert.places import Place


class Lists:
    """For what lies in `root`, by its names there. The list that is nearest to a file counts."""

    def __init__(self, root: Place) -> None:
        self.root, self.own = root, Contents(root)
        self.entries: dict[str, Entry] = {}
        self._elsewhere: dict[str, list[tuple[Contents, str]]] = defaultdict(list)
        self._outside: dict[str, tuple[str, Entry]] = {}  # links into `root`, with the names they lead to
        for folder, path in _lists_above(root / CONTENTS):
            if inside := path.rpartition("/")[0]:
                outer = Contents(folder)
                self._take(outer, {name: join(inside, name) for name in outer.under(inside) if name != ROOT})
                for name, first, entry in _hard_links(outer.entries):
                    if first.startswith(inside + "/") and not name.startswith(inside + "/"):
                        self._outside[posixpath.relpath(name, inside)] = first[len(inside) + 1 :], entry
        self.entries |= self.own.entries

    def further_names(self) -> dict[str, dict[str, Entry]]:
        """For each target, the hard links of its source that are only links to it."""
        found: dict[str, dict[str, Entry]] = defaultdict(dict)
        outside = ((name, first, entry) for name, (first, entry) in self._outside.items())
        for name, first, entry in (*_hard_links(self.entries), *outside):
            found[first][name] = entry
        return found

    def look_into(self, folders: Iterable[str]) -> Lists:
        """Adds the lists of these folders in `root`."""
        root = self.root
        names = sorted(filter(None, folders))
        names = names if names and root.is_dir() else []
        has_a_list = places.map_for(root)(lambda name: (root / name / CONTENTS).is_file(), names)
        for folder in (name for name, is_there in zip(names, has_a_list, strict=True) if is_there):
            inner = Contents(root / folder)
            self._take(inner, {join(folder, name): name for name in inner.entries if name != ROOT})
        return self

    def _take(self, other: Contents, its_names: dict[str, str]) -> None:
        for name, there in its_names.items():
            self.entries[name] = other.entries[there]
            self._elsewhere[name].append((other, there))

    def append(self, entries: dict[str, Entry]) -> None:
        self.own.append(entries)
        self.amend(entries)

    def amend(self, entries: dict[str, Entry]) -> None:
        """In each list that has these names already, so that none contradicts another."""
        changes: dict[Contents, dict[str, Entry]] = defaultdict(dict)
        for name, entry in entries.items():
            for other, there in [(self.own, name), *self._elsewhere.get(name, ())]:
                changes[other] |= {there: entry} if there in other.entries else {}
            self.entries[name] = entry
            if entry.state == State.DROPPED:
                del self.entries[name]
        for other, changed in changes.items():
            other.append(changed)


def _hard_links(entries: dict[str, Entry]) -> Iterator[tuple[str, str, Entry]]:
    """Those that have no data of their own, each with its first name."""
    for name, entry in entries.items():
        if entry.same_as and entry.state == State.LINK:
            yield name, posixpath.normpath(join(posixpath.dirname(name), entry.same_as)), entry


def listed_at(location: places.AnyPlace) -> dict[str, Entry]:
    """What the lists above a location have of it, under the name `ROOT`, and of all that is in it."""
    entries: dict[str, Entry] = {}
    for folder, path in _lists_above(location):
        about = places.lstat(str(folder / CONTENTS))
        entries |= _as_it_is(folder, about.st_ino, about.st_size, about.st_mtime_ns, about.st_mode).under(
            path
        )
    return entries


@functools.lru_cache(maxsize=4)  # a command may be given each of an archive's stores
def _as_it_is(folder: Place, *stamp: int) -> Contents:
    return Contents(folder)


def _lists_above(location: places.AnyPlace) -> list[tuple[Place, str]]:
    """The folders that have one, the nearest last, each with the location's name in it."""
    spelled, found = places.spelled_out(location), dict[object, tuple[Place, str]]()
    for path in dict.fromkeys(
        [spelled, places.spelled_out(spelled.parent, follow_links=True) / spelled.name]
    ):
        with unless_denied():
            for folder in (folder for folder in path.parents if places.is_file(folder / CONTENTS)):
                found.setdefault(places.identity(folder), (folder, places.below(path, folder)))
    return sorted(found.values(), key=lambda pair: -pair[1].count("/"))
