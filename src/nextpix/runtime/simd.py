"""Vectors of sixteen float32 or int32 lanes, for kernels.

LLVM maps them to whatever registers the CPU has. Every operation is exactly rounded lane by lane, so the
bits are the same everywhere. Arithmetic and comparisons use Python's operators; a scalar operand is
converted to the vector's type. Arrays are contiguous and indexed flat, whatever their shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from nextpix.runtime.numba_private import AbstractTemplate, cgutils, infer_global, signature

LANES = 16
Vec = Any  # for annotations: a vector exists only inside compiled code

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


FLOATS, INTS, MASK = Vector(types.float32), Vector(types.int32), Vector(types.boolean)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def lane_indices(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(I32, len(values)), values)


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, I32(0)), empty, lane_indices([0] * lanes)
    )


def _as_vector(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, source, vector.dtype))


def _common(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    numbers = all(isinstance(operand, (Vector, types.Number)) for operand in operands)
    return vectors.pop() if numbers and len(vectors) == 1 else None


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _define(function: Any, emit: Callable[..., Any], result: Vector | None = None) -> None:
    """Teach numba `function(a, b)`; `emit(builder, is_float, a, b)` writes the instruction."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            vector = _common(*args) if len(args) == 2 else None
            return vector and signature(result or vector, *args)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector: Any = _common(*sig.args)
        operands = [_as_vector(context, builder, *pair, vector) for pair in zip(args, sig.args, strict=True)]
        return emit(builder, vector == FLOATS, *operands)

    infer_global(function)(Template)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


def _instruction(for_floats: str, for_ints: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: getattr(builder, for_floats if is_float else for_ints)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: (builder.fcmp_ordered if is_float else builder.icmp_signed)(
        symbol, a, b
    )


def _selection(symbol: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: builder.select(_comparison(symbol)(builder, is_float, a, b), a, b)


def minimum(a: Vec, b: Vec) -> Vec:
    """`a if a < b else b`, so a NaN in `a` gives `b`."""


def maximum(a: Vec, b: Vec) -> Vec:
    """`a if a > b else b`, so a NaN in `a` gives `b`."""


for _name, _for_floats, _for_ints in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
]:
    for _operator in (f"__{_name}__", f"__i{_name}__"):
        _define(getattr(operator, _operator), _instruction(_for_floats, _for_ints))
for _name, _symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")]:
    _define(getattr(operator, _name), _comparison(_symbol), MASK)
_define(minimum, _selection("<"))
_define(maximum, _selection(">"))


def address_of(
    context: Any, builder: Any, sig: Any, args: Any, kind: Any, count: int, skip: Any = None
) -> Any:
    """A `kind` pointer to `count` items of the array `args[0]`, from the flat index `args[1] + skip`."""
    array = context.make_array(sig.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], sig.args[1], types.intp)
    if skip is not None:
        index = builder.add(index, skip)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(count - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())


def is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Sixteen items. Integers narrower than 32 bits are widened."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        items = builder.load(address_of(context, builder, sig, args, stored, LANES), align=1)
        if array.dtype.bitwidth == 32:
            return items
        return (builder.sext if array.dtype.signed else builder.zext)(items, ir.VectorType(I32, LANES))

    if is_flat(array) and array.dtype.bitwidth <= 32:
        return (FLOATS if array.dtype == types.float32 else INTS)(array, index), emit
    return None


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Sixteen items. Integers are truncated to the array's width."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        items = args[2] if array.dtype.bitwidth == 32 else builder.trunc(args[2], stored)
        builder.store(items, address_of(context, builder, sig, args, stored, LANES), align=1)

    if is_flat(array) and vector == (FLOATS if array.dtype == types.float32 else INTS):
        return types.void(array, index, vector), emit
    return None


@intrinsic
def get(typing: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, without numba's test for a negative index."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.load(address_of(context, builder, sig, args, context.get_data_type(array.dtype), 1))

    return (array.dtype(array, index), emit) if is_flat(array) else None


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`array.flat[index] = value`, without numba's test for a negative index."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        item = context.cast(builder, args[2], value, array.dtype)
        builder.store(item, address_of(context, builder, sig, args, item.type, 1))

    return (types.void(array, index, value), emit) if is_flat(array) else None


@intrinsic
def floats(typing: Any, value: Any) -> Any:
    """A float vector, from an integer vector or a scalar."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if value == INTS:
            return builder.sitofp(args[0], context.get_value_type(FLOATS))
        return _as_vector(context, builder, args[0], value, FLOATS)

    return FLOATS(value), emit


@intrinsic
def ints(typing: Any, value: Any) -> Any:
    """An integer vector, from a scalar or, rounding towards zero, a float vector. Clamp floats first."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if value == FLOATS:
            return builder.fptosi(args[0], context.get_value_type(INTS))
        return _as_vector(context, builder, args[0], value, INTS)

    return INTS(value), emit


@intrinsic
def reinterpret(typing: Any, vector: Any) -> Any:
    """The bits of a float vector as integers, or the reverse."""
    other = INTS if vector == FLOATS else FLOATS
    return other(vector), lambda context, builder, sig, args: builder.bitcast(
        args[0], context.get_value_type(other)
    )


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    """The absolute values of a float vector."""
    return FLOATS(FLOATS), lambda context, builder, sig, args: call_llvm(
        builder, "llvm.fabs.v16f32", args[0].type, args[0]
    )


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return INTS(), lambda context, builder, sig, args: lane_indices(range(LANES))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    vector: Any = _common(a, b)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        choices = [_as_vector(context, builder, args[k], sig.args[k], vector) for k in (1, 2)]
        return builder.select(args[0], *choices)

    return vector and (vector(MASK, a, b), emit)


@intrinsic
def mask_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""
    return types.int64(MASK), lambda context, builder, sig, args: builder.zext(
        builder.bitcast(args[0], I16), I64
    )


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order: the upper half is added to the lower until one is left."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        add = builder.fadd if vector == FLOATS else builder.add
        sums = args[0]
        for half in (8, 4, 2, 1):
            sums = add(
                *(builder.shuffle_vector(sums, sums, lane_indices(range(k, k + half))) for k in (0, half))
            )
        return builder.extract_element(sums, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def shifted_up(typing: Any, below: Any, vector: Any) -> Any:
    """`vector` moved up by one lane, with the last lane of `below` coming in."""
    return vector(vector, vector), lambda context, builder, sig, args: builder.shuffle_vector(
        *args, lane_indices(range(LANES - 1, 2 * LANES - 1))
    )


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for an item's cache line. Any index is safe."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        item = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        pointer = builder.bitcast(item, I8.as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.int64), emit
