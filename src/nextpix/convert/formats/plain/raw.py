"""Raw binary. It has no header to recognise, so its location carries the layout that the user gave."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from nextpix.convert import places
from nextpix.convert.content.image import Image
from nextpix.convert.formats.plain.file import PlainFile
from nextpix.errors import SettingsError

ATTRIBUTE = "raw_layout"
_USUAL_NAMES = re.compile(r".*\.(raw|bin|dat|img|vol)(\.gz)?", re.IGNORECASE | re.DOTALL)
_LAYOUT = re.compile(r"([^,]+),((?:-1|[1-9]\d*)(?:x[1-9]\d*)*)(?:,(\d+))?(?:,(\d+))?")


@dataclass(frozen=True)
class RawLayout:
    dtype: np.dtype
    shape: tuple[int, ...]  # the first may be -1
    offset: int
    footer: int

    @classmethod
    def of(cls, text: str) -> RawLayout:
        match = _LAYOUT.fullmatch(text.replace(" ", ""))
        try:
            dtype = np.dtype(match[1] if match else "?")
        except (TypeError, ValueError, SyntaxError):
            dtype = np.dtype("?")
        if match is None or dtype.kind not in "iufc":
            raise SettingsError(
                "raw takes [PATTERN=]DTYPE,SHAPE[,OFFSET[,FOOTER]], such as uint16,40x512x512 or "
                f"'*.bin=>f4,-1x256x256,1024', not {text!r}"
            )
        return cls(dtype, tuple(map(int, match[2].split("x"))), int(match[3] or 0), int(match[4] or 0))


def checked_rules(raw: str | Sequence[str] | None) -> tuple[str, ...]:
    rules = (raw,) if isinstance(raw, str) else tuple(raw or ())
    for rule in rules:
        RawLayout.of(str(rule).rpartition("=")[2])
    return rules


def with_layout(location: str, rules: Sequence[str], name: str | None = None) -> str:
    """By the first rule that is for it, if it is a file in no other format. A tree's file has a `name`."""
    from nextpix.convert.formats import detect  # the table lists this format

    own = places.name_of(location)
    for pattern, _, layout in (rule.rpartition("=") for rule in rules):
        is_usual = not pattern and (name is None or _USUAL_NAMES.fullmatch(own))
        if is_usual or any(fnmatchcase(one, pattern) for one in (own, name or own)):
            is_there = places.is_url(location) or places.is_file(location)
            return places.with_raw_layout(location, layout) if is_there and not detect(location) else location
    return location


def read(file: PlainFile) -> None:
    text = places.raw_layout_of(file.source.location)
    layout = RawLayout.of(text)
    (count, *rest), around = layout.shape, layout.offset + layout.footer
    each = math.prod(rest) * layout.dtype.itemsize
    count = count if count > 0 else max((file.size - around) // each, 1)
    if around + count * each != file.size:  # the only sign of a wrong type or shape
        raise SettingsError(
            f"{file.source.location} has {file.size} bytes, but {text} describes {around + count * each}"
        )
    shape = count, *rest
    is_colour = len(shape) > 2 and shape[-1] in (3, 4)
    last = ("zyxs" if is_colour else "zyx")[-len(shape) :]
    names = [*(f"axis{number}" for number in range(len(shape) - len(last))), *last]
    axes = dict(zip(names, shape, strict=True))
    file.add_image(axes, layout.dtype, layout.offset, Image(), {ATTRIBUTE: text})
