"""Which source goes to which target, for one file, many, or a tree."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.batch.protection import protect, reached_from
from nextpix.convert.content.nodes import reading
from nextpix.convert.formats import detect, unknown_format
from nextpix.convert.write.workspace import SUFFIX
from nextpix.errors import NextpixError, SettingsError

_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
_SUFFIX_BY_FORMAT = {"hdf5": ".h5", "zarr": ".zarr", "tiff": ".ome.tif"}
# A file with one of these that cannot be opened is damaged. Other suffixes also have older, other formats.
_MUST_BE_READABLE = (".h5", ".hdf5", ".he5", ".nc4", ".cxi", ".h5ad", ".tif", ".tiff", ".npy", ".npz")
_OLDER_FORMATS = {".nc": (b"CDF",), ".nxs": (b"\x0e\x03\x13\x01", b"<")}

CONTENTS = ".nextpix-contents"
NOT_A_STORE = "it is not a zarr store: its root has no zarr.json, .zgroup or .zarray"

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Item:
    source: str
    target: Path
    format: str  # hdf5, zarr or tiff; or "file", "folder" or "link" for what is kept as it is
    alone: bool = False  # one of a batch, whose other files are converted by themselves
    error: str | None = None
    url: str | None = None  # in place of `target`, which only `verify` allows

    @property
    def is_converted(self) -> bool:
        return self.format in _SUFFIX_BY_FORMAT


def format_of(target: Path) -> str | None:
    format = formats.by_suffix(target)
    return format.name if format else None


def kind_of(location: str) -> str | None:
    format = detect(location)
    return format.name if format else None


def locations(sources: Location | Sequence[Location]) -> list[str]:
    return [places.plain(one) for one in ([sources] if isinstance(sources, (str, os.PathLike)) else sources)]


def sources_under(location: Location) -> Iterator[Item]:
    """A source, or each file and store in a tree, with its own kind as `format`."""
    location = places.plain(location)
    with reading(location):
        kind = kind_of(location)
    if kind != "folder":
        return iter([Item(location, Path(), kind or "file")])
    if (item := _item(location, Path())).error:
        return iter([item])
    return (item for item in _tree(location, Path(), location, ()) if item.format not in ("folder", "link"))


def lay_out(
    sources: Location | Sequence[Location], target: Location, to: str | None, restoring: bool = False
) -> list[Item]:
    """A batch is laid out under `target`; then every item is `alone`."""
    listed = locations(sources)
    if not listed:
        raise SettingsError("give at least one source and a target")
    if places.is_url(os.fspath(target)):
        raise SettingsError(
            "the target must be a local path, which can be given its name in one step; upload it afterwards"
        )
    path = Path(target)
    path = path.resolve() if path.name in ("", "..") else path
    if len(listed) == 1:
        with reading(listed[0]):
            kind = kind_of(listed[0])
        if format := _single_format(listed[0], kind, os.fspath(target), path, to):
            return [Item(listed[0], path, format)]
        if kind == "folder":
            return _named(list(_tree(listed[0], path, listed[0], ())), to, restoring, ())
        if kind is None:
            raise unknown_format(listed[0])
    elif format_of(path) and not (path.is_dir() and kind_of(str(path)) == "folder"):
        raise SettingsError(f"with several sources the target must be a folder, not {path}")
    items: list[Item] = []
    for source in listed:
        item = _item(source, path / places.name_of(source))
        if item.format == "folder":
            items += _tree(source, item.target, source, ())
        else:
            items.append(item)
    items = _named(items, to, restoring, set(listed))
    for name, count in Counter(item.target for item in items if item.format != "folder").items():
        if count > 1:
            raise SettingsError(
                f"several sources would become {name}; convert the folder that holds them instead"
            )
    return items


def _single_format(source: str, kind: str | None, text: str, target: Path, to: str | None) -> str | None:
    """The format of a target that is one store; None if the target is a folder to put things in."""
    by_suffix = format_of(target)
    if by_suffix and to not in (None, by_suffix):
        raise SettingsError(f"{target} is named as {by_suffix}, but the format asked for is {to}")
    if by_suffix or kind in ("folder", None):
        return by_suffix
    if target.is_dir() and kind_of(str(target)) == "zarr":
        return "zarr"
    if target.is_dir() or text.endswith(("/", os.sep)) or not (target.suffix or to or target.exists()):
        return None
    if to is None and (kind not in ("hdf5", "zarr") or target.suffix.lower() != Path(source).suffix.lower()):
        raise SettingsError(f"cannot tell the format of {target}; end its name in .zarr or .h5, or give --to")
    return to or kind


def _tree(folder: str, target: Path, root: str, above: tuple[str, ...]) -> Iterator[Item]:
    yield Item(folder, target, "folder", True)
    above = (*above, os.path.realpath(folder))
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Item(folder, target, "file", True, f"cannot list it: {error.strerror}")
        return
    for name in names:
        source = os.path.join(folder, name)
        if name.endswith(SUFFIX):
            yield Item(
                source, target / name, "file", True, "it is an unfinished conversion; finish or delete it"
            )
            continue
        item = _item(source, target / name)
        leads_back = places.is_inside(source, root) or os.path.realpath(source) in above
        keeps_its_name = item.format in ("folder", "file", "hdf5", "zarr")
        if os.path.islink(source) and (not os.path.exists(source) or (leads_back and keeps_its_name)):
            yield Item(source, target / name, "link", True)
        elif item.format == "folder":
            yield from _tree(source, item.target, root, above)
        else:
            yield _unless_better_as_it_is(item) if item.format == "tiff" else item


def _unless_better_as_it_is(item: Item) -> Item:
    """Camera raw files and slide scans are TIFF inside, but hold more than its tags say."""
    from nextpix.convert.formats.tiff.source import would_grow

    try:
        with reading(item.source):
            is_kept = not item.source.lower().endswith(_TIFF_SUFFIXES) or would_grow(item.source)
    except NextpixError as error:
        return replace(item, error=str(error))
    return replace(item, format="file") if is_kept else item


def _item(source: str, target: Path) -> Item:
    """With the kind of the source in place of the target's format."""
    try:
        with reading(source):
            kind = kind_of(source)
            error = None if kind else _why_unreadable(source)
        if kind == "folder" and source.lower().rstrip("/").endswith(".zarr"):
            kind, error = None, NOT_A_STORE
    except (NextpixError, OSError) as failure:
        kind, error = None, str(failure)
    return Item(source, target, kind or "file", True, error)


