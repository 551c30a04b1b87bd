"""Arrays to chunks and back."""

import math
from typing import Any

import numpy as np
import xxhash
from numcodecs import zstd

from nextpix.errors import CorruptDataError, SettingsError
from nextpix.models import Model
from nextpix.settings import Settings
from nextpix.varint import Reader, section, varint

Buffer = bytes | bytearray | memoryview | np.ndarray
LARGEST_CHUNK = (1 << 31) - 1


def check_array(shape: tuple[int, ...], dtype: np.dtype, settings: Settings) -> None:
    """Refuse, before anything is written, chunks that `encode` would refuse."""
    if dtype.kind not in "biufc":
        raise SettingsError(f"nextpix takes bool, integer, float and complex arrays, not {dtype}")
    if math.prod(shape) * dtype.itemsize > LARGEST_CHUNK:
        raise SettingsError(f"a chunk holds at most {LARGEST_CHUNK} bytes; use smaller chunks")


def encode(array: np.ndarray, settings: Settings, order: str = "C") -> bytes:
    """`order` is the memory order that `decode` is to return; the array's own does not matter."""
    check_array(array.shape, array.dtype, settings)
    header = section((order + array.dtype.str).encode()) + varint(array.ndim, *array.shape)
    body = header + zstd.compress(array.tobytes() + b"\0", 1)
    return xxhash.xxh32_digest(body) + body


def info(blob: Buffer) -> dict[str, Any]:
    reader = Reader(memoryview(blob).cast("B"))
    if reader.take(4) != xxhash.xxh32_digest(reader.data[4:]):
        raise CorruptDataError("the chunk is damaged: its checksum does not match")
    text = bytes(reader.section()).decode()
    shape = tuple(reader.varint() for _ in range(reader.varint()))
    return {
        "shape": shape,
        "dtype": np.dtype(text[1:]),
        "order": text[0],
        "settings": {},
        "models": [],
        "header_bytes": reader.position,
    }


def decode(
    blob: Buffer,
    out: Any = None,
    model: Model | None = None,
    expected: tuple[tuple[int, ...], np.dtype] | None = None,
) -> np.ndarray:
    """`expected` is the store's chunk shape and dtype; a chunk at odds with it is refused at once."""
    about = info(blob)
    if expected and expected != (about["shape"], about["dtype"]):
        raise CorruptDataError(f"the chunk holds {about['shape']} {about['dtype']}, not {expected}")
    samples = zstd.decompress(memoryview(blob).cast("B")[about["header_bytes"] :])[:-1]
    array = np.frombuffer(samples, about["dtype"]).reshape(about["shape"]).copy(about["order"])
    if out is None:
        return array
    target = np.ndarray(array.shape, array.dtype, out, order=about["order"])
    target[...] = array
    return target
