"""The header: format, checksums, and a description of the array and how it was coded."""

import math
import struct
from typing import Literal, NamedTuple

import numpy as np
import xxhash

from nextpix.errors import CorruptDataError, SettingsError
from nextpix.format import models
from nextpix.format.codes import DTYPE_CODES, FORMATS, LEVEL_CODES, LOSS_CODES, ROLE_CODES, name_of
from nextpix.format.fields import Reader, damaged, signed_varint, unknown, varint
from nextpix.format.models.shipped_names import INDEX
from nextpix.format.noise import read_noise, write_decimals
from nextpix.grid import Shape

LARGEST_CHUNK = (1 << 31) - 1  # bytes
MOST_AXES = 64

_BIG_ENDIAN, _FORTRAN, _LEVEL_SHIFT = 16, 32, 6
_SEALED_FROM = 3  # the seal covers all the bytes behind it
_DESCRIPTION_FROM = 7


class ModelEntry(NamedTuple):
    role: str
    name: str | None  # None if nextpix does not ship it
    sha256: str


class Header(NamedTuple):
    format: int
    shape: Shape
    dtype: np.dtype
    order: Literal["C", "F"]
    settings: dict
    models: list[ModelEntry]
    description: memoryview
    checksum: memoryview


def check_array(shape: Shape, dtype: np.dtype) -> None:
    if dtype.kind not in "biufc" or dtype.str[1:] not in DTYPE_CODES:
        raise SettingsError(f"nextpix takes bool, integer, float and complex arrays, not {dtype}")
    if excess := _past_limits(shape, dtype):
        raise SettingsError(f"{excess}; use smaller chunks")


def _past_limits(shape: Shape, dtype: np.dtype) -> str | None:
    size = math.prod(map(int, shape)) * dtype.itemsize
    if len(shape) > MOST_AXES:
        return f"a chunk has at most {MOST_AXES} axes, not {len(shape)}"
    if size > LARGEST_CHUNK:
        return f"a chunk holds at most {LARGEST_CHUNK} bytes (2 GiB), not {size}"
    if not size and math.prod(int(length) or 1 for length in shape) * dtype.itemsize >> 63:
        return f"no array can have the shape {shape}"
    return None


def describe(
    shape: Shape,
    dtype: np.dtype,
    order: str,
    level: str,
    loss: dict,
    keep: tuple | None,
    used: frozenset[models.Model],
) -> bytes:
    kind = DTYPE_CODES[dtype.str[1:]] | _BIG_ENDIAN * (dtype.str[0] == ">") | _FORTRAN * (order == "F")
    name, amount = next(iter(loss.items()), ("", 0))
    fields = [
        bytes([kind | LEVEL_CODES[level] << _LEVEL_SHIFT]),
        varint(len(shape) << 5 | LOSS_CODES.get(name, 0) << 2 | len(used), *shape),
    ]
    if loss:
        fields.append(struct.pack("<d", amount))
        fields.append(write_decimals(loss.get("noise", ())))
        fields.append(varint(0 if keep is None else len(keep) + 1))
        fields += map(_kept_value, keep or ())
    for model in sorted(used, key=lambda model: model.role):
        if model.name:
            fields.append(varint(INDEX[model.name]["id"]))
        else:
            fields.append(bytes([0, ROLE_CODES[model.role]]) + bytes.fromhex(model.sha256))
    return b"".join(fields)


def _kept_value(value: int | float) -> bytes:
    if isinstance(value, int) and abs(value) < 1 << 64:
        return signed_varint(2 * value)
    return signed_varint(1) + struct.pack("<d", value)


def checksum(description: bytes | memoryview, samples: np.ndarray) -> bytes:
    """`samples` are C-ordered and little-endian."""
    seed = xxhash.xxh3_64_intdigest(description)
    return xxhash.xxh3_64_digest(samples.reshape(-1).view(np.uint8).data, seed)[-4:]


def assemble(version: int, description: bytes, samples: np.ndarray, body: list[bytes | memoryview]) -> bytes:
    sealed = [checksum(description, samples), description, *body]
    return b"".join([bytes([version]), seal(sealed), *sealed])


def seal(pieces: list[bytes | memoryview]) -> bytes:
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()[-2:]


def read_header(reader: Reader) -> Header:
    """Nothing is believed until the seal over all the stored bytes has been checked."""
    version, is_sealed = reader.byte(), reader.take(2) == seal([reader.data[_SEALED_FROM:]])
    if version not in FORMATS:
        if is_sealed:
            raise unknown(f"format {version}")
        raise CorruptDataError(
            f"the chunk says it has format {version}, and this nextpix reads up to format {FORMATS[-1]}: "
            "upgrade nextpix, unless these bytes are not as nextpix wrote them"
        )
    if not is_sealed:
        raise CorruptDataError("the chunk is cut short or damaged: the checksum of its bytes does not match")
    stored_checksum, kind, counts = reader.take(4), reader.byte(), reader.varint()
    axes, loss, level = counts >> 5, counts >> 2 & 7, name_of(kind >> _LEVEL_SHIFT, LEVEL_CODES, "level")
    loss_name = loss and name_of(loss, LOSS_CODES, "kind of loss")
    if axes > MOST_AXES:
        raise damaged(f"it has over {MOST_AXES} axes")
    shape, dtype = tuple(reader.varint() for _ in range(axes)), _dtype(kind)
    if excess := _past_limits(shape, dtype):
        raise damaged(excess)
    settings = {"level": level, **(_read_loss(reader, loss_name) if loss_name else {})}
    entries = [_read_model_entry(reader) for _ in range(counts & 3)]
    description = reader.data[_DESCRIPTION_FROM : reader.position]
    order: Literal["C", "F"] = "F" if kind & _FORTRAN else "C"
    return Header(version, shape, dtype, order, settings, entries, description, stored_checksum)


def _dtype(kind: int) -> np.dtype:
    name = "<>"[bool(kind & _BIG_ENDIAN)] + name_of(kind & 15, DTYPE_CODES, "dtype")
    try:
        return np.dtype(name)
    except TypeError:
        raise CorruptDataError(f"the chunk holds {name}, which numpy lacks on this platform") from None


def _read_loss(reader: Reader, name: str) -> dict:
    (amount,) = struct.unpack("<d", reader.take(8))
    if not 0 < amount < math.inf:
        raise damaged(f"its {name} is {amount}")
    loss: dict = {name: int(amount) if name == "bottleneck" else amount}
    if name == "noise_error":
        loss["noise"] = read_noise(reader)
    if count := reader.varint():
        loss["keep"] = tuple(_read_kept_value(reader) for _ in range(count - 1))
    return loss


def _read_kept_value(reader: Reader) -> int | float:
    number = reader.signed_varint()
    return struct.unpack("<d", reader.take(8))[0] if number & 1 else number >> 1


def _read_model_entry(reader: Reader) -> ModelEntry:
    number = reader.varint()
    if number == 0:
        return ModelEntry(name_of(reader.varint(), ROLE_CODES, "model role"), None, reader.take(32).hex())
    model = models.shipped_by_id(number)
    return ModelEntry(model.role, model.name, model.sha256)
