"""Replacing what a store holds at a path, only once the new array is complete.

The new array is built in a work folder inside the old one, which is the one place that is sure to be writable
and on the same disk. Then the old content goes to the work folder, and the new comes out of it.
"""

import asyncio
import itertools
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import zarr
from zarr.storage import LocalStore, StorePath

from nextpix.stores.writing import Blobs
from nextpix.stores.zarr_private import sync
from nextpix.zarr.storage import array_at, write_chunks

DOCUMENTS = ("zarr.json", ".zarray", ".zattrs")
_AT_ONCE = 8  # objects in flight


def can_replace(place: StorePath) -> bool:
    """Whether something is there, in a store that can give it up."""
    return place.store.supports_deletes and place.store.supports_listing and bool(_names(place))


def replace(place: StorePath, draft: zarr.Array, write: Callable[[Callable[[Blobs], None]], None]) -> None:
    """Put at `place` an array like the empty `draft`. `write` hands its chunks to a function."""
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

    # Ctrl-C reaches only the main thread. On this one each step runs to its end, and in order.
    with ThreadPoolExecutor(1) as steps:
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
            for name in itertools.chain(*self._in_turn(_names(source), leaving=source is self._place)):
                (root / source.path / name).rename(root / target.path / name)
        else:
            for keys in self._in_turn(set(_keys(source)) - set(_keys(target)), leaving=False):
                _copy(source, target, keys)

    def _clear(self) -> None:
        for keys in self._in_turn(_keys(self._place), leaving=True):
            _each(lambda key: (self._place / key).delete(), keys)
        for name in set(_names(self._place)) - {self._work}:  # an empty folder could block a chunk's file
            sync((self._place / name).delete_dir())

    def _in_turn(self, keys: Collection[str], leaving: bool) -> list[list[str]]:
        """An array's documents leave first and arrive last, so that it never opens with chunks missing."""
        documents = [key for key in DOCUMENTS if key in keys]
        others = [key for key in keys if key not in DOCUMENTS and not key.startswith(self._work)]
        turns = [*([key] for key in documents), others]
        return turns if leaving else turns[::-1]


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
    return sync(_listed(place.store.list_dir(place.path)))


def _keys(place: StorePath) -> list[str]:
    prefix = f"{place.path}/" if place.path else ""
    return [key.removeprefix(prefix) for key in sync(_listed(place.store.list_prefix(prefix)))]


async def _listed(items: AsyncIterator[str]) -> list[str]:
    return [item async for item in items]
