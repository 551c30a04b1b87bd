"""Operations between many narrow items and a whole number that has a bit for each, the first lowest."""

from typing import Any

from llvmlite import ir
from numba import types

from nextpix.runtime.emitter import I32, I64, Emitter, Operand, operation

SPAN = 64  # items that a scan takes at a step
WINDOW, WINDOWS = 8, 4
SIGNS = WINDOW * WINDOWS


def _bits(code: Emitter, symbol: str, items: Any, others: Any) -> Any:
    mask = code.builder.icmp_unsigned(symbol, items, others)
    return code.builder.zext(code.builder.bitcast(mask, ir.IntType(items.type.count)), I64)


def _repeated(code: Emitter, value: Operand, array: Operand, count: int) -> Any:
    return code.broadcast(code.cast(value, array.kind.dtype), count)


def _signed(code: Emitter, bits: Operand, items: Any) -> Any:
    mask = code.builder.bitcast(code.cast(bits, types.int32), ir.VectorType(ir.IntType(1), SIGNS))
    return code.builder.select(mask, items, code.builder.sub(ir.Constant(items.type, None), items))


@operation(types.int64)
def other_than(code: Emitter, array: Operand, index: Operand, value: Operand) -> Any:
    """Which of `SPAN` items are not `value`."""
    return _bits(code, "!=", code.read(array, index, SPAN), _repeated(code, value, array, SPAN))


@operation(types.int64)
def differing(code: Emitter, array: Operand, index: Operand, other_index: Operand) -> Any:
    """Which of `SPAN` items are unlike those from `other_index` on."""
    return _bits(code, "!=", code.read(array, index, SPAN), code.read(array, other_index, SPAN))


@operation(types.void)
def copy_span(code: Emitter, array: Operand, source: Operand, target: Operand) -> None:
    code.write(array, target, code.read(array, source, SPAN))


@operation(types.void)
def extend_window(code: Emitter, array: Operand, index: Operand, value: Operand) -> None:
    """As `put`, but the whole window that ends there is written, so that reading it need not wait."""
    window = code.read(array, index, WINDOW, I64(-WINDOW))
    moved = code.shuffle(window, _repeated(code, value, array, WINDOW), range(1, WINDOW + 1))
    code.write(array, index, moved, I64(1 - WINDOW))


@operation(types.int64)
def equal_in_windows(code: Emitter, array: Operand, starts: Operand, value: Operand) -> Any:
    """Which items are `value`, in the `WINDOW` from each of a tuple of four indices."""
    indices = (
        Operand(starts.kind.dtype, code.builder.extract_value(starts.value, k)) for k in range(WINDOWS)
    )
    windows = [code.read(array, index, WINDOW) for index in indices]
    low, high = (code.shuffle(windows[k], windows[k + 1], range(2 * WINDOW)) for k in (0, 2))
    return _bits(code, "==", code.shuffle(low, high, range(SIGNS)), _repeated(code, value, array, SIGNS))


@operation(lambda array, index, bits: types.int64 if array.dtype == types.int16 else None)
def signed_sum(code: Emitter, array: Operand, index: Operand, bits: Operand) -> Any:
    """Of `SIGNS` int16, each negated in 16 bits if its bit is clear."""
    terms = code.builder.sext(_signed(code, bits, code.read(array, index, SIGNS)), ir.VectorType(I32, SIGNS))
    return code.builder.sext(code.call(f"llvm.vector.reduce.add.v{SIGNS}i32", I32, terms), I64)


@operation(lambda array, index, bits, step: types.void if array.dtype == types.int16 else None)
def add_signed(code: Emitter, array: Operand, index: Operand, bits: Operand, step: Operand) -> None:
    """To each of `SIGNS` int16, `step` if its bit is set and `-step` if not. They wrap."""
    steps = _signed(code, bits, _repeated(code, step, array, SIGNS))
    code.write(array, index, code.builder.add(code.read(array, index, SIGNS), steps))
