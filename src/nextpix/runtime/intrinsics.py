"""Operations for kernels that only one or two of them need, in the manner of `simd`."""

from typing import Any

from llvmlite import ir
from numba import types

from nextpix.runtime.emitter import I32, I64, Emitter, Operand, operation
from nextpix.runtime.simd import FLOATS, LANES

_SINGLES, _DOUBLES = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), ir.DoubleType()))
TILE = 32  # rows of `transpose_tile`; more would not fit the registers of AVX2
_ZERO_IS_ALLOWED = ir.IntType(1)(0)


@operation(types.int64)
def count_bits(code: Emitter, bits: Operand) -> Any:
    return code.builder.ctpop(code.cast(bits, types.int64))


@operation(types.int64)
def bit_length(code: Emitter, number: Operand) -> Any:
    return code.builder.sub(I64(64), code.builder.ctlz(code.cast(number, types.int64), _ZERO_IS_ALLOWED))


@operation(types.int64)
def trailing_zeros(code: Emitter, bits: Operand) -> Any:
    return code.builder.cttz(code.cast(bits, types.int64), _ZERO_IS_ALLOWED)


@operation(types.void)
def store_rounded(code: Emitter, array: Operand, index: Operand, vector: Operand) -> None:
    """Sixteen float32 to a float64 array, rounded half to even."""
    whole = code.call("llvm.rint.v16f32", _SINGLES, vector.value)
    code.write(array, index, code.builder.fpext(whole, _DOUBLES))


@operation(FLOATS)
def load_narrowed(code: Emitter, array: Operand, index: Operand) -> Any:
    """Sixteen items of a float64 array, as the nearest float32."""
    return code.builder.fptrunc(code.read(array, index, LANES), _SINGLES)


@operation(types.UniTuple(FLOATS, 3))
def load_triples(code: Emitter, array: Operand, index: Operand) -> Any:
    """Sixteen rows of three int32, as three float vectors."""
    rows = code.read(array, index, 3 * LANES)
    columns = [
        code.builder.sitofp(code.shuffle(rows, rows, range(k, 3 * LANES, 3)), _SINGLES) for k in range(3)
    ]
    return code.context.make_tuple(code.builder, types.UniTuple(FLOATS, 3), columns)


def _counter(length: int) -> Any:
    @operation(lambda array, index, limit: types.int64 if array.dtype == types.uint16 else None)
    def count(code: Emitter, array: Operand, index: Operand, limit: Operand) -> Any:
        """How many of `length` uint16 items are at most `limit`."""
        items = code.read(array, index, length)
        limits = code.broadcast(code.cast(limit, types.uint16), length)
        bits = code.builder.bitcast(code.builder.icmp_unsigned("<=", items, limits), ir.IntType(length))
        return code.builder.ctpop(code.builder.zext(bits, I64))

    return count


count_at_most, count_at_most_of_32 = _counter(64), _counter(32)


@operation(lambda array, index: types.int32 if array.dtype == types.uint16 else None)
def get_pair(code: Emitter, array: Operand, index: Operand) -> Any:
    """Two uint16 items as one number, with the first in its lower half."""
    return code.builder.bitcast(code.read(array, index, 2), I32)


@operation(FLOATS)
def load_alternating(code: Emitter, array: Operand, index: Operand) -> Any:
    """Two float32 items, eight times over."""
    pair = code.builder.bitcast(code.read(array, index, 2), ir.DoubleType())
    return code.builder.bitcast(code.broadcast(pair, LANES // 2), _SINGLES)


def _transposed(code: Emitter, rows: list[Any]) -> list[Any]:
    """Sixteen vectors, as squares of 16 lanes side by side. The shuffles are those of x86's punpck."""
    width = rows[0].type.count
    halves = [
        [at + half + k + side for at in range(0, width, 16) for k in range(8) for side in (0, width)]
        for half in (0, 8)
    ]
    for _ in range(4):
        rows = [code.shuffle(rows[k], rows[k + 8], half) for k in range(8) for half in halves]
    return rows


@operation(types.void)
def transpose_square(code: Emitter, array: Operand, index: Operand) -> None:
    """Sixteen rows of sixteen float32, in place."""
    rows = [code.read(array, index, LANES, I64(LANES * number)) for number in range(LANES)]
    for number, row in enumerate(_transposed(code, rows)):
        code.write(array, index, row, I64(LANES * number))


def _tile_transposer(read: int, written: int) -> Any:
    """From rows of `read` bytes to rows of `written`, 16 and TILE. A pitch is the step between two rows."""

    @operation(types.void)
    def transpose(
        code: Emitter, source: Any, start: Any, pitch: Any, target: Any, target_start: Any, target_pitch: Any
    ) -> None:
        def skip(rows: int, pitch: Operand) -> Any:
            return code.builder.mul(code.cast(pitch, types.int64), I64(rows))

        def joined(*parts: Any) -> Any:
            if len(parts) == 1:
                return parts[0]
            first, second = joined(*parts[: len(parts) // 2]), joined(*parts[len(parts) // 2 :])
            return code.shuffle(first, second, range(2 * first.type.count))

        rows = [code.read(source, start, read, skip(number, pitch)) for number in range(written)]
        rows = _transposed(code, [joined(*rows[number::16]) for number in range(16)])
        for at in range(0, TILE, written):
            for number, row in enumerate(rows):
                part = code.shuffle(row, row, range(at, at + written))
                code.write(target, target_start, part, skip(at + number, target_pitch))

    return transpose


transpose_tile, transpose_tile_back = _tile_transposer(TILE, 16), _tile_transposer(16, TILE)
