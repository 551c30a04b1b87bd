"""Normal equations and their solution, for the fits of both linear predictors."""

import numpy as np

from nextpix.runtime.jit import inline
from nextpix.runtime.simd import LANES, floats, get, load, put, total


@inline
def sum_products(table: np.ndarray, width: int, pitch: int, samples: int, products: np.ndarray) -> None:
    """Of each two rows, into the lower triangle. Not BLAS, whose threads would decide the encoded bytes."""
    for i in range(width):
        for j in range(0, i + 1, 4):  # four at a time, which saves loads and hides the additions' latency
            second, third, fourth = min(j + 1, i), min(j + 2, i), min(j + 3, i)
            a = b = c = d = floats(0.0)
            for at in range(0, samples, LANES):
                own = load(table, i * pitch + at)
                a, b = a + own * load(table, j * pitch + at), b + own * load(table, second * pitch + at)
                c, d = c + own * load(table, third * pitch + at), d + own * load(table, fourth * pitch + at)
            put(products, i * width + fourth, total(d))
            put(products, i * width + third, total(c))
            put(products, i * width + second, total(b))
            put(products, i * width + j, total(a))


@inline
def solve(
    products: np.ndarray, damping: float, ridge: float, weights: np.ndarray, stepped: np.ndarray
) -> None:
    """The least-squares step from `weights`, by Cholesky's method in the upper triangle of `products`."""
    width = len(weights)
    size = width + 1
    for i in range(width):
        pivot = get(products, i * size + i) * (1 + damping) + ridge + 1e-3
        for k in range(i):
            pivot -= get(products, k * size + i) ** 2
        inverse = 1 / np.sqrt(max(pivot, 1e-3))
        for j in range(i + 1, size):
            rest = get(products, j * size + i)
            for k in range(i):
                rest -= get(products, k * size + i) * get(products, k * size + j)
            put(products, i * size + j, rest * inverse)
        put(products, width * size + i, inverse)  # the sum that was here is used up
    for i in range(width - 1, -1, -1):
        step = get(products, i * size + width)
        for j in range(i + 1, width):
            step -= get(products, i * size + j) * get(products, j * size + width)
        put(products, i * size + width, step * get(products, width * size + i))
        put(stepped, i, get(weights, i) + get(products, i * size + width))
