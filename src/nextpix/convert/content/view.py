"""The result of mapping a source, and the parts of the mapping that both target formats use."""

import base64
import dataclasses
import functools
import json
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nextpix import grid
from nextpix.convert.content import blocks, digest
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Array, Derivation, Node, Note, SideFile, Source
from nextpix.convert.options import Resources

if TYPE_CHECKING:
    from nextpix.convert.formats.format import Format


class View(Source):
    def __init__(self, source: Source, format: "Format", zarr_format: int | None = None) -> None:
        super().__init__(source.location, format, zarr_format)
        self.source = source
        self.same_format = self.format_name == source.format_name
        self.origins: dict[str, str] = {}  # each node's path in the source
        self.is_lossy = False  # whether its arrays may be rounded on their way into the target
        self.like: Source | None = None  # a finished target, whose choices the mapping must repeat
        self.made: set[str] = set()  # the nodes that a layout has added
        self.is_dataset = False  # whether it is for xarray, which wants its metadata consolidated
        self.notes, self.left_out = list(source.notes), list(source.left_out)

    def put(self, node: Node, origin: str) -> None:
        self.origins[node.path] = origin
        self.add(node)

    def new_paths(self) -> dict[str, str]:
        """By the paths in the source."""
        return {old: new for new, old in self.origins.items()}

    def make(self, node: Node) -> None:
        self.made.add(node.path)
        self.add(node)

    def start_again(self) -> tuple[dict[str, Node], dict[str, SideFile], dict[str, str]]:
        """Empties it for a layout, and returns its nodes, side files and origins."""
        before = self.nodes, self.side_files, self.origins
        self.nodes, self.side_files, self.origins, self.is_dataset = {}, {}, {}, False
        return before

    def note(self, path: str, text: str) -> None:
        self.notes.append(Note(path, text))


def derived(array: Array, step: Derivation, **changes: Any) -> Array:
    """Numbers that are computed from those of `array`."""
    reader = functools.partial(step, array.read)
    changes |= {"measure": lambda: array.stored_bytes, "steps": (*array.steps, step)}
    return dataclasses.replace(array, reader=reader, **changes)


def converted(array: Array, dtype: Any, convert: Callable[[np.ndarray], np.ndarray]) -> Array:
    """The same array with its values in another type."""
    return dataclasses.replace(
        array,
        dtype=np.dtype(dtype),
        fill=None,
        reader=lambda region: convert(array.read(region)),
        measure=lambda: array.stored_bytes,
        list_chunks=lambda: None,
    )


def each(function: Callable[[Any], Any], dtype: Any) -> Callable[[np.ndarray], np.ndarray]:
    def convert(values: np.ndarray) -> np.ndarray:
        result = np.empty(values.shape, dtype)
        for index in np.ndindex(values.shape):
            result[index] = function(values[index])
        return result

    return convert


def as_json_text(value: Any) -> str:
    return json.dumps(to_json(value))


def bytes_as_array(path: str, content: SideFile) -> Array:
    def read(region: grid.Region) -> np.ndarray:
        with content.open() as file:
            file.seek(region[0].start)
            return np.frombuffer(file.read(region[0].stop - region[0].start), "u1")

    return Array(path, shape=(content.size,), dtype=np.dtype("u1"), chunks=(1 << 20,), reader=read)


def all_values(array: Array) -> Any:
    """Each element, reading a part at a time."""
    for region in blocks.written_regions(array, digest.usual_cell(array), Resources(1)):
        yield from array.read(region).flat


def no_data_mark(source: Source, array: Array) -> Any:
    """The value that xarray masks, netCDF's `_FillValue`, wherever the source's format keeps it."""
    value: Any = array.attrs.get("_FillValue")
    if array.dtype.kind not in "biufc":
        return None
    if source.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        return array.fill
    try:
        if source.zarr_format == 3 and array.dtype.kind in "fc":
            parts = [struct.unpack("<d", base64.b64decode(part))[0] for part in np.ravel(value)]
            value = complex(*parts) if array.dtype.kind == "c" else parts[0]
        return None if value is None else np.array(np.ravel(value).item(), array.dtype)[()]
    except (TypeError, ValueError, OverflowError, struct.error):
        return None  # not a number of this type, so it stays an attribute like any other


def with_fill(array: Array, fill: Any) -> Array:
    """If unwritten chunks would read differently with this fill value, they are written out."""
    changed = dataclasses.replace(array, fill=fill)
    if changed.blank.tobytes() != array.blank.tobytes():
        changed.list_chunks = lambda: None
    return changed
