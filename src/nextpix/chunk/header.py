"""The header: format, checksums, and a description of the array and how it was coded."""

import math
import struct
from typing import Literal, NamedTuple

import numpy as np
import xxhash

from nextpix import models
from nextpix.errors import CorruptDataError, ModelError, SettingsError
from nextpix.models.model import ROLES
from nextpix.models.shipped_names import INDEX, NAMES_BY_ID
from nextpix.settings import BOUNDS, LEVELS, WRITE_ONCE, Settings
from nextpix.values.plan import Shape, damaged, read_code, unknown
from nextpix.varint import Reader, signed_varint, varint

FORMAT = 1
LARGEST_CHUNK = (1 << 31) - 1  # bytes
MOST_AXES = 64
LARGEST_HEADER = 84  # of a chunk that is not empty and is stored raw or by Zstandard, without loss

_DTYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16", "f16", "c32")
_BIG_ENDIAN, _FORTRAN, _LEVEL_SHIFT = 16, 32, 6
_LOSSES = (None, *BOUNDS, *WRITE_ONCE)
_SEALED_FROM = 3  # the seal covers all the bytes behind it
_DESCRIPTION_FROM = 7


class ModelEntry(NamedTuple):
    role: str
    name: str | None  # None if nextpix does not ship it
    sha256: str


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype
    order: Literal["C", "F"]
    settings: dict
    models: list[ModelEntry]
    description: memoryview
    checksum: memoryview


def check_array(shape: Shape, dtype: np.dtype, settings: Settings) -> None:
    """Refuse, before anything is written, chunks that `encode` would refuse."""
    if dtype.kind not in "biufc" or dtype.str[1:] not in _DTYPES:
        raise SettingsError(f"nextpix takes bool, integer, float and complex arrays, not {dtype}")
    if excess := _past_limits(shape, dtype):
        raise SettingsError(f"{excess}; use smaller chunks")
    if settings.rms_error or settings.bottleneck:
        from nextpix import autoencoder

        autoencoder.check(settings, model_for("autoencoder", settings))


def model_for(role: str, settings: Settings) -> models.Model:
    """The user's model takes over its own role, and the level fills the others."""
    if settings.model is not None and settings.model.role == role:
        return settings.model
    name = (
        "autoencoder-textbook"
        if role == "autoencoder" and settings.bottleneck
        else f"{role}-{settings.level}"
    )
    return models.shipped(name if name in INDEX else f"{role}-default")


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
    shape: Shape, dtype: np.dtype, order: str, settings: Settings, used: frozenset[models.Model]
) -> bytes:
    kind = _DTYPES.index(dtype.str[1:]) | _BIG_ENDIAN * (dtype.str[0] == ">") | _FORTRAN * (order == "F")
    loss, amount = next(iter(settings.loss.items()), (None, 0))
    fields = [
        bytes([kind | LEVELS.index(settings.level) << _LEVEL_SHIFT]),
        varint(len(shape) << 5 | _LOSSES.index(loss) << 2 | len(used), *shape),
    ]
    if loss:
        fields.append(struct.pack("<d", amount))
        fields.append(varint(0 if settings.keep is None else len(settings.keep) + 1))
        fields += map(_kept_value, settings.keep or ())
    for model in sorted(used, key=lambda model: model.role):
        if model.name:
            fields.append(varint(INDEX[model.name]["id"]))
        else:
            fields.append(bytes([0, ROLES.index(model.role)]) + bytes.fromhex(model.sha256))
    return b"".join(fields)


def _kept_value(value: int | float) -> bytes:
    if isinstance(value, int) and abs(value) < 1 << 64:
        return signed_varint(2 * value)
    return signed_varint(1) + struct.pack("<d", value)


def checksum(description: bytes | memoryview, samples: np.ndarray) -> bytes:
    """`samples` are C-ordered and little-endian."""
    seed = xxhash.xxh3_64_intdigest(description)
    return xxhash.xxh3_64_digest(samples.reshape(-1).view(np.uint8).data, seed)[-4:]


def assemble(description: bytes, samples: np.ndarray, body: list[bytes | memoryview]) -> bytes:
    sealed = [checksum(description, samples), description, *body]
    return b"".join([bytes([FORMAT]), seal(sealed), *sealed])


def seal(pieces: list[bytes | memoryview]) -> bytes:
    digest = xxhash.xxh3_64()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()[-2:]


def read_header(reader: Reader) -> Header:
    """Nothing is believed until the seal over all the stored bytes has been checked."""
    version, is_sealed = reader.byte(), reader.take(2) == seal([reader.data[_SEALED_FROM:]])
    if version != FORMAT:
        if is_sealed:
            raise unknown(f"format {version}")
        raise CorruptDataError(
            f"the chunk says it has format {version}, and this version of nextpix reads format {FORMAT}: "
            "upgrade nextpix, unless these bytes are not as nextpix wrote them"
        )
    if not is_sealed:
        raise CorruptDataError("the chunk is cut short or damaged: the checksum of its bytes does not match")
    stored_checksum, kind, counts = reader.take(4), reader.byte(), reader.varint()
    axes, loss, level = counts >> 5, counts >> 2 & 7, kind >> _LEVEL_SHIFT
    if level >= len(LEVELS):
        raise unknown(f"level {level}")
    if loss >= len(_LOSSES):
        raise unknown(f"kind of loss {loss}")
    if axes > MOST_AXES:
        raise damaged(f"it has over {MOST_AXES} axes")
    shape, dtype = tuple(reader.varint() for _ in range(axes)), _dtype(kind)
    if excess := _past_limits(shape, dtype):
        raise damaged(excess)
    settings = {"level": LEVELS[level], **(_read_loss(reader, str(_LOSSES[loss])) if loss else {})}
    entries = [_read_model_entry(reader) for _ in range(counts & 3)]
    description = reader.data[_DESCRIPTION_FROM : reader.position]
    return Header(
        shape, dtype, "F" if kind & _FORTRAN else "C", settings, entries, description, stored_checksum
    )


def _dtype(kind: int) -> np.dtype:
    name = "<>"[bool(kind & _BIG_ENDIAN)] + _DTYPES[kind & 15]
    try:
        return np.dtype(name)
    except TypeError:
        raise CorruptDataError(f"the chunk holds {name}, which numpy lacks on this platform") from None


def _read_loss(reader: Reader, name: str) -> dict:
    (amount,) = struct.unpack("<d", reader.take(8))
    if not 0 < amount < math.inf:
        raise damaged(f"its {name} is {amount}")
    loss: dict = {name: int(amount) if name == "bottleneck" else amount}
    if count := reader.varint():
        loss["keep"] = tuple(_read_kept_value(reader) for _ in range(count - 1))
    return loss


def _read_kept_value(reader: Reader) -> int | float:
    number = reader.signed_varint()
    return struct.unpack("<d", reader.take(8))[0] if number & 1 else number >> 1


def _read_model_entry(reader: Reader) -> ModelEntry:
    number = reader.varint()
    if number == 0:
        return ModelEntry(ROLES[read_code(reader, len(ROLES), "model role")], None, reader.take(32).hex())
    if number not in NAMES_BY_ID:
        raise ModelError(f"the chunk needs shipped model {number}, which this version lacks; upgrade nextpix")
    model = models.shipped(NAMES_BY_ID[number])
    return ModelEntry(model.role, model.name, model.sha256)
