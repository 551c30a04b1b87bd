"""Between vectors and tightly packed memory. Only these operations choose their instructions by the CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from nextpix.runtime.emitter import I16, I32, I64, Emitter, Operand, operation
from nextpix.runtime.simd import INTS, LANES

_BYTE = ir.IntType(8)
_WORDS, _HALF, _BYTES, _INTS = (
    ir.VectorType(*kind) for kind in [(I16, LANES), (I16, 8), (_BYTE, 16), (I32, LANES)]
)


def _has(code: Emitter, feature: str) -> bool:
    return f"+{feature}" in code.context.codegen().magic_tuple()[2].split(",")


def _spread_order(mask: int) -> list[int]:
    return [(mask & (1 << lane) - 1).bit_count() for lane in range(8)]


def _packed_order(mask: int) -> list[int]:
    return sorted(range(8), key=lambda lane: not mask >> lane & 1)


def _shuffled(code: Emitter, words: Any, order: Callable[[int], list[int]], mask: Any) -> Any:
    """Eight words, in the `order` that a table gives for eight bits."""
    builder = code.builder
    table = builder.module.globals.get(order.__name__)
    if table is None:
        content = bytearray(2 * word + byte for bits in range(256) for word in order(bits) for byte in (0, 1))
        table = ir.GlobalVariable(builder.module, ir.ArrayType(_BYTE, len(content)), order.__name__)
        table.linkage, table.global_constant, table.initializer = "internal", True, table.value_type(content)
    places = builder.load(builder.gep(builder.bitcast(table, _BYTES.as_pointer()), [mask]), align=1)
    source = result = builder.bitcast(words, _BYTES)
    if _has(code, "ssse3"):
        result = code.call("llvm.x86.ssse3.pshuf.b.128", _BYTES, source, places)
    else:
        for at in map(I32, range(16)):
            byte = builder.extract_element(source, builder.extract_element(places, at))
            result = builder.insert_element(result, byte, at)
    return builder.bitcast(result, _HALF)


def _halves(code: Emitter, mask: Operand) -> list[tuple[Any, Any]]:
    """For each eight lanes: how many bytes lie before their words, and their bits of the mask."""
    builder = code.builder
    bits = builder.zext(builder.bitcast(mask.value, I16), I64)
    low = builder.and_(bits, I64(255))
    return [(I64(0), low), (builder.shl(builder.ctpop(low), I64(1)), builder.lshr(bits, I64(8)))]


def _write_bytes(code: Emitter, octets: Operand, index: Operand, vector: Any, skip: Any = None) -> None:
    size = vector.type.count * vector.type.element.width // 8
    code.write(octets, index, code.builder.bitcast(vector, ir.VectorType(_BYTE, size)), skip)


@operation(INTS)
def load_spread(code: Emitter, octets: Operand, index: Operand, mask: Operand) -> Any:
    """16-bit words from up to 32 bytes, one for each lane of the mask. The other lanes are arbitrary."""
    builder = code.builder
    if _has(code, "avx512f"):
        words = builder.zext(builder.bitcast(code.read(octets, index, 2 * LANES), _WORDS), _INTS)
        return code.call("llvm.x86.avx512.mask.expand.v16i32", _INTS, words, words, mask.value)
    low, high = (
        _shuffled(code, code.read(octets, index, LANES, skip), _spread_order, bits)
        for skip, bits in _halves(code, mask)
    )
    return builder.zext(code.shuffle(low, high, range(LANES)), _INTS)


@operation(types.void)
def store_packed(code: Emitter, octets: Operand, index: Operand, mask: Operand, vector: Operand) -> None:
    """The inverse of `load_spread`. It writes up to 32 bytes."""
    if _has(code, "avx512f"):
        packed = code.call(
            "llvm.x86.avx512.mask.compress.v16i32", _INTS, vector.value, vector.value, mask.value
        )
        _write_bytes(code, octets, index, code.builder.trunc(packed, _WORDS))
        return
    words = code.builder.trunc(vector.value, _WORDS)
    for start, (skip, bits) in zip((0, 8), _halves(code, mask), strict=True):
        half = code.shuffle(words, words, range(start, start + 8))
        _write_bytes(code, octets, index, _shuffled(code, half, _packed_order, bits), skip)


@operation(types.void)
def store_interleaved(
    code: Emitter, octets: Operand, index: Operand, size: Operand, even: Operand, odd: Operand
) -> None:
    """Thirty-two unsigned integers of `size` bytes each: 1, 2 or 4. One kernel then serves all three."""
    builder = code.builder
    for length in (1, 2, 4):
        with builder.if_then(builder.icmp_signed("==", code.cast(size, types.int64), I64(length))):
            if length == 4:
                pairs = code.shuffle(
                    even.value, odd.value, (k + side for k in range(LANES) for side in (0, LANES))
                )
            else:
                pairs = builder.or_(even.value, builder.shl(odd.value, _INTS([8 * length] * LANES)))
            _write_bytes(code, octets, index, builder.trunc(pairs, _WORDS) if length == 1 else pairs)


@operation(types.UniTuple(INTS, 2))
def deinterleave(code: Emitter, first: Operand, second: Operand) -> Any:
    """The even and the odd lanes of two vectors in a row."""
    halves = [code.shuffle(first.value, second.value, range(k, 2 * LANES, 2)) for k in (0, 1)]
    return code.context.make_tuple(code.builder, types.UniTuple(INTS, 2), halves)


def _eight_bytes(code: Emitter, array: Operand, byte: Operand) -> Any:
    """A pointer to them, whatever the array's type."""
    builder, size = code.builder, I64(array.kind.dtype.bitwidth // 8)
    first = code.cast(byte, types.int64)
    for end in (first, builder.add(first, I64(7))):  # for the bounds check, if there is one
        code.address(array, Operand(types.int64, builder.sdiv(end, size)))
    start = builder.bitcast(code.address(array, Operand(types.int64, I64(0)), 0), _BYTE.as_pointer())
    return builder.bitcast(builder.gep(start, [first]), I64.as_pointer())


@operation(types.int64)
def load_bits(code: Emitter, array: Operand, byte: Operand) -> Any:
    """The 64 bits from this byte on."""
    return code.builder.load(_eight_bytes(code, array, byte), align=1)


@operation(types.void)
def store_bits(code: Emitter, array: Operand, byte: Operand, bits: Operand) -> None:
    code.builder.store(code.cast(bits, types.int64), _eight_bytes(code, array, byte), align=1)
