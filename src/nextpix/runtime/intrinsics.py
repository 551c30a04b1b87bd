"""Operations for kernels that only one or two of them need, in the manner of `simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nextpix.runtime.numba_private import signature
from nextpix.runtime.simd import (
    FLOATS,
    I8,
    I16,
    I64,
    LANES,
    address_of,
    broadcast,
    call_llvm,
    is_flat,
    lane_indices,
)

_SINGLES, _DOUBLES = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), ir.DoubleType()))


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.ctpop(args[0])


@intrinsic
def bit_length(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), emit


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.cttz(
        args[0], ir.IntType(1)(0)
    )


@intrinsic
def store_rounded(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Sixteen float32 to a float64 array, rounded half to even."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        whole = builder.fpext(call_llvm(builder, "llvm.rint.v16f32", _SINGLES, args[2]), _DOUBLES)
        builder.store(whole, address_of(context, builder, sig, args, _DOUBLES, LANES), align=1)

    return types.void(array, index, FLOATS), emit


@intrinsic
def load_narrowed(typing: Any, array: Any, index: Any) -> Any:
    """Sixteen items of a float64 array, as the nearest float32."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        doubles = builder.load(address_of(context, builder, sig, args, _DOUBLES, LANES), align=1)
        return builder.fptrunc(doubles, _SINGLES)

    return FLOATS(array, index), emit


@intrinsic
def load_triples(typing: Any, array: Any, index: Any) -> Any:
    """Sixteen rows of three int32, as three float vectors."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), 3 * LANES)
        rows = builder.load(address_of(context, builder, sig, args, kind, 3 * LANES), align=1)
        columns = (builder.shuffle_vector(rows, rows, lane_indices(range(k, 3 * LANES, 3))) for k in range(3))
        return context.make_tuple(builder, sig.return_type, [builder.sitofp(c, _SINGLES) for c in columns])

    return types.UniTuple(FLOATS, 3)(array, index), emit


@intrinsic
def transpose_square(typing: Any, array: Any, index: Any) -> Any:
    """Sixteen rows of sixteen float32, in place."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        first = address_of(context, builder, sig, args, _SINGLES, LANES * LANES)
        places = [builder.gep(first, [ir.IntType(64)(row)]) for row in range(LANES)]
        rows = [builder.load(place, align=1) for place in places]
        halves = [lane_indices(at + k + side for k in range(8) for side in (0, LANES)) for at in (0, 8)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[k], rows[k + 8], half) for k in range(8) for half in halves]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=1)

    return types.void(array, index), emit


@intrinsic
def count_at_most(typing: Any, array: Any, index: Any, limit: Any) -> Any:
    """How many of 64 uint16 items are at most `limit`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        items = builder.load(address_of(context, builder, sig, args, ir.VectorType(I16, 64), 64), align=1)
        limits = broadcast(builder, context.cast(builder, args[2], limit, types.uint16), 64)
        return builder.ctpop(builder.bitcast(builder.icmp_unsigned("<=", items, limits), I64))

    return (
        (types.int64(array, index, limit), emit) if is_flat(array) and array.dtype == types.uint16 else None
    )


def _tile_transposer(source_is_wide: bool) -> Any:
    """Between 16 rows of 64 bytes and 64 rows of 16. A pitch is the distance between two rows."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def piece(first: int, number: int, length: int) -> Any:
            skip = builder.mul(args[first + 2], I64(number))
            part = signature(types.void, *sig.args[first:])
            return address_of(context, builder, part, args[first:], ir.VectorType(I8, length), length, skip)

        def joined(*parts: Any) -> Any:
            if len(parts) == 1:
                return parts[0]
            halves = joined(*parts[: len(parts) // 2]), joined(*parts[len(parts) // 2 :])
            return builder.shuffle_vector(*halves, lane_indices(range(2 * halves[0].type.count)))

        def interleaved(a: Any, b: Any, half: int) -> Any:  # within each 16 bytes, as x86's punpck does
            order = (at + half + k + side for at in range(0, 64, 16) for k in range(8) for side in (0, 64))
            return builder.shuffle_vector(a, b, lane_indices(order))

        read, written = (64, 16) if source_is_wide else (16, 64)
        rows = [
            joined(*(builder.load(piece(0, at + number, read), align=1) for at in range(0, 64, read)))
            for number in range(16)
        ]
        for _ in range(4):
            rows = [interleaved(rows[k], rows[k + 8], half) for k in range(8) for half in (0, 8)]
        for at in range(0, 64, written):
            for number, row in enumerate(rows):
                part = builder.shuffle_vector(row, row, lane_indices(range(at, at + written)))
                builder.store(part, piece(3, at + number, written), align=1)

    @intrinsic
    def transpose(
        typing: Any, source: Any, start: Any, pitch: Any, target: Any, target_start: Any, target_pitch: Any
    ) -> Any:
        return types.void(source, types.int64, types.int64, target, types.int64, types.int64), emit

    return transpose


transpose_tile = _tile_transposer(source_is_wide=True)


transpose_tile_back = _tile_transposer(source_is_wide=False)
