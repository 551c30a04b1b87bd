"""Where a zarr store keeps its record: beside an array's chunks.

An attribute would show in xarray, and zarr-python warns about each unknown file in a group's folder.
"""

import re

from nextpix.convert.content.nodes import join

_NAME = re.compile(r"nextpix-record(?:-([1-9]\d*))?")


def record_keys(arrays: list[str]) -> list[str]:
    """The first is for the whole record. A second copy, without attachments, outlives the first's array."""
    folders = dict.fromkeys([min(arrays, default=""), max(arrays, default="")])
    return [
        join(folder, f"nextpix-record-{folder.count('/') + 1}" if folder else "nextpix-record")
        for folder in folders
    ]


def levels_above(key: str) -> int | None:
    """How far above this store's root lies the root that a record describes. None if the key is no record.

    The name holds the depth, so that a store can be opened at one of its arrays, or be moved into another.
    """
    match = _NAME.fullmatch(key.rpartition("/")[2])
    return None if match is None else int(match[1] or 0) - key.count("/")
