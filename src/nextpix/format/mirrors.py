"""Floats whose far half mirrors the near half along one axis, up to the sign and the last few bits."""

from typing import NamedTuple

import numpy as np

from nextpix.format.fields import Reader, damaged, read_code, varint
from nextpix.format.values.scales import Bits
from nextpix.format.values.words import as_words
from nextpix.grid import Shape

SHORTEST_MIRRORED = 8


class Mirror(NamedTuple):
    axis: int
    skips_first: int  # 1 if index 0 has no image, as on a periodic grid
    is_negated: int

    @classmethod
    def of(cls, code: int) -> "Mirror":
        return cls(code // 4, code // 2 % 2, code % 2)

    def to_bytes(self) -> bytes:
        return varint(4 * self.axis + 2 * self.skips_first + self.is_negated)

    def shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        """Of the near part, and of the far part."""
        length, before, after = shape[self.axis], shape[: self.axis], shape[self.axis + 1 :]
        far = (length - self.skips_first) // 2
        return (*before, length - far, *after), (*before, far, *after)

    def split(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The near part, and by how many floats the far part is above its image."""
        near, far = np.split(planes, [self.shapes(planes.shape)[0][self.axis]], self.axis)
        misses = Bits(planes.dtype).keys(far) - self._image(near, far.shape)
        return near, misses.astype(as_words(planes).dtype)

    def join(self, near: np.ndarray, misses: np.ndarray) -> np.ndarray:
        keys = (self._image(near, misses.shape) + misses).astype(misses.dtype)
        far = Bits(near.dtype).values(keys)
        return np.concatenate([as_words(near), as_words(far)], self.axis).view(near.dtype)

    def _image(self, near: np.ndarray, shape: Shape) -> np.ndarray:
        mirrored = near[
            (slice(None),) * self.axis + (slice(self.skips_first, self.skips_first + shape[self.axis]),)
        ]
        return Bits(near.dtype).keys(np.flip(mirrored, self.axis)) ^ -self.is_negated


def read_mirror(reader: Reader, shape: Shape, dtype: np.dtype) -> Mirror:
    mirror = Mirror.of(read_code(reader, 12, "mirror"))
    if dtype.kind != "f" or shape[mirror.axis] < SHORTEST_MIRRORED:
        raise damaged("its mirror does not fit its samples")
    return mirror
