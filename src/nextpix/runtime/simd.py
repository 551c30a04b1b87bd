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
from numba.extending import lower_builtin, models, register_model

from nextpix.runtime.emitter import I16, I32, I64, Emitter, Operand, constant_vector, operation
from nextpix.runtime.jit import inline
from nextpix.runtime.numba_private import AbstractTemplate, infer_global, signature

LANES = 16
Vec = Any  # for annotations: a vector exists only inside compiled code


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


def _as_vector(code: Emitter, operand: Operand, vector: Vector) -> Any:
    if isinstance(operand.kind, Vector):
        return operand.value
    return code.broadcast(code.cast(operand, vector.dtype), LANES)


def _common(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    numbers = all(isinstance(operand, (Vector, types.Number)) for operand in operands)
    return vectors.pop() if numbers and len(vectors) == 1 else None


def _define(function: Any, emit: Callable[..., Any], result: Vector | None = None) -> None:
    """Teach numba `function(a, b)`; `emit(builder, is_float, a, b)` writes the instruction."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            vector = _common(*args) if len(args) == 2 else None
            return vector and signature(result or vector, *args)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector: Any = _common(*sig.args)
        operands = [
            _as_vector(Emitter(context, builder), each, vector) for each in map(Operand, sig.args, args)
        ]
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


def _vector_in(array: Any) -> Vector | None:
    return None if array.dtype.bitwidth > 32 else FLOATS if array.dtype == types.float32 else INTS


@operation(lambda array, index: _vector_in(array))
def load(code: Emitter, array: Operand, index: Operand) -> Any:
    """Sixteen items. Integers narrower than 32 bits are widened."""
    items, dtype = code.read(array, index, LANES), array.kind.dtype
    if dtype.bitwidth == 32:
        return items
    return (code.builder.sext if dtype.signed else code.builder.zext)(items, ir.VectorType(I32, LANES))


@operation(lambda array, index, vector: types.void if vector == _vector_in(array) else None)
def store(code: Emitter, array: Operand, index: Operand, vector: Operand) -> None:
    """Sixteen items. Integers are truncated to the array's width."""
    stored = ir.VectorType(code.context.get_data_type(array.kind.dtype), LANES)
    code.write(array, index, code.builder.trunc(vector.value, stored))


@operation(lambda array, index: array.dtype)
def get(code: Emitter, array: Operand, index: Operand) -> Any:
    """`array.flat[index]`, without numba's test for a negative index."""
    return code.builder.load(code.address(array, index))


@operation(types.void)
def put(code: Emitter, array: Operand, index: Operand, value: Operand) -> None:
    """`array.flat[index] = value`, without numba's test for a negative index."""
    code.builder.store(code.cast(value, array.kind.dtype), code.address(array, index))


@operation(FLOATS)
def floats(code: Emitter, number: Operand) -> Any:
    """A float vector, from an integer vector or a scalar."""
    if number.kind == INTS:
        return code.builder.sitofp(number.value, code.context.get_value_type(FLOATS))
    return _as_vector(code, number, FLOATS)


@operation(INTS)
def ints(code: Emitter, number: Operand) -> Any:
    """An integer vector, from a scalar or, rounding towards zero, a float vector. Clamp floats first."""
    if number.kind == FLOATS:
        return code.builder.fptosi(number.value, code.context.get_value_type(INTS))
    return _as_vector(code, number, INTS)


_OTHER = {FLOATS: INTS, INTS: FLOATS}


@operation(_OTHER.get)
def reinterpret(code: Emitter, vector: Operand) -> Any:
    """The bits of a float vector as integers, or the reverse."""
    return code.builder.bitcast(vector.value, code.context.get_value_type(_OTHER[vector.kind]))


@operation(FLOATS)
def magnitude(code: Emitter, vector: Operand) -> Any:
    """The absolute values of a float vector."""
    return code.call("llvm.fabs.v16f32", code.context.get_value_type(FLOATS), vector.value)


@operation(INTS)
def lane_numbers(code: Emitter) -> Any:
    return constant_vector(range(LANES))


@operation(lambda mask, a, b: _common(a, b) if mask == MASK else None)
def where(code: Emitter, mask: Operand, a: Operand, b: Operand) -> Any:
    vector: Any = _common(a.kind, b.kind)
    return code.builder.select(mask.value, _as_vector(code, a, vector), _as_vector(code, b, vector))


@operation(types.int64)
def mask_bits(code: Emitter, mask: Operand) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""
    return code.builder.zext(code.builder.bitcast(mask.value, I16), I64)


@operation(lambda vector: vector.dtype)
def total(code: Emitter, vector: Operand) -> Any:
    """The sum of the lanes, in a fixed order: the upper half is added to the lower until one is left."""
    add, sums = code.builder.fadd if vector.kind == FLOATS else code.builder.add, vector.value
    for half in (8, 4, 2, 1):
        sums = add(*(code.shuffle(sums, sums, range(k, k + half)) for k in (0, half)))
    return code.builder.extract_element(sums, I32(0))


@operation(types.void)
def prefetch(code: Emitter, array: Operand, index: Operand) -> None:
    """Ask for an item's cache line. Any index is safe."""
    pointer = code.builder.bitcast(code.address(array, index, count=0), ir.IntType(8).as_pointer())
    code.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


@inline
def clamp(vector: Vec, lowest: Any, highest: Any) -> Vec:
    """A NaN gives `lowest`."""
    return minimum(maximum(vector, lowest), highest)


@inline
def clamp_number(number: float, lowest: float, highest: float) -> float:
    """As `clamp`, for three scalars of one type."""
    number = number if number > lowest else lowest
    return number if number < highest else highest


@inline
def log_bits(vector: Vec) -> Vec:
    """Integers: log2 times 2^23, read off the floats' bits. Exact at powers of two, and linear between."""
    return reinterpret(vector) - (127 << 23)


@inline
def rough_log2(vector: Vec) -> Vec:
    return floats(log_bits(vector)) * 2.0**-23
