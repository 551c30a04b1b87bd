"""Writing and deleting objects. An object appears whole or not at all, and the store checks its MD5."""

import base64
import hashlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from nextpix.convert.content.nodes import ZARR_MARKERS, SideFile
from nextpix.convert.objects import listing, reading, session
from nextpix.convert.objects.listing import StoredObject
from nextpix.convert.objects.requests import call, each
from nextpix.convert.objects.session import StoreError
from nextpix.convert.objects.urls import bucket_and_key

PART_BYTES = 8 << 20
_MOST_PARTS, _MOST_DELETED, _LARGEST_COPY = 10_000, 1000, 5 << 30  # S3's limits
_BYTES_AT_ONCE = 64 << 20
_OPENING = (*ZARR_MARKERS, ".zmetadata")


def put(url: str, content: bytes, there: StoredObject | None = None, **conditions: str) -> StoredObject:
    """`there` is what an earlier run left, and stays if it is the same."""
    digest = _md5(content)
    if there is not None and there.tag.strip('"') == digest.hex():
        return there
    answer = call("put_object", url, Body=content, ContentMD5=_as_header(digest), **conditions)
    session.forget()
    return StoredObject(url, len(content), answer["ETag"])


def upload(
    url: str, content: SideFile, there: StoredObject | None = None, last_check: Callable[[], object] = bool
) -> StoredObject:
    """Of any size. `last_check` may raise, once all has been read and before the object appears."""
    if content.size > PART_BYTES:
        return _upload_in_parts(url, content, there, last_check)
    whole = b"".join(content.parts())
    last_check()
    return put(url, whole, there)


def _upload_in_parts(
    url: str, content: SideFile, there: StoredObject | None, last_check: Callable[[], object]
) -> StoredObject:
    """The parts that an earlier run left are kept, where they are the same."""
    size, key = max(PART_BYTES, -(-content.size // _MOST_PARTS)), bucket_and_key(url)[1]
    pieces = [content.part(at, min(size, content.size - at)) for at in range(0, content.size, size)]
    if there is not None and there.size == content.size:
        digests = b"".join(_md5(b"".join(piece.parts())) for piece in pieces)
        if there.tag.strip('"') == f"{_md5(digests).hex()}-{len(pieces)}":
            return there
    identifier, earlier = _unfinished_upload(url, key)
    identifier = identifier or call("create_multipart_upload", url)["UploadId"]

    def send(number: int) -> dict[str, Any]:
        digest = _md5(body := b"".join(pieces[number - 1].parts()))
        if (tag := earlier.get(number, "")).strip('"') != digest.hex():
            about = {"UploadId": identifier, "PartNumber": number}
            tag = call("upload_part", url, Body=body, ContentMD5=_as_header(digest), **about)["ETag"]
        return {"PartNumber": number, "ETag": tag}

    parts = list(each(send, range(1, len(pieces) + 1), max(_BYTES_AT_ONCE // size, 2)))
    last_check()
    answer = call("complete_multipart_upload", url, UploadId=identifier, MultipartUpload={"Parts": parts})
    session.forget()
    return StoredObject(url, content.size, answer["ETag"])


def _unfinished_upload(url: str, key: str) -> tuple[str, dict[int, str]]:
    """Its id, and the ETag of each of its parts."""
    parts: dict[int, str] = {}
    try:
        uploads = call("list_multipart_uploads", url, Prefix=key).get("Uploads", ())
        identifier = next((one["UploadId"] for one in uploads if one["Key"] == key), "")
        page: dict[str, Any] = {"IsTruncated": bool(identifier), "NextPartNumberMarker": 0}
        while page.get("IsTruncated"):
            page = call("list_parts", url, UploadId=identifier, PartNumberMarker=page["NextPartNumberMarker"])
            parts |= {one["PartNumber"]: one["ETag"] for one in page.get("Parts", ())}
    except StoreError as error:
        if error.code != "AccessDenied":  # these two have permissions of their own, which many users lack
            raise
        return "", {}
    return identifier, parts


def _md5(content: bytes) -> bytes:
    return hashlib.md5(content, usedforsecurity=False).digest()


def _as_header(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def copy(entry: StoredObject, url: str, there: StoredObject | None = None) -> StoredObject:
    """Within the store, if it can."""
    if there is not None and (there.tag, there.size) == (entry.tag, entry.size):
        return there
    if entry.size > _LARGEST_COPY:
        return upload(url, SideFile(entry.size, lambda: reading.open_entry(entry)), there)
    source = dict(zip(("Bucket", "Key"), bucket_and_key(entry.url), strict=True))
    answer = call("copy_object", url, CopySource=source, CopySourceIfMatch=entry.tag)
    session.forget()
    return StoredObject(url, entry.size, answer["CopyObjectResult"]["ETag"])


def append(url: str, content: bytes) -> None:
    """The whole object is written again, and only if nobody else has written it meanwhile."""
    while True:
        old, tag = reading.read_if_there(url) or (b"", "")
        try:
            put(url, old + content, None, **({"IfMatch": tag} if tag else {"IfNoneMatch": "*"}))
            return
        except StoreError as error:
            has_changed = (reading.read_if_there(url) or (b"", ""))[1] != tag
            if not has_changed and error.code != "ConditionalRequestConflict":
                raise


def delete(urls: Iterable[str]) -> None:
    """All of one bucket."""

    def delete_some(some: list[str]) -> None:
        keys = [{"Key": bucket_and_key(url)[1]} for url in some]
        answer = call("delete_objects", some[0], Delete={"Objects": keys, "Quiet": True})
        for refused in answer.get("Errors", ()):  # each by itself, for the retries and the error
            call("delete_object", some[keys.index({"Key": refused["Key"]})])

    remaining = iter(urls)
    list(each(delete_some, iter(lambda: list(itertools.islice(remaining, _MOST_DELETED)), []), 4))
    session.forget()


def opens_a_store(key: str) -> bool:
    return key.rpartition("/")[2] in _OPENING


def make_unopenable(keys: dict[str, StoredObject]) -> dict[str, StoredObject]:
    """Before any chunk is touched, since a missing one would read as fill. Returns the keys that are left."""
    for depth in sorted({key.count("/") for key in keys if opens_a_store(key)}):
        delete(entry.url for key, entry in keys.items() if opens_a_store(key) and key.count("/") == depth)
    return {key: entry for key, entry in keys.items() if not opens_a_store(key)}


def remove_prefix(url: str) -> None:
    session.forget()
    rest = make_unopenable(listing.keys_under(url))
    mark = rest.pop(listing.UNFINISHED, None)
    delete(entry.url for entry in rest.values())
    delete([mark.url] if mark else [])
