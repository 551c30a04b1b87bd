"""The edge coder: masks, labels and maps of exceptions, without a network.

The planes are one line of pixels. `walk` crosses flat stretches as runs, and near an edge asks whether a
pixel equals a neighbour. `odds` learns the answers. So the time follows the edges, not the pixels.
"""

import math

import numpy as np

from nextpix.format.entropy.coder import Coder, finish, new_decoder, new_encoder, with_room
from nextpix.format.predictors.edges.odds import new_tables
from nextpix.format.predictors.edges.walk import MOST_DECISIONS, walk_pixels
from nextpix.grid import Shape
from nextpix.runtime.bit_masks import SPAN, WINDOW


def encode(planes: np.ndarray, top: int, gaps: np.ndarray | None = None) -> bytes:
    """Values are from 0 to `top`, which is below 2^24. Those under `gaps` are coded like the others."""
    coder = _walk(new_encoder(planes.size // 2 + MOST_DECISIONS), planes.shape, top, planes)[0]
    return finish(coder)[1:]  # no raw bits, so not their length


def decode(payload: bytes | memoryview, shape: Shape, top: int, gaps: np.ndarray | None = None) -> np.ndarray:
    return _walk(new_decoder(b"\0" + payload), shape, top, None)[1]


def _walk(coder: Coder, shape: Shape, top: int, given: np.ndarray | None) -> tuple[Coder, np.ndarray]:
    size, area, width = math.prod(shape), shape[1] * shape[2], shape[2]
    # Windows reach to the right, and must not get as far as the pixel itself.
    row = -(-WINDOW // width) * width
    plane = area if area >= row + WINDOW else size
    first = (3 * row // SPAN + 2) * SPAN
    pixels = np.empty(first + size + SPAN, np.uint8 if top < 256 else np.int32)
    pixels[:first] = 0
    planes = pixels[first : first + size].reshape(shape)
    if given is not None:
        planes[...] = given
    tables, progress = new_tables(size), (first, first, 0)
    while True:
        progress = walk_pixels(coder, *tables, pixels, first, row, plane, int(top), progress)
        if progress[0] == first + size:
            return coder, planes
        coder = with_room(coder, 4 * len(coder.words))
