"""The list of what a batch has put in a folder, so that a lost file shows after the originals are gone.

Each line is JSON: a name and its state. Lines are only appended and the last for a name counts, so several
commands can fill one folder at once. docs/convert.md defines the states.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import xxhash

from nextpix.convert.batch import pairs
from nextpix.convert.batch.pairs import CONTENTS, Item
from nextpix.convert.content.nodes import Note, reading
from nextpix.convert.reports import FileCheck
from nextpix.errors import NextpixError

_AWAITED, _DROPPED, _STORE = "awaited", "dropped", "store"


def announce(root: Path, items: Iterable[Item], is_whole_tree: bool) -> None:
    """Before the work starts, so that a batch that was stopped between two files does not look finished."""
    listed = _read(root)
    names = [_name(root, item) for item in items]
    states = {name: _AWAITED for name in names if listed.get(name, _DROPPED) == _DROPPED}
    if is_whole_tree:  # a file that failed may since have been taken out of the source
        states |= {name: _DROPPED for name in sorted(listed.keys() - names) if listed[name] == _AWAITED}
    _append(root, states)


def confirm(root: Path, items: Iterable[Item]) -> None:
    listed = _read(root)
    states = {_name(root, item): _STORE if item.is_converted else _state(item.target) for item in items}
    _append(root, {name: state for name, state in states.items() if listed.get(name) != state})


def check(root: Path) -> FileCheck:
    """The stores need only be there, since each has a digest of its own."""
    result = FileCheck(None, str(root / CONTENTS))
    try:
        listed = _read(root)
    except OSError as error:
        result.problems.append(Note("", str(error)))
        return result
    if not listed:
        result.unverified.append(Note("", "lists no file, so a lost one would not show"))
    for name, state in listed.items():
        if state == _AWAITED:
            result.unverified.append(Note(name, "failed or was not finished; run the conversion again"))
        elif state != _DROPPED and (fault := _fault(root / name, state)):
            result.problems.append(Note(name, fault))
    return result


def _fault(path: Path, state: str) -> str | None:
    if not os.path.lexists(path):
        return "has been lost"
    try:
        with reading(str(path)):
            is_same = (
                pairs.kind_of(str(path)) in ("hdf5", "zarr") if state == _STORE else _state(path) == state
            )
    except NextpixError as error:
        return str(error)
    return None if is_same else "has changed since it was converted"


def _name(root: Path, item: Item) -> str:
    return Path(os.path.relpath(item.target, root)).as_posix()


def _state(path: Path) -> str:
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return "no file"
    checksum = xxhash.xxh3_64()
    with open(path, "rb") as file:
        while part := file.read(1 << 22):
            checksum.update(part)
    return f"file {checksum.hexdigest()}"


def _read(root: Path) -> dict[str, str]:
    listed = {}
    with contextlib.suppress(FileNotFoundError), open(root / CONTENTS, "rb") as file:
        for line in file:
            with contextlib.suppress(RecursionError, TypeError, ValueError):  # a kill can tear a line
                name, state = json.loads(line)
                if not os.path.isabs(name) and ".." not in Path(name).parts:
                    listed[name] = state
    return listed


def _append(root: Path, states: dict[str, str]) -> None:
    if states:
        with open(root / CONTENTS, "a") as file:
            file.write("".join(f"\n{json.dumps(entry)}" for entry in states.items()))
            file.flush()
            os.fsync(file.fileno())
