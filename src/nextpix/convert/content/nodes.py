"""What every source looks like: a tree of groups, arrays and links, read lazily."""

from __future__ import annotations

import errno
import functools
import io
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import xxhash

from nextpix import grid
from nextpix.errors import CorruptDataError, NextpixError, SettingsError
from nextpix.grid import Index, Region, Shape

if TYPE_CHECKING:
    from nextpix.convert.formats.format import Format
    from nextpix.settings import Settings

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
TINY_BYTES = 4096  # a smaller array gains less than its chunk index and codec parameters cost
_OBJECT_BYTES = 248  # a short string or array, as Python holds it

# Makes a region's values from a reader of other values. It can be pickled.
Derivation = Callable[[Callable[[Region], np.ndarray], Region], np.ndarray]


@dataclass(frozen=True)
class Note:
    """Something that the user should know about one object."""

    path: str
    text: str


@dataclass(frozen=True)
class Reference:
    """An HDF5 reference, by path, so that it means the same in any file. A null one has no path."""

    path: str | None
    selection: tuple[Any, ...] | None = None


@dataclass(eq=False)
class Node:
    path: str  # without a leading slash; the root is ""
    attrs: dict[str, Any] = field(default_factory=dict)
    traits: dict[str, Any] = field(default_factory=dict)  # what a copy in the same format must also keep


class Group(Node):
    pass


class NamedType(Node):
    """An HDF5 datatype that is stored under a name of its own."""


@dataclass(eq=False)
class Link(Node):
    kind: str = "soft"  # or "hard" (a second name) or "external"
    to: str = ""
    file: str = ""


@dataclass(eq=False, kw_only=True)
class Array(Node):
    shape: Shape
    dtype: np.dtype
    reader: Callable[[Region], np.ndarray]
    chunks: Shape | None = None
    shards: Shape | None = None
    maxshape: tuple[int | None, ...] | None = None
    fill: Any = None  # what unwritten chunks read as, for numbers; None reads as zero
    dims: tuple[str | None, ...] | None = None
    codec: str = "none"
    ordinary: bool = True  # holds its own values, of a type that means no more than `dtype` says
    portable: bool = True  # its stored bytes can be copied, and read without nextpix or another plugin
    virtual: bool = False
    holds_flags: bool = False  # its type says that its bits are no quantity
    heap_bytes: int = 0  # about what an element holds besides `dtype.itemsize`, such as a string's text
    steps: tuple[Derivation, ...] = ()  # from the values of its origin to its own; a cluster repeats them
    measure: Callable[[], int] | None = None
    list_chunks: Callable[[], set[Index] | None] = lambda: None
    read_settings: Callable[[], Settings | None] = lambda: None
    first_chunk: Callable[[], bytes | None] = lambda: None  # of an array that nextpix coded

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def element_bytes(self) -> int:
        """In memory."""
        return self.dtype.itemsize + (_OBJECT_BYTES + self.heap_bytes if self.dtype.hasobject else 0)

    @property
    def stored_bytes(self) -> int:
        return self.measure() if self.measure else self.nbytes

    @property
    def blank(self) -> np.ndarray:
        """What an unwritten sample reads as."""
        return np.zeros((), self.dtype) if self.fill is None else np.array(self.fill, self.dtype)

    @property
    def numeric(self) -> bool:
        """Whether a codec could take it."""
        is_number = self.dtype.kind in "biufc" and not is_long_double(self.dtype)
        return is_number and self.ordinary and not self.virtual

    @property
    def written_grain(self) -> Shape:
        """What the store keeps as one object, and so writes or leaves out as a whole."""
        return self.shards or self.grain

    @property
    def type_name(self) -> str:
        return _type_name(self.dtype, holds_text(self.dtype))

    @property
    def tiny(self) -> bool:
        return self.nbytes < TINY_BYTES

    @property
    def grain(self) -> Shape:
        """The least that is worth reading at once."""
        rows = (1,) * (len(self.shape) - 1) + self.shape[-1:]
        return tuple(max(length, 1) for length in self.chunks or rows)

    def written(self, cell: Shape) -> set[Index] | None:
        """The cells of a grid that hold anything written, or None if all do."""
        stored = self.list_chunks()
        if stored is None:
            return None
        return grid.covering(stored, self.written_grain, cell, self.shape)

    def read(self, region: Region) -> np.ndarray:
        try:
            return self.reader(region)
        except Exception:
            with reading(f"array {show(self.path)}"):
                raise

    def read_with_elements(self, region: Region) -> np.ndarray:
        """Where each element is itself an array, `region` goes on to cut those."""
        outer, inner = region[: len(self.shape)], region[len(self.shape) :]
        return grid.cut(self.read(outer), (slice(None),) * len(outer) + inner)

    def __getitem__(self, key: Any) -> np.ndarray:
        """`array[...]`, or a tuple of slices without steps."""
        parts = () if key is Ellipsis else key if isinstance(key, tuple) else (key,)
        parts += (slice(None),) * (len(self.shape) - len(parts))
        spans = [range(length)[part] for part, length in zip(parts, self.shape, strict=True)]
        if not all(isinstance(span, range) and span.step == 1 for span in spans):
            raise IndexError("only slices without steps can be read")
        return self.read(tuple(slice(span.start, span.start + len(span)) for span in spans))


