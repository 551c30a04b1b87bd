"""Restoring the files of a series, or some files of a folder that became one store, each by itself."""

from __future__ import annotations

import dataclasses
import filecmp
import functools
import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nextpix.convert import places
from nextpix.convert.batch import folders
from nextpix.convert.batch.errands import Errand
from nextpix.convert.content.nodes import Note, SideFile, parents
from nextpix.convert.content.origin import Origin
from nextpix.convert.content.status import FileStatus, give
from nextpix.convert.formats import loss_file, open_source
from nextpix.convert.objects import requests, writing
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.reports import FileReport
from nextpix.convert.verify.own_digest import DigestCheck
from nextpix.convert.write import original
from nextpix.convert.write.workspace import flush, refuse_existing, remove, workspace_for
from nextpix.errors import CorruptDataError
from nextpix.runtime import system


def restore(errand: Errand, options: Options, watch: Watch) -> FileReport:
    """Each file's own hash proves it, so the chunks of the others are not read."""
    item, targets = errand.item, {member: errand.root / name for member, name in errand.files}
    target = next(iter(targets.values())) if len(targets) == 1 else errand.target
    report = FileReport(item.source, str(target), "already done", bytes_before=places.size_of(item.source))
    with open_source(item.source) as store:
        own = DigestCheck(store, options.as_is, item.listed_checksum)
        files = [file for file in own.recipe.files if file.name in targets] if own.recipe else []
        if own.recipe is None or own.origin is None or len(files) < len(targets):
            raise CorruptDataError("its recipe lacks files that it should have")
        restated = {one.name: one.status for one in item.entry.restated} if item.entry else {}
        with workspace_for(errand.target) as workspace:
            built = workspace.folder / "original"
            recipe = dataclasses.replace(own.recipe, files=files, members=())
            new_name = target.name if len(files) == 1 else ""  # this system may not allow its old one
            own.note(original.write_files(recipe, store, built, options.resources, watch, new_name))
            moves: dict[Path, Any] = {}
            for file in files:
                path = built / (new_name or file.name)
                loss = loss_file.beside(path)
                if status := restated.get(file.name, file.status):
                    give(path, status)
                if loss.exists():  # first, since the file must never be there without it
                    shutil.copymode(path, loss)
                    moves[loss] = loss_file.beside(targets[file.name])
                    report.notes = [
                        Note("", f"has lost precision; keep each file's {loss_file.SUFFIX} with it")
                    ]
                moves[path] = targets[file.name]
                report.bytes_after += path.stat().st_size
            statuses = {} if errand.is_series else _folders(own.origin, own.recipe, targets)
            modes = folders.make_folders(errand.target, statuses) if statuses else {}
            publish = _upload if places.is_object(target) else functools.partial(_publish, built)
            if publish(moves, options.overwrite):
                report.status = "converted"
            folders.finish_folders(errand.target, statuses, modes, least=0)
            workspace.discard()
    report.members = [path.name for path in targets.values()] if len(targets) > 1 else []
    report.verdict, report.left_out = own.origin.verdict, list(own.origin.not_kept)
    report.differences = own.differences
    return report


def _folders(origin: Origin, recipe: Recipe, names: Iterable[str]) -> dict[str, FileStatus | None]:
    """Those on the way to these files of a folder, which may be all that kept them private."""
    statuses = {"": origin.status} | {member.name: member.status for member in recipe.members}
    return {name: statuses.get(name) for name in sorted({one for name in names for one in parents(name)})}


def _publish(built: Path, moves: dict[Path, Path], overwrite: bool) -> bool:
    """None is moved if another file is in the way of any. Returns whether any was not there yet."""
    if not overwrite:  # a run may have been stopped after some of them
        moves = {
            old: new for old, new in moves.items() if not (new.is_file() and filecmp.cmp(old, new, False))
        }
    for target in moves.values():
        refuse_existing(target, overwrite)
    flush(built)
    for path, target in moves.items():
        if target.is_dir():
            remove(target)
        system.allow_deleting(target)
        os.replace(path, target)
    for folder in {target.parent for target in moves.values()}:
        system.flush_to_disk(folder)
    return bool(moves)


def _upload(moves: dict[Path, Any], overwrite: bool) -> bool:
    """As `_publish`, into an object store."""

    def is_new(path: Path) -> bool:
        is_there = not overwrite and moves[path].is_file()
        if is_there and places.checksum_of(str(moves[path])) == places.checksum_of(str(path)):
            return False
        refuse_existing(moves[path], overwrite)
        return True

    def send(path: Path) -> None:
        if moves[path].is_dir():
            remove(moves[path])
        writing.upload(str(moves[path]), SideFile.at(path))

    new = list(itertools.compress(moves, list(requests.each(is_new, moves))))
    for is_loss in (True, False):
        list(requests.each(send, (one for one in new if one.name.endswith(loss_file.SUFFIX) == is_loss), 8))
    return bool(new)