def _why_unreadable(source: str) -> str | None:
    name = places.name_of(source).lower()
    suffix = os.path.splitext(name)[1]
    if not places.is_url(source) and not os.path.isfile(source):
        return "it is not a regular file"
    if name.startswith("._") or suffix not in (*_MUST_BE_READABLE, *_OLDER_FORMATS):
        return None
    with places.open_binary(source) as file:
        is_older = file.read(4).startswith(_OLDER_FORMATS.get(suffix, ()))
    return None if is_older else f"it is damaged, or not the {suffix} file that its name says"


def _named(items: list[Item], to: str | None, restoring: bool, given: Container[str]) -> list[Item]:
    """HDF5 files and zarr stores keep their names and formats, so that links to them still resolve."""

    def placed(item: Item) -> Item:
        kind = item.format
        is_store = kind in ("hdf5", "zarr")
        if kind in ("file", "folder", "link") or (is_store and to in (None, kind)):
            return item
        if (restoring and not is_store) or (kind == "picture" and item.source not in given and to is None):
            return replace(item, format="file")
        stem = item.target.with_suffix("")
        stem = stem.with_suffix("") if stem.suffix.lower() == ".zarr" else stem
        return replace(
            item, target=stem.with_name(stem.name + _SUFFIX_BY_FORMAT[to or "zarr"]), format=to or "zarr"
        )

    items = [item for item in items if item.target.name != CONTENTS]  # it describes only its own tree
    renamed = [placed(item) for item in items]
    uses = Counter(item.target for item in renamed)
    # a.tif and a.npy cannot both become a.zarr.
    return [
        replace(new, target=old.target.with_name(old.target.name + _SUFFIX_BY_FORMAT[new.format]))
        if uses[new.target] > 1 and new.target != old.target
        else new
        for old, new in zip(items, renamed, strict=True)
    ]


def protect_sources(items: list[Item], follow_links: bool = False) -> None:
    sources = [item.source for item in items if item.format != "link"]
    sources += [
        file for item in items if item.is_converted and follow_links for file in reached_from(item.source)
    ]
    protect(
        sources,
        [item.target for item in items if item.format not in ("folder", "link")],
        [item.target for item in items if item.format == "folder"],
    )


def link_text(link: str) -> str:
    """Relative, so that the copy of a link leads to the copy of its file, not to the original."""
    if not os.path.exists(link):
        return os.readlink(link)
    return os.path.relpath(os.path.realpath(link), os.path.realpath(os.path.dirname(link)))


def same_content(item: Item) -> bool:
    """For a side file or a symbolic link."""
    if item.format == "link":
        return item.target.is_symlink() and os.readlink(item.target) == link_text(item.source)
    if not item.target.is_file():
        return False
    with places.open_binary(item.source) as original, open(item.target, "rb") as copy:
        while part := original.read(1 << 22):
            if part != copy.read(len(part)):
                return False
        return not copy.read(1)
