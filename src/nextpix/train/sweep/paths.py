"""The sums of the hidden and direct paths, for a whole batch, with their gradients.

    z           (inputs + 1, images)  what the paths see, starting with one row a pixel; the last is zero
    state       (hidden, images)      before the first pixel
    U           (pixels, hidden)
    V           (pixels, outputs, hidden)
    R           (pixels, outputs, window)
    neighbours  (pixels, window)      rows of z
    sums        (pixels, outputs, images)

`plain_sums` defines them, and runs on a GPU. On a CPU it spends its time moving pixels x hidden numbers an
image through memory, so kernels keep only the running state, and undo it step by step on the way back.
"""

import functools
from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from nextpix.runtime.jit import kernel
from nextpix.runtime.numba_private import cgutils, value_of
from nextpix.runtime.simd import LANES, floats, get, load, maximum, put, store, total, where


def path_sums(z: Tensor, state: Tensor, U: Tensor, V: Tensor, R: Tensor, neighbours: Tensor) -> Tensor:
    """`hidden` and `images` are multiples of `LANES`."""
    sums = _FusedSums.apply if z.device.type == "cpu" else plain_sums
    return sums(z, state, U, V, R, neighbours)


def plain_sums(z: Tensor, state: Tensor, U: Tensor, V: Tensor, R: Tensor, neighbours: Tensor) -> Tensor:
    changes = U[:-1, :, None] * z[: len(U) - 1, None, :]
    hidden = torch.cat([state[None], changes]).cumsum(0).relu()
    return V @ hidden + R @ z[neighbours]


class _FusedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Tensor:
        z, state, U, V, R, neighbours = (tensor.detach().contiguous() for tensor in tensors)
        sums = torch.empty(*V.shape[:2], z.shape[1])
        # (images / 16, hidden, 16): going forwards, the lanes are images.
        state = state.unflatten(1, (z.shape[1] // LANES, LANES)).transpose(0, 1)
        state = state.clone(memory_format=torch.contiguous_format)
        _kernels(V.shape[1])[0](*_arrays(z, state, U, V, R, neighbours, sums))
        context.save_for_backward(z, state, U, V, neighbours)
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        z, state, U, V, neighbours = context.saved_tensors
        d_sums, hidden, images = gradients[0].contiguous(), U.shape[1], z.shape[1]
        # (hidden / 16, images, 16): going back, the lanes are hidden units.
        state = state.transpose(0, 1).reshape(hidden // LANES, LANES, images).transpose(1, 2).contiguous()
        d_state, d_U, d_V = torch.zeros_like(state), torch.empty_like(U), torch.empty_like(V)
        d_R = torch.empty(*V.shape[:2], neighbours.shape[1])
        _, hidden_back, direct_back = _kernels(V.shape[1])
        hidden_back(*_arrays(z, state, U, V, d_sums, d_state, d_U, d_V))
        direct_back(*_arrays(z, neighbours, d_sums, d_R))
        return None, d_state.transpose(1, 2).reshape(hidden, images), d_U, d_V, d_R, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]


def _type_on_stack(typing: Any, vectors: Any) -> Any:
    """An array of a constant count of vectors, which LLVM keeps in registers."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        length, array = vectors.literal_value * LANES, context.make_array(sig.return_type)(context, builder)
        data = cgutils.alloca_once(builder, context.get_data_type(types.float32), length)
        count, size = (context.get_constant(types.intp, number) for number in (length, 4))
        context.populate_array(array, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
        return value_of(array)

    return (types.float32[::1](vectors), emit) if isinstance(vectors, types.Literal) else None


_on_stack: Any = intrinsic(prefer_literal=True)(_type_on_stack)


@functools.cache
def _kernels(outputs: int) -> tuple[Any, Any, Any]:
    """Compiled for each count of outputs, so that the loops over them unroll."""

    def forward(z: Any, state: Any, U: Any, V: Any, R: Any, neighbours: Any, sums: Any) -> None:
        (pixels, hidden), window, images = U.shape, neighbours.shape[1], z.shape[1]
        running = _on_stack(outputs)
        for k in range(pixels):
            for first in range(0, images, LANES):
                for o in range(outputs):
                    store(running, o * LANES, floats(0))
                pixel = load(z, k * images + first)
                for j in range(hidden):
                    a = load(state, first * hidden + j * LANES)
                    store(state, first * hidden + j * LANES, a + pixel * get(U, k * hidden + j))
                    h = maximum(a, 0)
                    for o in range(outputs):
                        term = h * get(V, (k * outputs + o) * hidden + j)
                        store(running, o * LANES, load(running, o * LANES) + term)
                for j in range(window):
                    seen = load(z, get(neighbours, k * window + j) * images + first)
                    for o in range(outputs):
                        term = seen * get(R, (k * outputs + o) * window + j)
                        store(running, o * LANES, load(running, o * LANES) + term)
                for o in range(outputs):
                    store(sums, (k * outputs + o) * images + first, load(running, o * LANES))

    def hidden_back(
        z: Any, state: Any, U: Any, V: Any, d_sums: Any, d_state: Any, d_U: Any, d_V: Any
    ) -> None:
        (pixels, hidden), images = U.shape, z.shape[1]
        v = _on_stack(outputs)
        d_v = _on_stack(outputs)
        for first in range(0, hidden, LANES):
            for k in range(pixels - 1, -1, -1):
                u, d_u = load(U, k * hidden + first), floats(0)
                for o in range(outputs):
                    store(v, o * LANES, load(V, (k * outputs + o) * hidden + first))
                    store(d_v, o * LANES, floats(0))
                for image in range(images):
                    at, pixel = first * images + image * LANES, get(z, k * images + image)
                    a, d_a = load(state, at) - u * pixel, load(d_state, at)
                    d_u += d_a * pixel
                    h, d_h = maximum(a, 0), d_a
                    for o in range(outputs):
                        d_sum = get(d_sums, (k * outputs + o) * images + image)
                        store(d_v, o * LANES, load(d_v, o * LANES) + h * d_sum)
                        d_h += load(v, o * LANES) * d_sum
                    store(state, at, a)
                    store(d_state, at, where(a > 0, d_h, d_a))
                store(d_U, k * hidden + first, d_u)
                for o in range(outputs):
                    store(d_V, (k * outputs + o) * hidden + first, load(d_v, o * LANES))

    def direct_back(z: Any, neighbours: Any, d_sums: Any, d_R: Any) -> None:
        (pixels, window), images = neighbours.shape, z.shape[1]
        running = _on_stack(outputs)
        for k in range(pixels):
            for j in range(window):
                for o in range(outputs):
                    store(running, o * LANES, floats(0))
                for first in range(0, images, LANES):
                    seen = load(z, get(neighbours, k * window + j) * images + first)
                    for o in range(outputs):
                        term = seen * load(d_sums, (k * outputs + o) * images + first)
                        store(running, o * LANES, load(running, o * LANES) + term)
                for o in range(outputs):
                    put(d_R, (k * outputs + o) * window + j, total(load(running, o * LANES)))

    return kernel(forward), kernel(hidden_back), kernel(direct_back)
