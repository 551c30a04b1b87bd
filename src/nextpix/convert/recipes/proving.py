"""Giving a new store its recipe, and proving it by rebuilding each file from what was stored."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextpix.convert.content.nodes import Note, SideFile, Source, join
from nextpix.convert.content.status import status_of
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import FileSource
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.making import QUICK_HASH, subtract
from nextpix.convert.recipes.members import members_of
from nextpix.convert.recipes.rebuilding import OTHER_FILE, rebuild
from nextpix.convert.recipes.recipe import FileRecipe, Recipe
from nextpix.convert.recipes.spans import MisplacedError, Placement

_TWICE = "so the recipe holds them too, as the file does"


@dataclass
class Proof:
    view: View
    written: Source
    rounded: Container[str]  # the arrays that this conversion made lossy
    folder: Path  # for the steps, and scratch files
    resources: Resources
    watch: Watch

    def made_from(self, source: FileSource, may_keep_twice: bool) -> Recipe:
        """Samples that are not where their library says stay among the other bytes, if they may."""
        path, files = self.folder / "recipe", []
        with open(path, "wb") as steps:
            for name, location, placement in source.files():
                start = steps.tell()
                for attempt in (placement, Placement()):
                    try:
                        file, quick = subtract(location, attempt, steps, self.watch)
                        steps.flush()
                        files.append(
                            self._proven(Recipe([], SideFile.at(path)), self._moved(file, name), quick)
                        )
                        break
                    except MisplacedError as error:
                        if not may_keep_twice or attempt is not placement:
                            raise
                        self.view.note(name, f"its samples cannot be put back ({error}), {_TWICE}")
                        steps.truncate(steps.seek(start))
                if placement.unplaced:
                    self.view.note(name, f"{placement.unplaced}, {_TWICE}")
                files[-1] = dataclasses.replace(
                    files[-1], name=name, status=status_of(location) if name else None
                )
        return Recipe(files, SideFile.at(path), members_of(source.location))

    def carried(self, recipe: Recipe) -> tuple[Recipe, list[Note]]:
        """That of a store which is converted again, and the files that it no longer gives."""
        files, differences = [], []
        for file in map(self._moved, recipe.files):
            rebuilt = self._hash(recipe, file, self.written)
            if rebuilt != file.rebuilt_sha256 and not self._is_rounded(file):
                differences.append(Note(file.name, OTHER_FILE))
            is_exact = file.is_exact and rebuilt == file.rebuilt_sha256
            files.append(dataclasses.replace(file, rebuilt_sha256=rebuilt, is_exact=is_exact))
        return dataclasses.replace(recipe, files=files), differences

    def _proven(self, recipe: Recipe, file: FileRecipe, quick_hash: str) -> FileRecipe:
        """Rounded samples cannot give the file's own hash, so for those the source's must."""
        is_rounded = self._is_rounded(file)
        store = self.view if is_rounded else self.written
        if self._hash(recipe, file, store, new_hash=QUICK_HASH) != quick_hash:
            raise MisplacedError("they are not the bytes that the file holds there")
        if not is_rounded:
            return file
        return dataclasses.replace(
            file, rebuilt_sha256=self._hash(recipe, file, self.written), is_exact=False
        )

    def _is_rounded(self, file: FileRecipe) -> bool:
        return any(path in self.rounded for path in file.arrays.values())

    def _hash(self, recipe: Recipe, file: FileRecipe, store: Source, **options: Any) -> str:
        return rebuild(recipe, file, store, self.resources, self.watch, scratch=self.folder, **options)

    @functools.cached_property
    def _new_paths(self) -> dict[str, str]:
        return {old: new for new, old in self.view.origins.items()}

    def _moved(self, file: FileRecipe, prefix: str = "") -> FileRecipe:
        paths = {name: join(prefix, path) for name, path in file.arrays.items()}
        return dataclasses.replace(
            file, arrays={name: self._new_paths.get(path, path) for name, path in paths.items()}
        )
