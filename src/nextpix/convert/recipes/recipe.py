"""A store's recipe: for each of its files, the hashes, and where its steps lie in the record's attachment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nextpix.convert import places
from nextpix.convert.content.nodes import Note, SideFile
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import FileStatus
from nextpix.convert.content.stored_json import checked, without_defaults
from nextpix.convert.recipes.members import Member, are_sound
from nextpix.convert.recipes.steps import damaged
from nextpix.errors import NextpixError

RECIPE = "recipe"  # its key in the record's origin, and among the attachments
RECIPE_LEFT_OUT = Note("", "the other bytes of its original file come back only in that file's own format")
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

    @property
    def is_plausible(self) -> bool:
        return self.other_size <= self.length * _MOST_ZSTD_RATIO and self.size <= 8 * self.unpacked_size + (
            1 << 20
        )


@dataclass(frozen=True)
class Recipe:
    files: list[FileRecipe]
    steps: SideFile
    members: Sequence[Member] = ()

    def to_json(self) -> dict[str, Any]:
        content = {"version": _VERSION, "files": [without_defaults(file) for file in self.files]}
        return content | ({"members": list(map(without_defaults, self.members))} if self.members else {})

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
        recipe = cls(
            [checked(FileRecipe, file) for file in content.get("files", [])],
            record.attachments[RECIPE],
            checked(list[Member], content.get("members", [])),
        )
        if not are_sound(recipe.members):
            raise damaged("a folder or link would lie outside the target")
        for file in recipe.files:
            if not places.stays_below(file.name) and (file.name or len(recipe.files) > 1):
                raise damaged(f"the name {file.name!r:.200} would lie outside the target")
            sizes = file.start, file.length, file.size, file.other_size, file.unpacked_size
            if min(sizes) < 0 or file.start + file.length > recipe.steps.size or not file.is_plausible:
                raise damaged(f"a size of {max(sizes, key=abs)} bytes is absurd")
        if not recipe.files:
            raise damaged("it names no file")
        return recipe