@dataclass(frozen=True, eq=False)
class SideFile:
    """Bytes that are no array. They can be of any size, so they are only ever streamed."""

    size: int
    open: Callable[[], IO[bytes]]  # seekable, and to be closed by the caller

    @classmethod
    def at(cls, path: Path) -> SideFile:
        return cls(path.stat().st_size, lambda: open(path, "rb"))

    @classmethod
    def of(cls, content: bytes) -> SideFile:
        return cls(len(content), lambda: io.BytesIO(content))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SideFile) and self.size == other.size and self.checksum() == other.checksum()

    def parts(self) -> Iterator[bytes]:
        with self.open() as file:
            while part := file.read(1 << 22):
                yield part

    def checksum(self) -> str:
        state = xxhash.xxh3_64()
        for part in self.parts():
            state.update(part)
        return state.hexdigest()

    def part(self, start: int, size: int) -> SideFile:
        return SideFile(size, lambda: io.BufferedReader(_FilePart(self.open(), start, size)))


class SizedFile(io.RawIOBase):
    """Read-only, and of a known size. A subclass has only to read at `_at`, and move that on."""

    def __init__(self, size: int) -> None:
        self._size, self._at = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start")
        self._at = at
        return at


class _FilePart(SizedFile):
    """A part of a file, as a file of its own."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        super().__init__(size)
        self._file, self._start = file, start

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._at)
        content = self._file.read(max(min(len(buffer), self._size - self._at), 0))
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)

    def close(self) -> None:
        self._file.close()
        super().close()


class Source(ExitStack):
    """An open file or store. Parents come before their children in `nodes`."""

    def __init__(self, location: str, format: Format, zarr_format: int | None = None) -> None:
        super().__init__()
        self.location = location
        self.known_as = location  # to patterns, which know a series by one of its files
        self.format, self.zarr_format = format, zarr_format
        self.nodes: dict[str, Node] = {}
        self.side_files: dict[str, SideFile] = {}  # other files inside a zarr store
        self.notes: list[Note] = []
        self.left_out: list[Note] = []  # data that no copy will hold
        self.companions: list[str] = []  # other files whose samples it takes in
        self.least_memory = 0  # bytes that reading any part of it takes
        self.faults: list[Note] = []  # damage that only loading sees
        self.stored_records: list[SideFile] = []  # each copy of the record; see `record.read`

    def add(self, node: Node) -> None:
        folder = node.path.rpartition("/")[0]
        if node.path and folder not in self.nodes:
            self.add(Group(folder))
        self.nodes[node.path] = node

    @property
    def format_name(self) -> str:
        return f"{self.format.name}{self.zarr_format or ''}"

    @property
    def arrays(self) -> list[Array]:
        return [node for node in self.nodes.values() if isinstance(node, Array)]


def holds_text(dtype: np.dtype) -> bool:
    """Whether this is h5py's type for strings of any length."""
    return dtype.metadata is not None and dtype.metadata.get("vlen") in (str, bytes)


def texts_in(value: Any) -> list[str]:
    """Those of an attribute, which may be one or many, and bytes or not."""
    items = np.array(value, object).flat
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in items)
    return [str(text) for text in texts if isinstance(text, str)]


def names_in(value: Any) -> list[str]:
    """Of an attribute that lists other objects, as CF's and NeXus' do."""
    return [name for text in texts_in(value) for name in re.findall(r"[^\s:,]+", text)]


def is_long_double(dtype: np.dtype) -> bool:
    """Their padding bits are arbitrary, and other formats lack them."""
    return dtype.kind in "fc" and dtype.itemsize > (8 if dtype.kind == "f" else 16)


@functools.lru_cache(maxsize=256)
def _type_name(dtype: np.dtype, is_text: bool) -> str:
    return "text" if is_text or dtype.kind == "T" else "record" if dtype.names else str(dtype)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def parents(path: str) -> list[str]:
    """The folders around a path, from the nearest to the root."""
    parts = path.split("/") if path else []
    return ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def show(path: str) -> str:
    return path or "/"


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Each library has its own errors for a damaged file; users get one that says where."""
    try:
        yield
    except CorruptDataError as error:
        if str(error).startswith("cannot read"):
            raise
        raise CorruptDataError(f"cannot read {what}: {error}") from error
    except (NextpixError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, (FileNotFoundError, PermissionError)) and error.filename == what:
            raise SettingsError(f"cannot read {what}: {error.strerror}") from error
        if not _blames_the_file(error):
            raise
        raise CorruptDataError(f"cannot read {what}: {str(error) or type(error).__name__}") from error


def _blames_the_file(error: Exception) -> bool:
    """Whether a format's library raised it, or it is how a parser refuses bytes. All else is our bug."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module, path = frame.f_globals.get("__name__", ""), frame.f_globals.get("__file__") or ""
    package = module.partition(".")[0]
    if isinstance(error, (OSError, EOFError)):
        return True
    if module.startswith(("nextpix.convert.formats", "nextpix.convert.recipes.packing", "numpy")):
        return isinstance(error, (ValueError, RecursionError)) or type(error).__module__ != "builtins"
    is_library = (
        package in sys.stdlib_module_names or "-packages" in path or frame.f_code.co_filename.endswith(".pyx")
    )
    return is_library and package not in ("nextpix", "numba", "llvmlite", "onnxruntime")
