"""Restoring by a recipe: the file, or the folder of files, that a store was made from."""

import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from nextpix.convert import lossy
from nextpix.convert.content.arrangement import Wholes
from nextpix.convert.content.nodes import Array, Note, Source, parents
from nextpix.convert.content.status import FileStatus, give
from nextpix.convert.formats import loss_file
from nextpix.convert.options import Resources
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.members import Member
from nextpix.convert.recipes.rebuilding import OTHER_FILE, Rebuilder
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.write.task import UnfinishedError
from nextpix.convert.write.workspace import Workspace, refuse_impossible_names, remove
from nextpix.errors import SettingsError
from nextpix.stores.loss import Step


def write_files(
    recipe: Recipe, store: Source, built: Path, resources: Resources, watch: Watch, new_name: str = ""
) -> list[Note]:
    """Returns a note for each file that has not come back as it should. `new_name` is for an only file."""
    names = [file.name for file in recipe.files] + [member.name for member in recipe.members]
    refuse_impossible_names([new_name] if new_name else names)
    needed, free = sum(file.size for file in recipe.files), shutil.disk_usage(built.parent).free
    if needed > free:
        raise UnfinishedError(f"it needs {needed} bytes, and the disk has {free}")
    watch.total = sum(array.nbytes for array in store.arrays)
    differences = []
    with Rebuilder(recipe, store, resources, watch, built.parent) as rebuilder:
        for file in recipe.files:
            path = built / (new_name or file.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "w+b") as output:
                if rebuilder.rebuild(file, output) != file.rebuilt_sha256:
                    differences.append(Note(file.name, OTHER_FILE))
    for name, loss in _losses(recipe, store):  # last, since the folder may have held an older record
        if name:
            loss_file.beside(built / (new_name or name)).write_bytes(loss)
    return differences


def finish(recipe: Recipe, built: Path, target: Place) -> None:
    """Gives it its statuses and links. The links come late, so that nothing is written through one."""
    for file in recipe.files:
        if file.status is not None:
            give(built / file.name, file.status)
    if not recipe.members:
        return
    own = FileStatus.of(built.stat())
    for member in sorted(recipe.members, key=lambda member: bool(member.link)):
        path = built / member.name
        if any((built / folder).is_symlink() for folder in parents(member.name)):
            raise SettingsError(f"this disk takes a link's name for that of a folder around {member.name}")
        if member.same_as:
            remove(path)
            path.hardlink_to(built / member.same_as)
        elif not member.link:
            path.mkdir(parents=True, exist_ok=True)
        elif _still_leads_somewhere(member, built, target):  # or else its data stays in its place
            remove(path)
            path.symlink_to(member.link)
    for member in reversed(recipe.members):
        if (path := built / member.name).is_symlink() or not member.link:
            give(path, member.status)
    give(built, own)


def _still_leads_somewhere(member: Member, built: Path, target: Place) -> bool:
    home = os.path.realpath(str(target))
    end = Path(os.path.normpath(Path(home, member.name).parent / member.link))
    return os.path.exists(built / end.relative_to(home) if end.is_relative_to(home) else end)


def _losses(recipe: Recipe, store: Source) -> Iterator[tuple[str, bytes]]:
    """The name and the record of each file that has lost precision."""
    wholes = Wholes(store)

    @functools.cache
    def history(path: str) -> list[Step]:
        array = store.nodes.get(path)
        return lossy.history(wholes.as_it_was(array)) if isinstance(array, Array) else []

    for file in recipe.files:
        if losses := {name: history(path) for name, path in file.arrays.items() if history(path)}:
            yield file.name, loss_file.to_bytes(losses)


def publish_loss(recipe: Recipe, store: Source, built: Path, workspace: Workspace) -> Place | None:
    """Before the file itself, which must never be there without it."""
    if recipe.files[0].name or not (loss := dict(_losses(recipe, store)).get("")):
        return None
    (path := workspace.folder / "loss").write_bytes(loss)
    shutil.copymode(built, path)
    workspace.place(path, loss_file.beside(workspace.target))
    return loss_file.beside(workspace.target)
