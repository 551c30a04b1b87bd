"""Restoring by a recipe: the file, or the folder of files, that a store was made from."""

import os
import shutil
from pathlib import Path

from nextpix.convert import lossy
from nextpix.convert.content.arrangement import as_it_was
from nextpix.convert.content.nodes import Array, Note, Source
from nextpix.convert.content.status import FileStatus, give
from nextpix.convert.formats import loss_file
from nextpix.convert.options import Resources
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.members import Member
from nextpix.convert.recipes.rebuilding import OTHER_FILE, Rebuilder
from nextpix.convert.recipes.recipe import FileRecipe, Recipe
from nextpix.convert.write.task import UnfinishedError
from nextpix.convert.write.workspace import Workspace, refuse_impossible_names, remove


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
    for file in recipe.files:  # last, since the folder may have held an older record
        if file.name and (loss := loss_of(file, store)):
            loss_file.beside(built / (new_name or file.name)).write_bytes(loss)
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


def loss_of(file: FileRecipe, store: Source) -> bytes | None:
    arrays = {name: store.nodes.get(path) for name, path in file.arrays.items()}
    losses = {
        name: steps
        for name, one in arrays.items()
        if isinstance(one, Array) and (steps := lossy.history(as_it_was(store, one)))
    }
    return loss_file.to_bytes(losses) if losses else None


def publish_loss(recipe: Recipe, store: Source, built: Path, workspace: Workspace) -> Place | None:
    """Before the file itself, which must never be there without it."""
    if recipe.files[0].name or not (loss := loss_of(recipe.files[0], store)):
        return None
    (path := workspace.folder / "loss").write_bytes(loss)
    shutil.copymode(built, path)
    workspace.place(path, loss_file.beside(workspace.target))
    return loss_file.beside(workspace.target)
