"""Nothing may be written into, over or around a source.

Files are told apart by device and inode, so no spelling, link, mount or letter case can disguise one.
An object has only one name.
"""

import contextlib
import os
from collections.abc import Callable, Iterable

from nextpix.convert import formats, places
from nextpix.convert.batch.isolation import Workers
from nextpix.convert.content.nodes import reading
from nextpix.convert.formats import loss_file
from nextpix.convert.formats.hdf5 import outside
from nextpix.convert.places import Place
from nextpix.convert.write.workspace import SUFFIX
from nextpix.errors import CorruptDataError, NextpixError, SettingsError


def linked_from(location: str, *_: object) -> list[str]:
    """The other files that hold a source's data."""
    path = places.file_behind(location)
    if path is None:
        return []
    if places.is_object(path):
        return _linked_objects(path)
    try:
        with reading(path):
            format = formats.detect(path)
            found = [str(loss_file.beside(path)), *format.linked_files(path)] if format else []
    except NextpixError:
        return []  # what cannot be opened leads nowhere
    return [one for one in found if os.path.exists(one)]


def _linked_objects(url: str) -> list[str]:
    with contextlib.suppress(CorruptDataError, SettingsError), reading(url):
        if formats.detect(url) is formats.HDF5:
            with formats.open_source(url) as source:
                return [pointer.file for pointer in outside.pointers(source) if pointer.file]
    return []


def links_of(
    sources: list[str],
    each: Callable[[list[str]], Iterable[list[str]]] = lambda paths: map(linked_from, paths),
) -> dict[str, list[str]]:
    """`linked_from`, for the sources and for whatever they lead to, through any number of links."""
    links: dict[str, list[str]] = {}
    seen, waiting = {places.identity(path) for one in sources for path in places.files_of(one)}, sources
    while waiting:
        links |= zip(waiting, each(waiting), strict=True)
        found = {places.identity(path): path for source in waiting for path in links[source]}
        waiting = [path for identity, path in found.items() if identity not in seen]
        seen.update(found)
    return links


def links_in_the_way(source: str, target: Place) -> dict[str, list[str]]:
    """Finding an HDF5 file's links opens every dataset. They lead to files, which a free name cannot be."""
    names = (target, places.with_suffix_added(target, SUFFIX))
    is_free = not any(places.exists(places.spelled_out(one, True)) for one in names)  # of `missing/../a` too
    with contextlib.suppress(NextpixError), reading(source):
        if is_free and places.is_file(source) and formats.detect(source) is formats.HDF5:
            return {source: []}
    return links_of([source])


def links_in_workers(sources: list[str], workers: Workers) -> dict[str, list[str]]:
    return links_of(sources, lambda paths: workers.map(linked_from, paths, lambda *_: []))


def protect(sources: Iterable[str], targets: Iterable[Place], folders: Iterable[Place] = ()) -> None:
    """`targets` may be replaced, while `folders` are only written into."""
    sources_by_identity: dict[places.Identity | None, str] = {}
    holders: dict[places.Identity | None, str] = {}
    visited: set[Place] = set()
    for source in (path for one in sources for path in places.files_of(one)):
        if (local := places.file_behind(source)) is not None:
            sources_by_identity.setdefault(places.identity(local), source)
            # The folders on the way matter as they are spelled, and as they really are.
            for path in (places.spelled_out(local), places.spelled_out(local, follow_links=True)):
                for folder in () if path.parent in visited else path.parents:
                    visited.add(folder)
                    holders.setdefault(places.identity(folder), source)
    sources_by_identity.pop(None, None)
    holders.pop(None, None)
    visited.clear()

    def refuse(target: Place, relation: str, source: str | None) -> None:
        if source is not None:
            raise SettingsError(f"the target {target} {relation} the source {source}, which is never changed")

    for target, is_replaced in [*((one, False) for one in folders), *((one, True) for one in targets)]:
        real = places.spelled_out(target, follow_links=True)
        refuse(target, "is", sources_by_identity.get(places.identity(real)))
        for parent in {real.parent, places.spelled_out(target.parent, follow_links=True)} - visited:
            visited.add(parent)
            for folder in (parent, *parent.parents):
                refuse(target, "lies inside", sources_by_identity.get(places.identity(folder)))
        for place in (target, places.with_suffix_added(target, SUFFIX)) if is_replaced else ():
            identity = places.identity(place)
            refuse(place, "holds", holders.get(identity) or sources_by_identity.get(identity))
