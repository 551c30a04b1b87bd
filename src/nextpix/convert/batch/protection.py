"""Nothing may be written into, over or around a source.

Files are told apart by device and inode, so no spelling, link, mount or letter case can disguise one.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from nextpix.convert import formats, places
from nextpix.convert.content.nodes import reading
from nextpix.convert.write.workspace import folder_for
from nextpix.errors import NextpixError, SettingsError


def reached_from(location: str) -> list[str]:
    """The other local files that hold a source's data, through any number of links."""
    found: dict[places.Identity | None, str] = {}
    start = places.local_file(location)
    waiting = [start] if start else []
    while waiting:
        path = waiting.pop()
        if (identity := places.identity(path)) is not None and identity not in found:
            found[identity] = path
            try:
                with reading(path):
                    format = formats.detect(path)
                    waiting += format.linked_files(path) if format else ()
            except NextpixError:
                continue  # what cannot be opened leads nowhere
    return list(found.values())[1:]


def protect(sources: Iterable[str], targets: Iterable[Path], folders: Iterable[Path] = ()) -> None:
    """`targets` may be replaced, while `folders` are only written into."""
    sources_by_identity: dict[places.Identity | None, str] = {}
    holders: dict[places.Identity | None, str] = {}
    visited: set[Path] = set()
    for source in sources:
        if (local := places.local_file(source)) is not None:
            sources_by_identity.setdefault(places.identity(local), source)
            # The folders on the way matter as they are spelled, and as they really are.
            for path in (Path(os.path.abspath(local)), Path(os.path.realpath(local))):
                for folder in () if path.parent in visited else path.parents:
                    visited.add(folder)
                    holders.setdefault(places.identity(folder), source)
    sources_by_identity.pop(None, None)
    holders.pop(None, None)
    visited.clear()

    def refuse(target: Path, relation: str, source: str | None) -> None:
        if source is not None:
            raise SettingsError(f"the target {target} {relation} the source {source}, which is never changed")

    for target, is_replaced in [*((one, False) for one in folders), *((one, True) for one in targets)]:
        real = Path(os.path.realpath(target))
        refuse(target, "is", sources_by_identity.get(places.identity(real)))
        for parent in {real.parent, Path(os.path.realpath(target.parent))} - visited:
            visited.add(parent)
            for folder in (parent, *parent.parents):
                refuse(target, "lies inside", sources_by_identity.get(places.identity(folder)))
        for place in (target, folder_for(target)) if is_replaced else ():
            identity = places.identity(place)
            refuse(place, "holds", holders.get(identity) or sources_by_identity.get(identity))
