"""What a conversion leaves inside its target: the digest, where the data came from, and attachments.

Each format hides it where readers do not look. docs/format/records.md specifies it.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash

from nextpix.convert.content.digest import DIGEST_ATTRIBUTE
from nextpix.convert.content.nodes import Note, SideFile, Source, reading
from nextpix.convert.content.stored_json import checked
from nextpix.errors import CorruptDataError, NextpixError

_VERSION = 2  # version 1 is the attribute that release 0.1.0 wrote
_HEADING = re.compile(rb"nextpix record (\d{1,9}) (\d{1,18}) ([0-9a-f]{32})\n")
_DAMAGED = "its record of the conversion is damaged"


@dataclass
class Record:
    objects: dict[str, str]  # a digest entry for each path
    files: dict[str, str]  # a checksum for each side file
    conversion: str
    origin: dict[str, Any] = field(default_factory=dict)
    attachments: dict[str, SideFile] = field(default_factory=dict)
    # Reading and sealing set these two. `hashes` also names the attachments that have been lost.
    checksum: str = ""
    hashes: dict[str, str] = field(default_factory=dict)

    def head(self) -> bytes:
        """The stored form, up to the attachments. Reads each of those, to hash it."""
        self.hashes = {name: content.checksum() for name, content in self.attachments.items()}
        listed = [[name, content.size, self.hashes[name]] for name, content in self.attachments.items()]
        content = {"conversion": self.conversion, "origin": self.origin, "attachments": listed}
        text = json.dumps(content | {"objects": self.objects, "files": self.files}, separators=(",", ":"))
        body = text.encode() + b"\n"
        self.checksum = xxhash.xxh3_128_hexdigest(body)
        return b"nextpix record %d %d %b\n%b" % (_VERSION, len(body), self.checksum.encode(), body)

    def tail(self) -> Iterator[bytes]:
        return itertools.chain.from_iterable(content.parts() for content in self.attachments.values())


@dataclass(frozen=True)
class _Body:
    objects: dict[str, str]
    files: dict[str, str]
    conversion: str
    origin: dict[str, Any]
    attachments: list[list[Any]]


def read(source: Source) -> Record | None:
    """Attachments are found, but not read."""
    with reading("the record of its conversion"):
        copies = [_parse(stored) for stored in source.stored_records]
    if not copies:
        text = source.nodes[""].attrs.get(DIGEST_ATTRIBUTE)
        return None if text is None else _from_attribute(text)
    # An array that was copied in from another converted store brings that store's record along.
    return max(copies, key=lambda one: (len(one.objects.keys() & source.nodes.keys()), len(one.attachments)))


def is_in(source: Source) -> bool:
    """Even a damaged one."""
    return bool(source.stored_records) or DIGEST_ATTRIBUTE in source.nodes[""].attrs


def is_of_first_release(source: Source) -> bool:
    return not source.stored_records and DIGEST_ATTRIBUTE in source.nodes[""].attrs


def attachment_faults(source: Source) -> list[Note]:
    record = read(source)
    if record is None:
        return []
    return [
        Note("", f"its {name} has been lost or changed")
        for name, wanted in record.hashes.items()
        if name not in record.attachments or record.attachments[name].checksum() != wanted
    ]


def _parse(stored: SideFile) -> Record:
    with stored.open() as file:
        heading = _HEADING.fullmatch(file.readline(100))
        if heading is None or int(heading[2]) > stored.size:
            raise CorruptDataError(_DAMAGED)
        if int(heading[1]) != _VERSION:
            raise NextpixError(f"its record of the conversion has version {int(heading[1])}; upgrade nextpix")
        body = file.read(int(heading[2]))
    if xxhash.xxh3_128_hexdigest(body) != heading[3].decode():
        raise CorruptDataError(_DAMAGED)
    content = checked(_Body, json.loads(body))
    record = Record(content.objects, content.files, content.conversion, content.origin)
    record.checksum, start = heading[3].decode(), heading.end() + len(body)
    for listed in content.attachments:
        if list(map(type, listed)) != [str, int, str] or listed[1] < 0:
            raise CorruptDataError(_DAMAGED)
        name, size, checksum = listed
        record.hashes[name] = checksum
        if start + size <= stored.size:
            record.attachments[name] = stored.part(start, size)
        start += size
    return record


def _from_attribute(text: Any) -> Record:
    try:
        content = json.loads(text)
        parts = content["objects"], content["files"]
        if content["format"] == 1 and all(isinstance(item, str) for part in parts for item in part.values()):
            checksum = xxhash.xxh3_128_hexdigest(json.dumps(content).encode())
            return Record(*parts, content["conversion"], checksum=checksum)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):  # the text has no checksum
        pass
    raise CorruptDataError(f"the attribute {DIGEST_ATTRIBUTE} is damaged")
