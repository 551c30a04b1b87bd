"""Giving a new store its recipe, and proving it by rebuilding each file from what was stored."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert.content.nodes import Note, SideFile, Source
from nextpix.convert.content.status import status_of
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import FileSource
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.making import QUICK_HASH, subtract
from nextpix.convert.recipes.members import members_of
from nextpix.convert.recipes.rebuilding import OTHER_FILE, Rebuilder
from nextpix.convert.recipes.recipe import FileRecipe, Recipe
from nextpix.convert.recipes.spans import MisplacedError, Placement
from nextpix.convert.recipes.steps import StepWriter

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
        misplaced: dict[str, MisplacedError] = {}
        for is_last in (not may_keep_twice, True):
            known = set(misplaced)
            recipe, hashes = self._subtracted(source, misplaced)
            files = list(self._proven(recipe, hashes, misplaced))
            if len(files) == len(recipe.files) and misplaced.keys() == known:
                break
            if is_last:
                raise misplaced[min(misplaced.keys() - known or known)]
        for name, error in misplaced.items():
            self.view.note(name, f"its samples cannot be put back ({error}), {_TWICE}")
        return Recipe(files, recipe.steps, members_of(source.location), bool(source.in_series))

    def _subtracted(
        self, source: FileSource, misplaced: dict[str, MisplacedError]
    ) -> tuple[Recipe, list[str]]:
        """All files share one stream of steps, so that headers which are alike cost little."""
        path, files, hashes, unplaced = self.folder / "recipe", [], [], []
        with open(path, "wb") as output:
            steps = StepWriter(output)
            for name, location, placement in source.files():
                unplaced += [Note(name, f"{placement.unplaced}, {_TWICE}")] if placement.unplaced else []
                try:
                    file, quick = subtract(
                        location, Placement() if name in misplaced else placement, steps, self.watch
                    )
                except MisplacedError as error:
                    misplaced[name] = error
                    continue
                arrays = {array: source.path_of(name, array) for array in file.arrays}
                status = status_of(location) if name else None
                files.append(self._moved(dataclasses.replace(file, name=name, status=status, arrays=arrays)))
                hashes.append(quick)
            steps.flush()
        self.view.notes = list(dict.fromkeys(self.view.notes + unplaced))
        size = path.stat().st_size
        files = [dataclasses.replace(file, length=size - file.start) for file in files]
        return Recipe(files, SideFile.at(path)), hashes

    def carried(self, recipe: Recipe) -> tuple[Recipe, list[Note]]:
        """That of a store which is converted again, and the files that it no longer gives."""
        files, differences = [], []
        with self._rebuilder(recipe, self.written) as stored:
            for file in map(self._moved, recipe.files):
                rebuilt = stored.rebuild(file)
                if rebuilt != file.rebuilt_sha256 and not self._is_rounded(file):
                    differences.append(Note(file.name, OTHER_FILE))
                is_exact = file.is_exact and rebuilt == file.rebuilt_sha256
                files.append(dataclasses.replace(file, rebuilt_sha256=rebuilt, is_exact=is_exact))
        return dataclasses.replace(recipe, files=files), differences

    def _proven(
        self, recipe: Recipe, hashes: list[str], misplaced: dict[str, MisplacedError]
    ) -> Iterator[FileRecipe]:
        """Rounded samples cannot give the file's own hash, so for those the source's must."""
        with self._rebuilder(recipe, self.written) as stored, self._rebuilder(recipe, self.view) as unrounded:
            for file, quick_hash in zip(recipe.files, hashes, strict=True):
                is_rounded = self._is_rounded(file)
                if (unrounded if is_rounded else stored).rebuild(file, new_hash=QUICK_HASH) != quick_hash:
                    misplaced[file.name] = MisplacedError("they are not the bytes that the file holds there")
                elif is_rounded:
                    yield dataclasses.replace(file, rebuilt_sha256=stored.rebuild(file), is_exact=False)
                else:
                    yield file

    def _is_rounded(self, file: FileRecipe) -> bool:
        return any(path in self.rounded for path in file.arrays.values())

    def _rebuilder(self, recipe: Recipe, store: Source) -> Rebuilder:
        return Rebuilder(recipe, store, self.resources, self.watch, self.folder)

    @functools.cached_property
    def _new_paths(self) -> dict[str, str]:
        return self.view.new_paths()

    def _moved(self, file: FileRecipe) -> FileRecipe:
        return dataclasses.replace(
            file, arrays={name: self._new_paths.get(path, path) for name, path in file.arrays.items()}
        )
