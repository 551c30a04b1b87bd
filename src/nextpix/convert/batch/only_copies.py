"""A target whose source was removed is never replaced. Its list or its own record says that it was."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator

from nextpix.convert import formats, places
from nextpix.convert.batch.contents import CONTENTS, ROOT, Contents, Entry
from nextpix.convert.batch.lists import listed_at
from nextpix.convert.content import record
from nextpix.convert.content.origin import Origin
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.zarr import hidden
from nextpix.convert.places import Place
from nextpix.errors import NextpixError, SettingsError


def refuse(target: Place, checksum: str = "", listed: Entry | None = None) -> None:
    """Before a target is replaced by what is made of a source with this checksum."""
    if not places.lexists(target):
        return
    own = [target] if source_of(target, listed) not in ("", checksum) else []
    for path in own or _inside(target):
        raise SettingsError(f"{path} is the only copy of a source that was removed, so it is not replaced")


def refuse_shared(target: Place, checksum: str, further_names: Iterable[Entry]) -> None:
    """Other content would also become that of these hard links, which are not being converted."""
    for entry in further_names:
        if entry.source_checksum != checksum and places.lexists(target):
            raise SettingsError(
                f"{target} is also the only copy of {entry.source}, which was a hard link, so it is not "
                "replaced; restore that name, and convert the folder with both files in it"
            )


def refuse_any(target: Place) -> None:
    """Before one target is replaced by something else. It reads the lists around it."""
    if places.lexists(target):
        refuse(target, listed=listed_at(target).get(ROOT))


def source_of(target: Place, listed: Entry | None = None) -> str:
    """The checksum of the removed source that a target stands for. Empty if there is none."""
    if listed and listed.removed:
        return listed.source_checksum or listed.checksum
    with contextlib.suppress(NextpixError, OSError):
        if not target.is_symlink() and isinstance(formats.detect(str(target)), StoreFormat):
            with formats.open_source(target) as store:
                return origin.sole_copy_of if (origin := Origin.of(record.read(store))) else ""
    return ""


def _inside(folder: Place) -> Iterator[Place]:
    """Other targets may have been put into a zarr group, or into a folder that is named like one."""
    is_a_store = formats.ZARR in (formats.by_suffix(folder), folder.is_dir() and formats.detect(str(folder)))
    if not is_a_store or not folder.is_dir() or folder.is_symlink():
        return
    for name, _ in places.everything_under(str(folder)):
        if posixpath.basename(name) == CONTENTS:
            inner = Contents((folder / name).parent)
            yield from (inner.root / path for path, entry in inner.entries.items() if entry.removed)
        depth = -(hidden.levels_above(name) or 0)  # of the store whose record it is
        path = "/".join(name.split("/")[:depth]) if depth > 0 else name
        if (depth > 0 or isinstance(formats.by_suffix(name), StoreFormat)) and source_of(folder / path):
            yield folder / path
