"""Putting an array at a path of a store. Missing chunks read as fill, so it opens only once it is complete.

To replace an array, the new one is built in a work folder inside it, which is the one place that is sure to
be writable and on the same disk. Then the old content goes to the work folder, and the new comes out.
"""

import asyncio
import itertools
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import zarr
from zarr.storage import LocalStore, StorePath

from nextpix.errors import SettingsError
from nextpix.stores.writing import Blobs
from nextpix.stores.zarr_private import refuse_existing, sync
from nextpix.zarr.storage import array_at, write_chunks

Write = Callable[[Callable[[Blobs], None]], None]  # it hands an array's chunks to a function

_DOCUMENTS = ("zarr.json", ".zarray", ".zattrs")
_OF_CHUNKS = re.compile(r"(c|\d+)(\.\d+)*")  # the first part of a chunk's key
_AT_ONCE = 8  # objects in flight


def can_replace(place: StorePath) -> bool:
    """Whether something is there, in a store that can give it up."""
    return place.store.supports_deletes and bool(_names(place))


def add(place: StorePath, draft: zarr.Array, write: Write, create: Callable[[], object]) -> None:
    """Put at `place` the chunks of an array like `draft`. Then `create` stores its documents."""
    refuse_existing(place)
    if any(map(_OF_CHUNKS.fullmatch, _names(place))):
        raise SettingsError(
            f"{place} holds no array, but what looks like the chunks of an unfinished one; "
            "delete those, or choose another path"
        )
    staged, has_begun = array_at(place, draft), False

    def store(blobs: Blobs) -> None:
        nonlocal has_begun
        has_begun = True
        steps.submit(write_chunks, staged, blobs).result()

    # Ctrl-C reaches only the main thread. On this one each step runs to its end, and in order.
    with ThreadPoolExecutor(1) as steps:
        try:
            write(store)
            steps.submit(create).result()
        except BaseException:
            if has_begun and place.store.supports_deletes:
                steps.submit(
                    _delete, place, lambda name: name in _DOCUMENTS or bool(_OF_CHUNKS.fullmatch(name))
                )
            raise


def replace(place: StorePath, draft: zarr.Array, write: Write) -> None:
    """Put an array like the empty `draft` in the place of what is there."""
    parts = place.path.split("/") if place.path else []
    parents = [StorePath(place.store, "/".join(parts[:depth])) for depth in range(len(parts))]
    groups = [zarr.open_group(parent, zarr_format=draft.metadata.zarr_format) for parent in parents]
    swap = _Swap(place)
    staged = array_at(swap.new, draft)

    def finish() -> None:
        swap.run()
        # Readers would trust an old summary, and look for the old chunks.
        for group in reversed(groups):
            if group.metadata.consolidated_metadata is not None:
                zarr.consolidate_metadata(group.store_path, zarr_format=group.metadata.zarr_format)

    with ThreadPoolExecutor(1) as steps:  # as in `add`
        try:
            write(lambda blobs: steps.submit(write_chunks, staged, blobs).result())
            steps.submit(_copy, draft.store_path, swap.new, _keys(draft.store_path)).result()
        except BaseException:
            steps.submit(swap.tidy)
            raise
        steps.submit(finish).result()


class _Swap:
    def __init__(self, place: StorePath) -> None:
        self._place, self._work = place, f".nextpix-{uuid.uuid4().hex}"
        self._old, self.new = place / self._work / "old", place / self._work / "new"

    def run(self) -> None:
        """The new array takes the old one's place; on failure the old one is put back."""
        is_cleared = False
        try:
            self._carry(self._place, self._old)
            self._clear()
            is_cleared = True
            self._carry(self.new, self._place)
        except BaseException:
            self._put_back(is_cleared)
            raise
        self.tidy()

    def _put_back(self, is_cleared: bool) -> None:
        try:
            if is_cleared:
                self._clear()
            self._carry(self._old, self._place)
        except BaseException as error:
            error.add_note(f"The old array could not be put back. What is missing of it is in {self._old}.")
            raise
        self.tidy()

    def tidy(self) -> None:
        sync((self._place / self._work).delete_dir())

    def _carry(self, source: StorePath, target: StorePath) -> None:
        """Bring to `target` what it lacks of `source`: by renaming on a local disk, otherwise as a copy."""
        if isinstance(source.store, LocalStore):
            root = source.store.root
            (root / target.path).mkdir(parents=True, exist_ok=True)
            names = set(_names(source)) - {self._work}
            for name in itertools.chain(*_in_turn(names, leaving=source is self._place)):
                (root / source.path / name).rename(root / target.path / name)
        else:
            for keys in _in_turn(set(_keys(source, self._is_content)) - set(_keys(target)), leaving=False):
                _copy(source, target, keys)

    def _clear(self) -> None:
        _delete(self._place, self._is_content)

    def _is_content(self, name: str) -> bool:
        return name != self._work


def _in_turn(keys: Collection[str], leaving: bool) -> list[list[str]]:
    """An array's documents leave first and arrive last, so that it never opens with chunks missing."""
    turns = [*([key] for key in _DOCUMENTS if key in keys), [key for key in keys if key not in _DOCUMENTS]]
    return turns if leaving else turns[::-1]


def _delete(place: StorePath, is_meant: Callable[[str], bool]) -> None:
    for keys in _in_turn(_keys(place, is_meant), leaving=True):
        _each(lambda key: (place / key).delete(), keys)
    for name in filter(is_meant, _names(place)):  # an empty folder could block a chunk's file
        sync((place / name).delete_dir())


def _copy(source: StorePath, target: StorePath, keys: list[str]) -> None:
    async def copy(key: str) -> None:
        content = await (source / key).get()
        if content is None:
            raise FileNotFoundError(f"{source / key} has vanished")
        await (target / key).set(content)

    _each(copy, keys)


def _each(action: Callable[[str], Awaitable[None]], keys: list[str]) -> None:
    """A few at a time. None is still running when a failure is raised."""

    async def together(batch: list[str]) -> list[BaseException | None]:
        return await asyncio.gather(*map(action, batch), return_exceptions=True)

    for start in range(0, len(keys), _AT_ONCE):
        for error in filter(None, sync(together(keys[start : start + _AT_ONCE]))):
            raise error


def _names(place: StorePath) -> list[str]:
    return sync(_listed(place.store.list_dir(place.path))) if place.store.supports_listing else []


def _keys(place: StorePath, is_meant: Callable[[str], bool] = bool) -> list[str]:
    """`is_meant` chooses by the first part."""
    prefix = f"{place.path}/" if place.path else ""
    keys = (key.removeprefix(prefix) for key in sync(_listed(place.store.list_prefix(prefix))))
    return [key for key in keys if is_meant(key.partition("/")[0])]


async def _listed(items: AsyncIterator[str]) -> list[str]:
    return [item async for item in items]
