"""A zarr codec's place in an array's chain of codecs, which decides whether it may round.

A bound belongs to one array. zarr and xarray hand an array's codec on to whatever is made from it, where the
values may have other units. So each array gets a placed copy of the codec that a user made, and a placed
codec that reaches another array is lossless there.
"""

import enum
import random
from collections.abc import Iterable, Mapping
from typing import Any

import numcodecs
from numcodecs.compat import ensure_bytes

from nextpix.errors import SettingsError

BEHIND_A_FILTER = (
    "a lossy nextpix codec cannot run behind a filter that changes values, because the bound would not "
    "hold for the values that you wrote; remove the filter"
)


class Place(enum.Enum):
    NONE = enum.auto()  # as a user made it, for any number of arrays
    FIRST = enum.auto()  # in an array, where it sees the values that were written
    BEHIND = enum.auto()  # in an array, behind a filter for all that is known: it rounds nothing


def place_in(names: list[Any]) -> Place:
    """From the names of a chain's codecs. A transpose moves values but changes none."""
    changing = [name for name in names if name != "transpose"]
    return Place.FIRST if changing[:1] == ["nextpix"] and "nextpix" not in changing[1:] else Place.BEHIND


def check_followers(followers: Iterable[Any]) -> None:
    """Refuse a numcodecs codec, or its configuration, that would not return nextpix's bytes as they are."""
    for follower in followers:
        codec = numcodecs.get_codec(follower) if isinstance(follower, Mapping) else follower
        message = f"{codec!r} cannot follow nextpix, because it does not keep arbitrary bytes; remove it"
        for length in (251, 256):  # a chunk may have any length, and some codecs need whole items
            sample = random.Random(length).randbytes(length)
            try:
                returned = ensure_bytes(codec.decode(codec.encode(sample)))
            except Exception as error:  # another library's codec may raise anything
                raise SettingsError(message) from error
            if returned != sample:
                raise SettingsError(message)
