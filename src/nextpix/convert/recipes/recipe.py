"""A store's recipe: for each of its files, the hashes, and where its steps lie in the record's attachment."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nextpix.convert import places
from nextpix.convert.content.nodes import Note, SideFile
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import FileStatus
from nextpix.convert.content.stored_json import checked, without_defaults
from nextpix.convert.recipes.members import Member, are_sound, fit_together
from nextpix.convert.recipes.steps import Blocks, StepReader, StepWriter, damaged
from nextpix.errors import NextpixError

RECIPE = "recipe"  # its key in the record's origin, and among the attachments
RECIPE_LEFT_OUT = Note("", "the other bytes of its original file come back only in that file's own format")
_FILES = "recipe-files"  # the attachment that lists the files, if there are several
_VERSION = 1
_MOST_ZSTD_RATIO = 1 << 15


@dataclass(frozen=True)
class FileRecipe:
    name: str  # in the folder that became the store; empty if the store is this one file
    status: FileStatus | None  # likewise only for a file of a folder
    size: int
    sha256: str
    is_exact: bool
    shifts: bool
    arrays: dict[str, str]  # from the paths that its extents name to those in the store
    other_size: int
    other_sha256: str
    unpacked_size: int
    rebuilt_sha256: str  # of the file that this store gives, with each packed part unpacked
    start: int = 0
    length: int = 0
    skip: int = 0  # bytes of its first block that belong to the files before it

    @property
    def has_a_plausible_size(self) -> bool:
        return self.size <= 8 * self.unpacked_size + (1 << 20)


@dataclass(frozen=True)
class Recipe:
    files: list[FileRecipe]
    steps: SideFile
    members: Sequence[Member] = ()
    has_series: bool = False  # whether files were joined into one array

    def put_in(self, record: Record) -> None:
        content: dict[str, Any] = {"version": _VERSION} | ({"has_series": True} if self.has_series else {})
        if len(self.files) > 1:
            record.attachments[_FILES] = _packed(self.files)
        else:
            content["files"] = list(map(_briefly, self.files))
        if self.members:
            content["members"] = list(map(without_defaults, self.members))
        record.origin[RECIPE], record.attachments[RECIPE] = content, self.steps

    @classmethod
    def of(cls, record: Record | None) -> Recipe | None:
        if record is None or RECIPE not in record.origin:
            return None
        content = record.origin[RECIPE]
        if not isinstance(content, dict) or not isinstance(content.get("files", []), list):
            raise damaged("it is not a list of files")
        if content.get("version") != _VERSION:
            raise NextpixError(f"its recipe has version {content.get('version')!r:.20}; upgrade nextpix")
        if RECIPE not in record.attachments:
            raise damaged("its steps have been lost")
        files = _unpacked(record.attachments[_FILES]) if _FILES in record.attachments else None
        recipe = cls(
            list(map(_in_full, files or content.get("files", []))),
            record.attachments[RECIPE],
            checked(list[Member], content.get("members", [])),
            content.get("has_series") is True,
        )
        if not are_sound(recipe.members):
            raise damaged("a folder or link would lie outside the target")
        for file in recipe.files:
            if not places.stays_below(file.name) and (file.name or len(recipe.files) > 1):
                raise damaged(f"the name {file.name!r:.200} would lie outside the target")
            sizes = file.start, file.length, file.skip, file.size, file.other_size, file.unpacked_size
            is_plausible = file.has_a_plausible_size and file.other_size <= file.length * _MOST_ZSTD_RATIO
            if min(sizes) < 0 or file.start + file.length > recipe.steps.size or not is_plausible:
                raise damaged(f"a size of {max(sizes, key=abs)} bytes is absurd")
        if not recipe.files:
            raise damaged("it names no file")
        if not fit_together([file.name for file in recipe.files], recipe.members):
            raise damaged("it gives one name to two files, or to a file and a folder")
        return recipe


def _implied(content: dict[str, Any]) -> dict[str, Any]:
    usual = {"name": "", "status": None, "shifts": False, "other_sha256": ""}
    return usual | {"rebuilt_sha256": content.get("sha256")}


def _briefly(file: FileRecipe) -> dict[str, Any]:
    """Hashes are much of what a small file costs, and an exact file's own covers its other bytes."""
    content = without_defaults(file) | ({"other_sha256": ""} if file.is_exact else {})
    implied = _implied(content).items()
    return dict(item for item in content.items() if item not in implied)


def _in_full(content: Any) -> FileRecipe:
    return checked(FileRecipe, _implied(content) | content if isinstance(content, dict) else content)


def _packed(files: list[FileRecipe]) -> SideFile:
    writer = StepWriter(buffer := io.BytesIO())
    for file in files:
        writer.step("file", _briefly(file))
    writer.step("end")
    writer.flush()
    return SideFile(buffer.tell(), lambda: io.BytesIO(buffer.getvalue()))


def _unpacked(packed: SideFile) -> Iterator[Any]:
    with packed.open() as file:
        for step in iter(StepReader(Blocks(file).between(0, packed.size)).step, ["end"]):
            match step:
                case ["file", content]:
                    yield content
                case _:
                    raise damaged(f"it has the step {step!r:.100}")
