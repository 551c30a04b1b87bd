"""What is there. An object is a file, and a prefix that ends at a slash is a folder."""

from __future__ import annotations

import contextlib
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import xxhash

from nextpix.convert.content.nodes import ZARR_MARKERS
from nextpix.convert.objects import session
from nextpix.convert.objects.requests import call
from nextpix.convert.objects.urls import SCHEME, bucket_and_key, is_object

WORKSPACE = ".nextpix-partial"  # after a target's name
UNFINISHED = ".nextpix-unfinished"  # in a prefix that is being written
ODD_KEY = "its key is no path, since it has a part that is empty, . or .., or is also a prefix"


@dataclass(frozen=True, slots=True)
class StoredObject:
    url: str
    size: int
    tag: str  # the ETag
    is_odd: bool = False  # it is shown under another name, as no regular file


Folder: TypeAlias = "dict[str, StoredObject | Folder]"


@contextlib.contextmanager
def pinned(
    locations: Iterable[object], target: object = "", stop: threading.Event | None = None
) -> Iterator[None]:
    """Around a command. What it only reads is listed once, and is then read as it was at that time."""
    with session.afresh() as own:
        own.stop = stop or own.stop
        for url in (str(one).rstrip("/") for one in locations if is_object(one)):
            own.pinned[url] = whole(url)
        own.is_in_use = bool(own.pinned) or is_object(target)
        yield


def find(url: str) -> StoredObject | Folder | None:
    """A folder's members may be left out. A target that is unfinished is not there."""
    is_listed, found = _in_a_listing(url := url.rstrip("/"))
    if is_listed:
        return found
    found, has_workspace = _looked_up(url)
    return None if has_workspace and isinstance(found, dict) and is_unfinished(url) else found


def whole(url: str) -> StoredObject | Folder | None:
    """As `find`, with all that is in a folder."""
    found = find(url := url.rstrip("/"))
    if isinstance(found, dict) and not _in_a_listing(url)[0]:
        found = session.current().recent[url] = _as_folder(url)
    return found


def folder_at(url: str) -> Folder:
    return found if isinstance(found := whole(url), dict) else {}


def has_workspace(url: str) -> bool:
    return _looked_up(url.rstrip("/"))[1]


def is_unfinished(url: str) -> bool:
    """A zarr store is finished by its root's document, and any other folder by losing its mark."""
    return UNFINISHED in (names := keys_under(url)) and names.keys().isdisjoint(ZARR_MARKERS)


def keys_under(url: str) -> dict[str, StoredObject]:
    """Every object as it is, by its key below the prefix."""
    recent, (bucket, key) = session.current().recent, bucket_and_key(url)
    if (found := recent.get(("under", url))) is None:
        prefix = f"{key}/" if key else ""
        listed = (one for page in _pages(url, Prefix=prefix) for one in page.get("Contents", ()))
        found = recent["under", url] = {one["Key"][len(prefix) :]: _entry(bucket, one) for one in listed}
    return found


def walk(folder: Folder, prefix: str = "") -> Iterator[tuple[str, StoredObject | Folder]]:
    """Parents first, and sorted by name."""
    for name in sorted(folder):
        yield prefix + name, (member := folder[name])
        if isinstance(member, dict):
            yield from walk(member, f"{prefix}{name}/")


def as_stat(found: StoredObject | Folder) -> os.stat_result:
    """The ETag stands in for the inode, so that a stamp changes with it. There is no mode, owner or time."""
    if isinstance(found, dict):
        mode, number, size = stat.S_IFDIR, 0, 0
    else:
        mode, size = stat.S_IFSOCK if found.is_odd else stat.S_IFREG, found.size
        number = xxhash.xxh3_64_intdigest(found.tag.encode())
    return os.stat_result((mode, number, 0, 1, 0, 0, size, 0, 0, 0), {"st_mtime_ns": 0})


def listed_folder(url: str) -> Folder:
    """The members of a folder, if it takes no request to know them."""
    return found if isinstance(found := _in_a_listing(url)[1], dict) else {}


def _in_a_listing(url: str) -> tuple[bool, StoredObject | Folder | None]:
    own, root = session.current(), url
    while len(root) > len(SCHEME):
        if (found := own.pinned.get(root, own.recent.get(root, False))) is not False:
            for name in url[len(root) :].split("/")[1:]:
                found = found.get(name) if isinstance(found, dict) else None
            return True, found
        root = root.rpartition("/")[0]
    return False, None


def _looked_up(url: str) -> tuple[StoredObject | Folder | None, bool]:
    """One listing shows an object, a prefix, and a workspace beside either."""
    recent, (bucket, key) = session.current().recent, bucket_and_key(url)
    if (answer := recent.get(("at", url))) is not None:
        return answer
    own, prefixes = None, set()
    for page in _pages(url, Prefix=key, Delimiter="/", MaxKeys=100):
        listed = {one["Key"]: one for one in page.get("Contents", ())}
        own = own or (_entry(bucket, listed[key]) if key in listed else None)
        prefixes |= {one["Prefix"] for one in page.get("CommonPrefixes", ())}
        if not key or max([*listed, *prefixes], default="") >= key + "/":
            break
    is_folder = not key or (key + "/" in prefixes and not (own and own.size))  # an empty one only marks it
    answer = recent["at", url] = {} if is_folder else own, f"{key}{WORKSPACE}/" in prefixes
    return answer


def _pages(url: str, **arguments: Any) -> Iterator[dict[str, Any]]:
    yield (page := call("list_objects_v2", url, **arguments))
    while page.get("IsTruncated"):
        token = page["NextContinuationToken"]
        yield (page := call("list_objects_v2", url, **arguments, ContinuationToken=token))


def _entry(bucket: str, listed: dict[str, Any]) -> StoredObject:
    return StoredObject(f"{SCHEME}{bucket}/{listed['Key']}", listed["Size"], listed["ETag"])


def _as_folder(url: str) -> Folder:
    root: Folder = {}
    keys = keys_under(url)
    for key in sorted(keys, reverse=True):  # so that a prefix is known before an object of its name
        folder, parts, entry = root, key.split("/"), keys[key]
        while len(parts) > 1 and _is_a_name(parts[0]):
            folder = folder.setdefault(parts.pop(0), {})  # type: ignore[assignment]
        name = "/".join(parts)
        if name == UNFINISHED and any(key.removesuffix(name) + one in keys for one in ZARR_MARKERS):
            continue
        if _is_a_name(name) and name not in folder:
            folder[name] = entry
        elif entry.size or (name and name not in folder and not name.endswith("/")):  # or it marks a folder
            shown = name.replace("/", "%2F").replace(os.sep, "%5C") + " (key)"
            folder[shown] = StoredObject(entry.url, entry.size, entry.tag, is_odd=True)
    return root


def _is_a_name(part: str) -> bool:
    return part not in ("", ".", "..") and not {"/", os.sep, "\0"} & set(part)
