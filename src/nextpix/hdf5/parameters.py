"""The filter's parameters: the 32-bit numbers that HDF5 stores with a dataset and hands to the filter."""

from __future__ import annotations

import functools
import math
import struct
from dataclasses import dataclass, replace

import numpy as np

from nextpix.errors import CorruptDataError, ModelError, SettingsError
from nextpix.format import models
from nextpix.format.codes import LEVEL_CODES, LOSS_CODES, name_of
from nextpix.format.fields import Reader, section, signed_varint, varint
from nextpix.format.models.shipped_names import INDEX, NAMES_BY_ID
from nextpix.format.noise import read_noise, write_decimals
from nextpix.settings import BOUNDS, Settings

FILTER_ID = 52824
# Usual parameters take 16 words or fewer, which is all that h5py up to 3.15 shows correctly.
MOST_WORDS = 64
_FORMAT = 1
_NO_MODEL, _USERS_MODEL = 0, 1  # from 2 on: a shipped model's id plus one
_INTEGER, _FLOAT32, _FLOAT64 = 0, 1, 2
_FENCED = 16  # added to the kind of loss when a valid range and limits follow
_DTYPES = {
    np.dtype(order + code).str
    for order in "<>"
    for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
}


@dataclass(frozen=True)
class Parameters:
    settings: Settings  # never with a user's model, which is too large to go here
    model_sha256: str | None = None  # of a user's model
    # The rest is filled in when a dataset is created.
    dtype: np.dtype | None = None
    chunks: tuple[int, ...] = ()
    fill: tuple[int | float, ...] = ()  # what a lossy filter must keep besides `settings.keep`

    @classmethod
    def of(cls, settings: Settings) -> Parameters:
        if settings.model is None or settings.model.name:
            return cls(settings)
        return cls(replace(settings, model=None), settings.model.sha256)

    def to_words(self) -> tuple[int, ...]:
        content = self._loss_bytes() + self._model_bytes()
        if self.dtype is not None:
            content += section(self.dtype.str.encode()) + varint(len(self.chunks), *self.chunks)
            content += _numbers(self.fill)
        content += bytes(-len(content) % 4)
        words = (_FORMAT, LEVEL_CODES[self.settings.level], *np.frombuffer(content, "<u4").tolist())
        if len(words) > MOST_WORDS:
            raise SettingsError(
                "an HDF5 filter has no room for so many values in keep and limits; give at most 16"
            )
        return words

    def _loss_bytes(self) -> bytes:
        for name, bound in self.settings.loss.items():
            kind, content = LOSS_CODES[name], _numbers((bound, *(self.settings.keep or ())))
            content += write_decimals(self.settings.noise or ())
            if not self.settings.fences:
                return varint(kind) + content
            low, high = self.settings.valid_range or (None, None)
            ends = (-math.inf if low is None else low, math.inf if high is None else high)
            return varint(kind + _FENCED) + content + _numbers((*ends, *(self.settings.limits or ())))
        return varint(0)

    def _model_bytes(self) -> bytes:
        if self.model_sha256:
            return varint(_USERS_MODEL) + bytes.fromhex(self.model_sha256)
        name = self.settings.model and self.settings.model.name
        return varint(INDEX[name]["id"] + 1 if name else _NO_MODEL)


@functools.lru_cache(maxsize=64)
def from_words(words: tuple[int, ...]) -> Parameters:
    """The first three words may be left off, as on h5repack's command line."""
    version, level, *rest = words + (_FORMAT, LEVEL_CODES["default"], 0)[len(words) :]
    if version != _FORMAT:
        raise CorruptDataError(f"the filter's parameters have format {version}; upgrade nextpix to read them")
    try:
        return _parse(_named(LEVEL_CODES, level, "level"), Reader(np.array(rest, "<u4").tobytes()))
    except (CorruptDataError, SettingsError) as error:
        cause = "they end early" if isinstance(error, CorruptDataError) else error
        raise CorruptDataError(
            f"this version cannot read the filter's {len(words)} parameters ({cause}); upgrade nextpix"
        ) from error


def _named(codes: dict[str, int], code: int, what: str) -> str:
    if code not in codes.values():
        raise SettingsError(f"unknown {what}")
    return name_of(code, codes, what)


def _parse(level: str, reader: Reader) -> Parameters:
    loss: dict[str, object] = {}
    if kind := reader.varint():
        plain_kind = kind - _FENCED if kind > _FENCED else kind
        name = _named({name: LOSS_CODES[name] for name in BOUNDS}, plain_kind, "kind of loss")
        bound, *keep = _read_numbers(reader) or (np.nan,)
        loss = {name: bound, "keep": keep, "noise": read_noise(reader) if name == "noise_error" else None}
        if kind > _FENCED:
            numbers = _read_numbers(reader)
            loss |= {"valid_range": numbers[:2], "limits": numbers[2:]}
    code = reader.varint()
    sha256 = reader.take(32).hex() if code == _USERS_MODEL else None
    if code > _USERS_MODEL and code - 1 not in NAMES_BY_ID:
        raise ModelError(f"this version of nextpix ships no model with the id {code - 1}; upgrade nextpix")
    model = models.shipped(NAMES_BY_ID[code - 1]) if code > _USERS_MODEL else None
    parameters = Parameters(Settings.of(level=level, model=model, **loss), sha256)
    if any(reader.data[reader.position :]):
        dtype = bytes(reader.section()).decode(errors="replace")
        if dtype not in _DTYPES:
            raise SettingsError(f"unknown dtype {dtype!r}")
        chunks = tuple(reader.varint() for _ in range(reader.varint()))
        parameters = replace(parameters, dtype=np.dtype(dtype), chunks=chunks, fill=_read_numbers(reader))
    padding = reader.rest()
    if len(padding) > 3 or any(padding):
        raise SettingsError("there are more than it knows")
    return parameters


def _numbers(numbers: tuple[int | float, ...]) -> bytes:
    return varint(len(numbers)) + b"".join(map(_number, numbers))


def _number(number: int | float) -> bytes:
    if isinstance(number, int) and abs(number) <= 1 << 64:
        return varint(_INTEGER) + signed_varint(number)
    if math.isinf(number) or (abs(number) < 3e38 and float(np.float32(number)) == number):
        return varint(_FLOAT32) + struct.pack("<f", number)
    return varint(_FLOAT64) + struct.pack("<d", number)


def _read_numbers(reader: Reader) -> tuple[int | float, ...]:
    return tuple(_read_number(reader) for _ in range(reader.varint()))


def _read_number(reader: Reader) -> int | float:
    kind = reader.varint()
    if kind == _INTEGER:
        return reader.signed_varint()
    code = _named({"<f": _FLOAT32, "<d": _FLOAT64}, kind, "kind of number")
    return struct.unpack(code, reader.take(struct.calcsize(code)))[0]
