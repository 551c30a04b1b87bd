"""One target to write, and the ways in which that can end without the source being damaged."""

from dataclasses import dataclass

from nextpix.convert.content.status import FileStatus
from nextpix.convert.formats.format import Format
from nextpix.convert.places import Place
from nextpix.errors import NextpixError


@dataclass(frozen=True)
class Task:
    source: str
    target: Place
    format: Format | None  # None restores the file that the store was made from
    alone: bool = False  # one of a batch, where it is copied unless it can be proven whole
    must_gain: bool = False
    listed_checksum: str = ""  # what its archive's list says of the source's record
    status: FileStatus | None = None  # for a restored target
    sole_copy_of: str = ""  # the source's checksum, if it is to be removed
    allow_loss: bool = False  # even if the target turns out lossy


class BetterCopiedError(NextpixError):
    """The text is the reason."""


class UnfinishedError(NextpixError):
    """Nothing is wrong with the source's content, so a copy would not help. The same command can succeed."""


def changed_meanwhile() -> UnfinishedError:
    return UnfinishedError("it changed while it was being converted; is something still writing it?")
