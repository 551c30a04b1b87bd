"""What a store was made from, and how well it stands for that. It is kept in the store's record."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from nextpix.convert import places
from nextpix.convert.content.nodes import Note
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import FileStatus
from nextpix.convert.content.stored_json import checked
from nextpix.errors import CorruptDataError


class Verdict(StrEnum):
    EXACT = "exact"
    SAME_CONTENT = "same content"
    LOSSY = "lossy"
    COPIED = "copied"


@dataclass(frozen=True)
class Origin:
    """Converting a store again keeps this, so it always describes the first source."""

    name: str
    format: str
    verdict: str
    zarr_format: int | None = None
    status: FileStatus | None = None
    not_kept: tuple[Note, ...] = ()
    sole_copy_of: str = ""  # the checksum of a source that was to be removed, where no list says so

    @classmethod
    def of(cls, record: Record | None) -> Origin | None:
        if record is None or not record.origin:
            return None
        origin = checked(cls, record.origin)
        # Windows takes `t:0.tif` for a path on another drive. That is no damage, and restoring refuses it.
        if "/" in origin.name or not places.stays_below(origin.name.replace(":", "_")):
            raise CorruptDataError(f"its source's name, {origin.name!r:.200}, would lie outside the target")
        return origin
