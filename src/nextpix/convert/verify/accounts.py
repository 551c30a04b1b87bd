"""Whether every byte of a source is accounted for, and not only its arrays and attributes."""

from __future__ import annotations

import hashlib
import os
import tempfile

from nextpix.convert import places
from nextpix.convert.content import record
from nextpix.convert.content.nodes import Note, Source
from nextpix.convert.content.origin import Origin
from nextpix.convert.content.record import Record
from nextpix.convert.formats.format import FileSource
from nextpix.convert.options import Resources
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.rebuilding import OTHER_FILE, Rebuilder
from nextpix.convert.recipes.recipe import RECIPE_LEFT_OUT, FileRecipe, Recipe
from nextpix.convert.recipes.skeleton import Skeleton
from nextpix.convert.reports import FileCheck
from nextpix.convert.verify.own_digest import DigestCheck, unlike_the_list
from nextpix.errors import MissingLibraryError, NextpixError


def repeat_origin(stored: Record | None, listed_checksum: str, result: FileCheck) -> None:
    result.problems += unlike_the_list(stored, listed_checksum)
    if origin := Origin.of(stored):
        result.verdict = origin.verdict
        known = {(note.path, note.text) for note in result.unverified}
        result.unverified += [
            Note(one.path, f"was not kept: {one.text}")
            for one in origin.not_kept
            if (one.path, one.text) not in known
        ]


def follow_recipe(recipe: Recipe, store: Source, resources: Resources, watch: Watch) -> list[Note]:
    try:
        with Rebuilder(recipe, store, resources, watch) as rebuilder:
            wrong = [file for file in recipe.files if rebuilder.rebuild(file) != file.rebuilt_sha256]
    except NextpixError as error:
        return [Note("", str(error))]
    return [Note(file.name, OTHER_FILE) for file in wrong]


def try_skeleton(stored: Record | None, store: Source, result: FileCheck) -> None:
    """Whether it opens and fits, as `restore` will need."""
    try:
        if not result.problems and (skeleton := Skeleton.of(stored)):
            skeleton.beside(store)
    except MissingLibraryError as error:
        result.unverified.append(Note("", f"its skeleton was not opened: {error}"))
    except NextpixError as error:
        result.problems.append(Note("", str(error)))


def check(
    source: Source,
    own: DigestCheck,
    target: Source,
    listed_checksum: str,
    result: FileCheck,
    resources: Resources,
    watch: Watch,
) -> None:
    """After their arrays have been compared."""
    stored = record.read(target)
    repeat_origin(stored, listed_checksum, result)
    result.problems += record.attachment_faults(target)
    try_skeleton(stored, target, result)
    recipe = Recipe.of(stored)
    if recipe is None:
        result.unverified += [RECIPE_LEFT_OUT] if own.recipe else []
        if isinstance(source, FileSource):
            result.unverified += [
                Note(one.path, f"{one.text}, and the target has no recipe") for one in source.unaccounted()
            ]
        return
    if not result.problems:
        result.problems += follow_recipe(recipe, target, resources, Watch(stop=watch.stop))
    if own.recipe is not None:
        if [file.sha256 for file in own.recipe.files] != [file.sha256 for file in recipe.files]:
            result.problems.append(Note("", "has the recipe of another file than its source has"))
    elif isinstance(source, FileSource) and not result.problems:
        result.problems += unlike_its_originals(recipe, target, source.location, resources, watch)


def unlike_its_originals(
    recipe: Recipe, store: Source, location: str, resources: Resources, watch: Watch
) -> list[Note]:
    """Each file at `location` must be the one that was converted, or what the store gives in its place.

    The location may be a part of a series.
    """
    files = {file.name: file for file in recipe.files}
    names = location.names if isinstance(location, places.Series) else files

    def is_known(file: FileRecipe, path: str) -> bool:
        is_there = places.is_url(path) or places.is_file(path)
        return is_there and (_sha256(path) == file.sha256 or _gives(rebuilder, file, path))

    with Rebuilder(recipe, store, resources, Watch(stop=watch.stop)) as rebuilder:
        wrong = [
            name for name in names if not (name in files and is_known(files[name], _path_of(name, location)))
        ]
    return [Note(name, "has other bytes than the file that was converted") for name in wrong]


def _path_of(name: str, location: str) -> str:
    folder = os.path.dirname(location) if isinstance(location, places.Series) else location
    return places.join(folder, name) if name else location


def is_restored_from(
    location: str, store: Source, own: DigestCheck, resources: Resources, watch: Watch
) -> bool:
    """Whether a file, or a folder of them, is just what the store's recipe gives."""
    if own.recipe is None:
        return False
    paths = [_path_of(file.name, location) for file in own.recipe.files]
    if not all(map(places.is_file, paths)):
        return False
    with Rebuilder(own.recipe, store, resources, Watch(stop=watch.stop)) as rebuilder:
        return all(_gives(rebuilder, *pair) for pair in zip(own.recipe.files, paths, strict=True))


def _gives(rebuilder: Rebuilder, file: FileRecipe, path: str) -> bool:
    if file.is_exact:
        return _sha256(path) == file.sha256
    if not file.shifts and places.size_of(path) < file.size:
        return False
    with tempfile.TemporaryFile() as scratch:
        rebuilder.rebuild(file, scratch)
        scratch.seek(0)
        return hashlib.file_digest(scratch, "sha256").hexdigest() == _sha256(path)


def _sha256(location: str) -> str:
    with places.open_binary(location) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
