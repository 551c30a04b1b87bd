"""Accounting for a source in its target's record: the recipe, the verdict, and what is not kept."""

import dataclasses

from nextpix.convert import lossy, places
from nextpix.convert.content.nodes import Note, Source, show
from nextpix.convert.content.origin import Origin, Verdict
from nextpix.convert.content.record import Record
from nextpix.convert.content.status import FileStatus
from nextpix.convert.content.stored_json import without_defaults
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import FileSource, StoreFormat
from nextpix.convert.recipes.proving import Proof
from nextpix.convert.recipes.recipe import Recipe
from nextpix.convert.recipes.skeleton import SKELETON_LEFT_OUT, Skeleton
from nextpix.convert.verify.own_digest import DigestCheck
from nextpix.convert.write import skeleton as skeletons
from nextpix.convert.write.task import BetterCopiedError, Task
from nextpix.errors import CorruptDataError


def refuse_early(task: Task, view: View, origin: Origin | None, must_be_exact: bool) -> None:
    """For what is known before any chunk is coded."""
    if task.alone and view.left_out:
        named = "; ".join(f"{show(note.path)} {note.text}" for note in view.left_out[:3])
        raise BetterCopiedError(f"converting would not keep all of it: {named}")
    is_exact = origin is not None and origin.verdict == Verdict.EXACT
    if isinstance(view.source, FileSource) and (task.must_gain or must_be_exact):
        is_exact = True
        for _, _, placement in view.source.files():
            is_exact &= not placement.is_compressed
            if placement.unplaced and task.must_gain:
                raise BetterCopiedError(placement.unplaced)
    if must_be_exact and not is_exact:
        raise BetterCopiedError("it would not come back byte for byte, as --exact asks")


def account(record: Record, task: Task, proof: Proof, own: DigestCheck, status: FileStatus | None) -> Origin:
    source, recipe, skeleton = proof.view.source, _recipe(task, proof, own), _skeleton(proof, own)
    name = places.name_of(task.source)
    name = name if places.stays_below(name) else "data"  # a URL may end in anything
    first = own.origin or Origin(name, source.format.name, "", source.zarr_format, status)
    if proof.rounded or _was_lossy(source, own):
        verdict = Verdict.LOSSY
    else:
        is_exact = recipe is not None and all(file.is_exact for file in recipe.files)
        verdict = Verdict.EXACT if is_exact else Verdict.SAME_CONTENT
    altered = [Note(one.path, f"in the store that this was made from, {one.text}") for one in own.differences]
    not_kept = tuple(dict.fromkeys([*first.not_kept, *proof.view.left_out, *altered]))
    removed = task.sole_copy_of if task.allow_loss or verdict != Verdict.LOSSY else ""
    origin = dataclasses.replace(first, verdict=verdict, not_kept=not_kept, sole_copy_of=removed)
    record.origin = without_defaults(origin)
    if recipe is not None:
        recipe.put_in(record)
    if skeleton is not None:
        skeleton.put_in(record)
    return origin


def _skeleton(proof: Proof, own: DigestCheck) -> Skeleton | None:
    view, source = proof.view, proof.view.source
    if own.skeleton is None:
        was = (own.origin.format, own.origin.zarr_format) if own.origin else None
        is_original = was in (None, (source.format.name, source.zarr_format))
        is_needed = is_original and isinstance(source.format, StoreFormat) and not view.same_format
        return skeletons.make(proof) if is_needed else None
    if own.differences:  # it would undo them
        return None
    skeleton = own.skeleton.moved(view)
    try:
        skeleton.filled(proof.written)
    except CorruptDataError:
        view.left_out.append(SKELETON_LEFT_OUT)
        return None
    return skeleton


def _recipe(task: Task, proof: Proof, own: DigestCheck) -> Recipe | None:
    if isinstance(proof.view.source, FileSource):
        return proof.made_from(proof.view.source, may_keep_twice=not task.must_gain)
    if own.recipe is None:
        return None
    try:
        recipe, differences = proof.carried(own.recipe)
    except CorruptDataError as error:
        if not own.differences:
            raise
        own.note([Note("", str(error))])
        return None
    own.note(differences)
    return recipe


def _was_lossy(source: Source, own: DigestCheck) -> bool:
    if own.origin is not None:
        return own.origin.verdict == Verdict.LOSSY
    return own.record is not None and any(map(lossy.history, source.arrays))  # release 0.1.0 gave no verdicts
