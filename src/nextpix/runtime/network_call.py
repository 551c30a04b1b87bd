"""Running a session's network from compiled code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nextpix.runtime.emitter import I64, Emitter, Operand, operation
from nextpix.runtime.jit import inline, kernel

# Places in `Session.handles`. From TENSORS on come the tensors of all ports, for each count of rows.
RUN, SESSION, INPUT_NAMES, INPUT_COUNT, OUTPUT_NAMES, OUTPUT_COUNT, ROW_STEP, STATUS, TENSORS = range(9)


@operation(types.int64)
def _call_address(code: Emitter, address: Operand, arguments: Operand) -> Any:
    """`arguments` is a tuple of int64."""
    words = [code.builder.extract_value(arguments.value, k) for k in range(len(arguments.kind))]
    function = code.builder.inttoptr(address.value, ir.FunctionType(I64, [I64] * len(words)).as_pointer())
    return code.builder.call(function, words)


@inline
def run_network(handles: np.ndarray, rows: int) -> None:
    """Evaluate the first `rows` rows of the session's buffers, at least one and at most its capacity.

    A failure is noted, and raised when the session is handed back. Until then the outputs are arbitrary.
    """
    if handles[STATUS]:
        return
    input_count, output_count = handles[INPUT_COUNT], handles[OUTPUT_COUNT]
    first = TENSORS + (rows - 1) // handles[ROW_STEP] * (input_count + output_count)
    inputs = np.int64(handles.ctypes.data) + 8 * first
    names, outputs = handles[OUTPUT_NAMES], inputs + 8 * input_count
    arguments = (handles[SESSION], 0, handles[INPUT_NAMES], inputs, input_count, names, output_count, outputs)
    handles[STATUS] = _call_address(handles[RUN], arguments)


@kernel
def run_network_once(handles: np.ndarray, rows: int) -> None:
    run_network(handles, rows)
