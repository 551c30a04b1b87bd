"""How an operation for kernels is written as LLVM instructions."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nextpix.runtime.numba_private import cgutils

I16, I32, I64 = (ir.IntType(bits) for bits in (16, 32, 64))


class Operand(NamedTuple):
    kind: Any  # numba's type
    value: Any  # LLVM's value


class Emitter(NamedTuple):
    context: Any
    builder: Any

    def cast(self, number: Operand, kind: Any) -> Any:
        return self.context.cast(self.builder, number.value, number.kind, kind)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def shuffle(self, first: Any, second: Any, order: Iterable[int]) -> Any:
        """The lanes of both, counted on from `first` into `second`, in this order."""
        return self.builder.shuffle_vector(first, second, constant_vector(order))

    def broadcast(self, scalar: Any, lanes: int) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
        return self.shuffle(self.builder.insert_element(empty, scalar, I32(0)), empty, [0] * lanes)

    def address(self, array: Operand, index: Operand, count: int = 1, skip: Any = None) -> Any:
        """Of the item at the flat index `index + skip`. A bounds check covers `count` items from there."""
        fields = self.context.make_array(array.kind)(self.context, self.builder, array.value)
        first = self.cast(index, types.intp)
        first = first if skip is None else self.builder.add(first, skip)
        if self.context.enable_boundscheck and count:
            for end in (first, self.builder.add(first, first.type(count - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, fields.nitems)
        return self.builder.gep(fields.data, [first])

    def read(self, array: Operand, index: Operand, count: int, skip: Any = None) -> Any:
        """A vector of `count` items, of the array's own type."""
        pointer = ir.VectorType(self.context.get_data_type(array.kind.dtype), count).as_pointer()
        first = self.address(array, index, count, skip)
        return self.builder.load(self.builder.bitcast(first, pointer), align=1)

    def write(self, array: Operand, index: Operand, items: Any, skip: Any = None) -> None:
        first = self.address(array, index, items.type.count, skip)
        self.builder.store(items, self.builder.bitcast(first, items.type.as_pointer()), align=1)


def constant_vector(numbers: Iterable[int]) -> Any:
    lanes = list(numbers)
    return ir.Constant(ir.VectorType(I32, len(lanes)), lanes)


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turns `emit(emitter, *operands)` into a function that kernels call with the operands alone.

    `result` is the type that it returns, or a function that gives that from the operands' types, and None
    for types that do not fit. Arrays must be contiguous.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(Emitter(context, builder), *map(Operand, signature.args, values))

        @functools.wraps(emit)
        def typed(_context: Any, *kinds: Any) -> Any:
            returned = result if isinstance(result, types.Type) else result(*kinds)
            is_flat = all(kind.layout == "C" for kind in kinds if isinstance(kind, types.Array))
            return (returned(*kinds), lower) if returned and is_flat else None

        return intrinsic(typed)

    return define
