"""Lists of 64-bit numbers, such as a table's steps: varints if few, else an adaptive binary code.

That code takes some 50 ns a number. From format 2 on, a long list may be *packed* by Zstandard instead.
"""

import numpy as np

from nextpix.format.codes import ZSTANDARD
from nextpix.format.entropy import coder as rans
from nextpix.format.entropy.adaptive import Contexts, code_tree, fresh_contexts
from nextpix.format.entropy.coder import Coder, code_long_raw
from nextpix.format.fields import Reader, read_number, section, signed_varint, varint
from nextpix.format.plain import decode_plainly
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import kernel

_MOST_AS_VARINTS = 12
_FEWEST_PACKED = 512  # tuning only
_UNARY_LENGTHS = 3
_MODELLED_BITS = 3
_SLOWEST_RATE = 48
# Places among the contexts. Those for lengths come twice: for positive and for negative numbers.
_SIGN, _UNARY, _TREE, _MANTISSA = 0, 1, 8, 136
_CONTEXTS = _MANTISSA + (64 << _MODELLED_BITS)


def write_list(numbers: np.ndarray, may_pack: bool = False) -> bytes:
    if len(numbers) <= _MOST_AS_VARINTS:
        return signed_varint(*numbers.tolist())
    if may_pack and len(numbers) >= _FEWEST_PACKED:
        return varint(0) + _packed(numbers.astype(np.int64))
    coder = rans.new_encoder(13 * len(numbers), 64 * len(numbers))
    _code_list(coder, numbers.astype(np.int64), fresh_contexts(_CONTEXTS, _SLOWEST_RATE))
    return section(rans.finish(coder))


def read_list(reader: Reader, count: int) -> np.ndarray:
    if count <= _MOST_AS_VARINTS:
        return np.array([read_int64(reader) for _ in range(count)], np.int64)
    if not (stream := reader.section()):
        return _read_packed(reader, count)
    numbers = np.zeros(count, np.int64)
    _code_list(rans.new_decoder(stream), numbers, fresh_contexts(_CONTEXTS, _SLOWEST_RATE))
    return numbers


def _packed(numbers: np.ndarray) -> bytes:
    from numcodecs import zstd  # here, since it is slow to import and readers seldom need it

    unsigned = (numbers << 1 ^ numbers >> 63).view(np.uint64)
    width = (int(unsigned.max()).bit_length() + 7) // 8 or 1
    planes = np.ascontiguousarray(unsigned.view(np.uint8).reshape(-1, 8)[:, :width].T)
    return varint(width) + section(zstd.compress(planes, 1))


def _read_packed(reader: Reader, count: int) -> np.ndarray:
    width = read_number(reader, 1, 8, "width of a list's numbers")
    lowest, *others = decode_plainly(ZSTANDARD, reader.section(), (width, count), np.dtype(np.uint8))
    numbers = (lowest >> 1).astype(np.int64)
    for place, plane in enumerate(others):
        numbers |= plane.astype(np.int64) << (8 * place + 7)
    numbers ^= -(lowest & 1).view(np.int8)
    return numbers


def write_steps(numbers: np.ndarray, may_pack: bool = False) -> bytes:
    """Each number as its difference from the one before, modulo 2^64."""
    steps = numbers.astype(np.int64)
    steps[1:] -= numbers[:-1]
    return write_list(steps, may_pack)


def read_steps(reader: Reader, count: int) -> np.ndarray:
    return read_list(reader, count).cumsum()


def read_int64(reader: Reader) -> int:
    return read_number(reader, -(1 << 63), (1 << 63) - 1, "stored number")


@kernel
def _code_list(coder: Coder, numbers: np.ndarray, contexts: Contexts) -> None:
    for index in range(len(numbers)):
        sign = numbers[index] >> 63
        magnitude = numbers[index] ^ sign
        true_length = bit_length(magnitude)
        negative = code_tree(coder, contexts, _SIGN, 1, sign)
        length = 0
        while length < _UNARY_LENGTHS:
            context = _UNARY + _UNARY_LENGTHS * negative + length
            if not code_tree(coder, contexts, context, 1, np.int64(true_length > length)):
                break
            length += 1
        if length == _UNARY_LENGTHS:
            length += code_tree(coder, contexts, _TREE + 64 * negative, 6, true_length - length)
            length = min(length, 63)
        raw = max(length - 1 - _MODELLED_BITS, 0)
        modelled = max(length - 1 - raw, 0)
        high = code_tree(coder, contexts, _MANTISSA + (length << _MODELLED_BITS), modelled, magnitude >> raw)
        high |= min(length, 1) << modelled
        numbers[index] = (high << raw | code_long_raw(coder, raw, magnitude)) ^ -negative
