"""Whether a target is one store or a folder of many, and what each file is called in such a folder."""

from __future__ import annotations

import functools
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.batch.tree import Item, ItemKind, is_tree
from nextpix.convert.content.nodes import reading
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.convert.formats.series.finding import plain_name
from nextpix.convert.places import Place
from nextpix.errors import SettingsError
from nextpix.runtime import system


def target_path(sources: list[str], target: str) -> Place:
    if not sources:
        raise SettingsError("give at least one source and a target")
    if places.is_url(target):
        raise SettingsError("the target must be a local path or an s3:// URL")
    path = places.place(target)
    return path.resolve() if isinstance(path, Path) and path.name in ("", "..") else path


def is_one_target(sources: list[str], text: str, to: str | None) -> bool:
    """Or else it is a folder to put things in."""
    target, by_suffix = places.place(text), formats.by_suffix(text)
    if places.is_object(target) and not target.name:  # a bucket
        return False
    if len(sources) > 1:
        if by_suffix and not (target.is_dir() and is_tree(text)):
            raise SettingsError(f"with several sources the target must be a folder, not {target}")
        return False
    if by_suffix and to not in (None, by_suffix.name):
        raise SettingsError(f"{target} is named as {by_suffix.name}, but the format asked for is {to}")
    if places.lexists(sources[0]) and is_tree(sources[0]):
        return by_suffix is not None
    if by_suffix or (target.is_dir() and not is_tree(text)):
        return True
    return not (target.is_dir() or text.endswith(("/", os.sep))) and bool(
        target.suffix or to or target.exists()
    )


def format_of(source: str, target: Place, to: str | None) -> Format | None:
    """Of a target that is one file or store, as far as the names tell."""
    with reading(source):
        own = formats.detect(source)
    if own is None:
        raise formats.unknown_format(source)
    if format := formats.by_suffix(target) or (formats.detect(str(target)) if target.is_dir() else None):
        return format
    if to is not None:
        return formats.named(to)
    return (
        own if isinstance(own, StoreFormat) and target.suffix.lower() == Path(source).suffix.lower() else None
    )


def refuse_duplicates(items: Iterable[Item], root: Place, fold: Callable[[str], str] = str) -> None:
    items = list(items)
    counts = Counter(fold(item.name) for item in items)
    for item in items:
        if counts[fold(item.name)] > 1 and item.kind is not ItemKind.FOLDER:
            raise SettingsError(
                f"several sources would become {root / item.name}; convert the folder that holds them instead"
            )


def candidates(name: str, format: Format, is_ome: bool = False) -> Iterator[str]:
    """Names in that format, best first: a.zarr, a.tif.zarr, a.tif.2.zarr and so on."""
    name = plain_name(name)
    ending = ".ome.zarr" if is_ome and format is formats.ZARR else format.suffixes[0]
    stem = posixpath.splitext(name[:-3] if name.lower().endswith(".gz") else name)[0]
    inner, suffix = posixpath.splitext(stem)
    is_doubled = suffix.lower() == formats.ZARR.suffixes[0] or ending.startswith(f"{suffix.lower()}.")
    yield (inner if suffix and is_doubled else stem) + ending
    yield name + ending
    yield from (f"{name}.{number}{ending}" for number in range(2, 1000))


def new_names(
    wanted: Mapping[str, Format], taken: Iterable[str], earlier: Mapping[str, str], is_ome: bool = False
) -> dict[str, str]:
    """For files that change their format. Each keeps the name that an earlier run gave it, if that fits."""
    names = {
        name: earlier[name]
        for name, format in wanted.items()
        if earlier.get(name, name) != name and formats.by_suffix(earlier[name]) is format
    }
    fold = system.NAME_RULES.fold
    used = set(map(fold, {*taken, *earlier.values()}))
    choices = functools.partial(candidates, is_ome=is_ome)
    best = Counter(fold(next(choices(name, format))) for name, format in wanted.items() if name not in names)
    for name, format in wanted.items():
        if name not in names:
            own = next(choices(name, format))
            names[name] = next(
                one
                for one in choices(name, format)
                if fold(one) not in used and best[fold(one)] == (one == own)
            )
            used.add(fold(names[name]))
    return names


def matches(name: str, pattern: str) -> bool:
    """A pattern names a path in the tree, a folder on the way to it, or the last part of either."""
    pattern, parts = posixpath.normpath(pattern).strip("/"), name.split("/")
    spellings = [*parts, *("/".join(parts[:end]) for end in range(2, len(parts) + 1))]
    return any(one == pattern or fnmatchcase(one, pattern) for one in spellings)


def beside(name: str, other: str) -> str:
    """`other`, in the folder of a name in a batch."""
    return posixpath.join(posixpath.dirname(name), other)


def relative(name: str, seen_from: str) -> str:
    """The way from the folder of one name in a batch to another name."""
    return posixpath.relpath("/" + name, "/" + posixpath.dirname(seen_from))
