"""Gatan DM3 and DM4: a tree of tags. The libraries that give its offsets are under the GPL."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from nextpix.convert.content.image import Image, Size
from nextpix.convert.formats.plain.file import HEADER, PlainFile, abridged
from nextpix.errors import CorruptDataError

_GROUP, _VALUE = 20, 21
_STRUCT, _STRING, _ARRAY = 15, 18, 20
_TAG_TYPES = dict(enumerate(("i2", "i4", "u2", "u4", "f4", "f8", "u1", "i1", "u1", "i8", "u8"), 2))
_RGBA, _BINARY = 23, 14
_IMAGE_TYPES = {1: "i2", 2: "f4", 3: "c8", 6: "u1", 7: "i4", 9: "i1", 10: "u2", 11: "u4", 12: "f8"} | {
    13: "c16",
    27: "c8",
    28: "c16",
    _BINARY: "u1",
    _RGBA: "u1",
}
_AXES = {1: "x", 2: "yx", 3: "zyx", 4: ("scan_y", "scan_x", "y", "x")}
_LONGEST_TEXT = 4096  # bytes
_MOST_CODES = 1024  # in a value's type, which has two for each field of a struct
_DEEPEST = 64  # groups in groups


class _TagArray(NamedTuple):
    """Where it lies."""

    offset: int
    size: int


def read(file: PlainFile) -> None:
    reader = _TagReader(file)
    tags = reader.group()
    thumbnails = {str(one.get("ImageIndex")) for one in tags.get("Thumbnails", {}).values()}
    for number, image in tags.get("ImageList", {}).items():
        if number not in thumbnails and isinstance(image.get("ImageData", {}).get("Data"), _TagArray):
            _add(file, image, reader.order)


def _add(file: PlainFile, image: dict[str, Any], order: str) -> None:
    data = image["ImageData"]
    code, lengths = data.get("DataType"), list(data.get("Dimensions", {}).values())[::-1]
    dtype, colours = np.dtype(order + _IMAGE_TYPES.get(code, "u1")), {"s": 4} if code == _RGBA else {}
    size = math.prod([*lengths, *colours.values()]) * dtype.itemsize
    if code not in _IMAGE_TYPES or len(lengths) not in _AXES or not 0 < size == data["Data"].size:
        file.leave("images of an unusual type")
        return
    scales = list(data.get("Calibrations", {}).get("Dimension", {}).values())[::-1]
    steps = [Size(abs(one.get("Scale", 0)), one.get("Units") or "") for one in scales]
    steps = steps if len(steps) == len(lengths) else [Size(0)] * len(lengths)
    names = list(_AXES[len(lengths)])
    if spectra := [axis for axis, step in enumerate(steps) if step.unit.endswith("eV")]:
        names[spectra[0]] = "energy"
    described = Image(
        sizes=dict(zip(names, steps, strict=True)),
        name=image.get("Name") or "",
        samples="bgra" * bool(colours),
        is_labels=code == _BINARY,
    )
    header = _without_arrays({"Calibrations": data.get("Calibrations"), "ImageTags": image.get("ImageTags")})
    axes = dict(zip(names, lengths, strict=True)) | colours
    file.add_image(axes, dtype, data["Data"].offset, described, {HEADER: abridged(header, size)})


def _without_arrays(tags: Any) -> Any:
    if not isinstance(tags, dict):
        return tags
    return {name: _without_arrays(value) for name, value in tags.items() if not isinstance(value, _TagArray)}


class _TagReader:
    """The tree is big-endian, with counts of 4 bytes in DM3 and 8 in DM4. Values have their own order."""

    def __init__(self, file: PlainFile) -> None:
        self._file, self._at = file, 0
        self._count_type = {3: "I", 4: "Q"}[self._numbers("I")[0]]
        self.order = "<" if self._numbers(self._count_type + "I")[1] else ">"

    def group(self, depth: int = 0) -> dict[str, Any]:
        """The tags of a list have no names, and go by their numbers."""
        tags: dict[str, Any] = {}
        for number in range(self._numbers("2x" + self._count_type)[0]):
            kind, length = self._numbers("BH")
            name = self._take(length).decode("latin-1") or str(number)
            self._take(8 * (self._count_type == "Q"))  # the tag's size
            self._expect(depth < _DEEPEST if kind == _GROUP else kind == _VALUE and self._take(4) == b"%%%%")
            tags[name] = self.group(depth + 1) if kind == _GROUP else self._value(name)
        return tags

    def _value(self, name: str) -> Any:
        (count,) = self._numbers(self._count_type)
        self._expect(count <= _MOST_CODES)
        match self._numbers(f"{count}{self._count_type}"):
            case (kind, length) if kind == _STRING:
                return self._take(length).decode("latin-1")
            case (kind, *element, length) if kind == _ARRAY:
                run = _TagArray(self._at, length * self._type(element).itemsize)
                if element == [4] and name != "Data" and run.size <= _LONGEST_TEXT:
                    encoding = "utf-16-le" if self.order == "<" else "utf-16-be"
                    return self._take(run.size).decode(encoding, "replace")
                self._at += run.size
                self._file.must_reach(self._at)
                return run
            case codes:
                dtype = self._type(list(codes))
                return np.frombuffer(self._take(dtype.itemsize), dtype)[0].item()

    def _type(self, codes: list[int]) -> np.dtype:
        is_struct = codes[:1] == [_STRUCT]
        fields = codes[4::2] if is_struct else codes  # a struct lists a name's length before each type
        self._expect(bool(fields) and {*fields} <= _TAG_TYPES.keys())
        return np.dtype(",".join(self.order + _TAG_TYPES[code] for code in fields))

    def _expect(self, is_sound: bool) -> None:
        if not is_sound:
            raise CorruptDataError(f"its tags are damaged at byte {self._at}")

    def _numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(">" + layout, self._take(struct.calcsize(">" + layout)))

    def _take(self, count: int) -> bytes:
        self._at += count
        return self._file.bytes_at(self._at - count, count)
