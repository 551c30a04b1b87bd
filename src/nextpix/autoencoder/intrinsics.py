"""The vector operations that only the autoencoder needs, in the manner of `machine.simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nextpix.machine.simd import FLOATS, LANES, address_of, call_llvm, lane_indices

_SINGLES, _DOUBLES = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), ir.DoubleType()))


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.ctpop(args[0])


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
