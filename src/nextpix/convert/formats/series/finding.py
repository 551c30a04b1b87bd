"""Which files of a folder make a series."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import xxhash

from nextpix.convert import formats, places
from nextpix.convert.content.image import described
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Source
from nextpix.convert.formats.format import FileSource, Format
from nextpix.stores.chunk_shape import image_axes
from nextpix.stores.conventions import SATURATION, no_data_values
from nextpix.stores.loss import LOSS_ATTRIBUTE

Thing = TypeVar("Thing")

_FEWEST_NUMBERED = 4  # fewer are more likely to be separate pictures
_LONGEST_LABEL = 200  # bytes
# Attributes and tags that say what the samples mean. Others, such as a time stamp, may vary between planes.
_MEANING = {
    *(LOSS_ATTRIBUTE, "scale_factor", "add_offset", "valid_range", "units", "long_name"),
    *(SATURATION, "raw_layout", "palette", "mode"),
    *("PhotometricInterpretation", "ColorMap", "BitsPerSample", "ExtraSamples"),
    *("Orientation", "XResolution", "YResolution", "ResolutionUnit", "Make", "Model", "GDAL_METADATA"),
    *("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "GeoKeyDirectoryTag"),
    *("GeoDoubleParamsTag", "GeoAsciiParamsTag"),
}


@dataclass(frozen=True)
class Traits:
    """What one file says of its place in a series."""

    kind: str  # equal for files that may be joined
    has_a_slot: bool = False  # its header names its series, and its place in it
    is_in_a_set: bool = False  # its header names the other files
    is_compressed: bool = False


def worth_a_survey(files: Mapping[str, Format | None]) -> list[str]:
    """By their paths and formats."""
    patterns = Counter((format, _pattern(path)) for path, format in files.items())
    return [
        path
        for path, format in files.items()
        if format and (format.may_name_its_series or patterns[format, _pattern(path)] >= _FEWEST_NUMBERED)
    ]


def survey(path: str, *_: object) -> Traits | None:
    """None for a file that is to stay by itself. If it is damaged, its own turn will say so."""
    from nextpix.convert.formats.tiff import file_set

    with contextlib.suppress(Exception):
        if names := file_set.names_of(path):
            return Traits(_hashed("/".join(names), _access(path)), is_in_a_set=True)
        with formats.open_source(path, alone=True) as source:
            assert isinstance(source, FileSource)
            if (plane := plane_of(source)) and not (placement := source.place()).unplaced:
                kind = _hashed(kind_of(source, plane), _access(path), placement.is_compressed)
                return Traits(kind, source.slot is not None, False, placement.is_compressed)
    return None


def plane_of(source: Source) -> Array | None:
    """The one plane, grey or in colour, that is all that the source holds."""
    if len(source.arrays) != 1 or source.side_files or source.left_out:
        return None
    (array,) = source.arrays
    above = image_axes(array.shape).start
    is_one = above == 0 or (above == 1 and (array.shape[0] == 1 or (array.dims or ("",))[0] == "s"))
    return array if is_one and len(array.shape) > 1 and array.numeric and array.nbytes else None


def kind_of(source: FileSource, plane: Array) -> str:
    image = described(plane)
    headers = [plane.attrs, *(one for one in plane.attrs.values() if isinstance(one, dict))]
    return _hashed(
        (source.format.name, source.slot and source.slot.series),
        (plane.path, plane.shape, plane.dtype.str, plane.dims, plane.holds_flags),
        ([image.sizes.get(axis) for axis in "yx"], image.samples, image.is_labels),
        no_data_values(plane.attrs),
        [(name, header[name]) for header in headers for name in sorted(_MEANING & header.keys())],
    )


def _access(path: str) -> list[Any]:
    """A store has one owner, group and access control list. Its mode can be what all its files allow."""
    if places.is_object(path):
        return []
    about, rules = os.stat(path), b""
    try:
        rules = os.getxattr(path, "system.posix_acl_access") if hasattr(os, "getxattr") else rules
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
    return [about.st_uid, about.st_gid, rules.hex()]


def _hashed(*parts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(to_json(parts)).encode())


def series_among(
    surveys: Mapping[str, Traits | None], others: Iterable[str], apart: Callable[[str], Hashable] = bool
) -> Iterator[list[str]]:
    """The paths of each series. A set may take in `others`. Files that differ in `apart` do not join."""
    from nextpix.convert.formats.tiff import file_set

    found = {path: one for path, one in surveys.items() if one}
    free = set(others) - surveys.keys()
    for paths in _grouped(found, lambda path: (os.path.dirname(path), found[path].kind, apart(path))):
        if found[paths[0]].is_in_a_set:
            whole = [places.join(os.path.dirname(paths[0]), name) for name in file_set.names_of(paths[0])]
            if set(whole) - free == set(paths):
                free -= set(whole)
                yield whole
        elif not found[paths[0]].has_a_slot:
            for alike in _grouped(paths, _pattern):
                yield from (one for one in _by_number(alike) if len(one) >= _FEWEST_NUMBERED)
        elif len(paths) > 1:
            yield sorted(paths, key=places.in_natural_order)


def _by_number(paths: list[str]) -> list[list[str]]:
    """The number that takes the most values counts the planes, and the others tell stacks apart.

    That is so in `scan2_017.tif`. Where no count repeats, or they would leave no stacks, they are time
    stamps or the like.
    """
    numbers = {path: numbers_in(path) for path in sorted(paths, key=places.in_natural_order)}
    if (counting := counter_among(list(numbers.values()))) is None:
        return []
    if len({one[counting] for one in numbers.values()}) == len(paths):
        return [sorted(paths, key=lambda path: numbers[path][counting])]
    stacks = _grouped(numbers, lambda path: (*numbers[path][:counting], *numbers[path][counting + 1 :]))
    return stacks if 2 * len(stacks) <= len(paths) else [list(numbers)]


def numbers_in(path: str) -> list[int]:
    return list(map(int, re.findall(r"[0-9]+", os.path.basename(path))))


def counter_among(numbers: Sequence[list[int]]) -> int | None:
    counts = [len(set(column)) for column in zip(*numbers, strict=False)]
    return max(range(len(counts)), key=lambda place: (counts[place], place), default=None)


def _pattern(path: str) -> tuple[str, ...]:
    stem, suffix = os.path.splitext(os.path.basename(path))
    return os.path.dirname(path), *re.split(r"[0-9]+", stem + suffix.lower())


def _grouped(things: Iterable[Thing], key: Callable[[Thing], Hashable]) -> list[list[Thing]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return list(groups.values())


def named(paths: Sequence[str], is_taken: Callable[[str], bool] = lambda _: False) -> places.Series:
    """Under a label such as `img_{001..500}.tif`, which no file of its folder has."""
    folder, names = os.path.dirname(paths[0]), tuple(map(os.path.basename, paths))
    suffix = Counter(os.path.splitext(name)[1] for name in names).most_common(1)[0][0]
    alike = [name for name in names if name.endswith(suffix)]  # without a set's file of metadata
    alike = sorted(alike if len(alike) > 1 else names, key=places.in_natural_order)
    start = _shared_start(alike)
    end = _shared_start([name[len(start) :][::-1] for name in alike])[::-1]
    first, last = (name[len(start) : len(name) - len(end)] for name in (alike[0], alike[-1]))
    if len(os.fsencode(start + first + last + end)) > _LONGEST_LABEL:
        start, first, last, end = start[:16], first[-8:], last[-8:], end[-12:]
    label = f"{start}{{{first}..{last}}}{end}"
    while is_taken(label) or places.lexists(places.join(folder, label)):
        label = "_" + label
    return places.Series(places.join(folder, label), names, places.raw_layout_of(paths[0]))


def _shared_start(names: list[str]) -> str:
    """It does not end within a number."""
    return os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071


def plain_name(label: str) -> str:
    """For what is made of the series: `img_001-500.tif`."""
    return re.sub(r"\{([^{}/]*)\.\.([^{}/]*)\}(?=[^{}/]*$)", r"\1-\2", label)
