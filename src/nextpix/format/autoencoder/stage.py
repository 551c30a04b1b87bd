"""One stage of the pyramid: planes split along both image axes, and where each band's context lies.

A stage's latents are a float32 array (planes, rows, columns), in which each band is a rectangle. While they
are coded, the place of the lowest band holds one guide, and a spare row of bands holds the other.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nextpix.format.autoencoder.banks import ImageAxis
from nextpix.format.models.roles import autoencoder as role
from nextpix.format.models.roles.autoencoder import GUIDE_X, GUIDE_Y, PASSES, REACH
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import LANES, get, put


class _RowAxis(ImageAxis):
    spare_bands = 1


class Bands(NamedTuple):
    """Every band but the lowest, in the order of coding. Places are flat indices into a plane."""

    corners: np.ndarray  # int64 (bands, passes)
    extents: np.ndarray  # int64 (passes, 2): rows and columns
    offsets: np.ndarray  # int64 (bands, passes, taps); ABSENT where the tap has no band to read
    kinds: np.ndarray  # int64 (bands, 2): the rows of the model's tables, for the two image axes


ABSENT = 1 << 40


class Stage(NamedTuple):
    y: ImageAxis
    x: ImageAxis

    @classmethod
    def of(cls, model: role.Model, banks: tuple[int, int], shape: tuple[int, int]) -> "Stage":
        return cls(_RowAxis.of(model, banks[0], shape[0]), ImageAxis.of(model, banks[1], shape[1]))

    @property
    def low_shape(self) -> tuple[int, int]:
        return self.y.blocks, self.x.blocks

    def analyse(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latents, with zeros in place of the lowest band, and that band."""
        latents = self.x.analyse(self.y.analyse(planes, turn=True), turn=True)
        rows, columns = self.y.low_places[:, None], self.x.low_places
        low = np.ascontiguousarray(latents[:, rows, columns])
        latents[:, rows, columns] = 0
        return latents, low

    def guided_latents(self, low: np.ndarray) -> np.ndarray:
        """Zeros to decode into, and the guides: the fine detail of the lowest band, along each axis."""
        shape = (len(low), self.y.size, self.x.size)
        latents = np.zeros(math.prod(shape) + LANES, np.float32)  # a vector may run over the end
        below = 2 * self.y.bands * self.y.half * self.x.size
        guide = self.y.model.tensors["guide"]
        _place_guides(
            latents, self.y.size, self.x.size, below, low, self.y.low_places, self.x.low_places, guide
        )
        return latents

    def synthesise(self, latents: np.ndarray, low: np.ndarray) -> np.ndarray:
        """The planes. `latents` is flat, and is changed."""
        shaped = latents[:-LANES].reshape(len(low), self.y.size, self.x.size)
        _place_low(shaped, low, self.y.low_places, self.x.low_places)
        return self.x.synthesise(self.y.synthesise(shaped, turn=True), turn=True)


@functools.lru_cache(maxsize=16)
def bands_of(stage: Stage) -> Bands:
    y, x, model = stage.y, stage.x, stage.y.model
    v, u = np.divmod(np.arange(1, y.bands * x.bands)[:, None, None], x.bands)  # (bands, 1, 1)
    row, column = np.array(PASSES).T[:, :, None]  # (passes, 1)
    taps = model.tensors["taps"].astype(np.int64)
    source, dv, du, dy, dx = np.moveaxis(taps, 2, 0)  # (passes, taps)
    is_guide = source >= GUIDE_Y
    tap_v = np.where(is_guide, np.where(source == GUIDE_X, y.bands, 0), v + dv)
    tap_u = np.where(is_guide, 0, u + du)
    exists = is_guide | ((tap_v >= 0) & (tap_u >= 0) & (tap_u < x.bands) & (tap_v + tap_u > 0))
    corners = y.place(v, row) * x.size + x.place(u, column)
    offsets = y.place(tap_v, row + dy) * x.size + x.place(tap_u, column + dx) - corners
    first_kind = np.cumsum([0, *role.blocks(model)])
    return Bands(
        np.ascontiguousarray(corners[:, :, 0]),
        np.hstack([(y.blocks + 1 - row) // 2, (x.blocks + 1 - column) // 2]),
        np.ascontiguousarray(np.where(exists & taps.any(2), offsets, ABSENT)),
        np.hstack([first_kind[y.bank] + v[:, 0], first_kind[x.bank] + u[:, 0]]),
    )


@kernel
def _place_guides(
    latents: np.ndarray,
    height: int,
    pitch: int,
    below: int,
    low: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    guide: np.ndarray,
) -> None:
    last_y, last_x = len(rows) - 1, len(columns) - 1
    for plane in range(len(low)):
        for y in range(len(rows)):
            first = plane * len(rows)
            for x in range(len(columns)):
                along_y = along_x = np.float32(0)
                for k in range(2 * REACH + 1):
                    near_y, near_x = min(max(y + k - REACH, 0), last_y), min(max(x + k - REACH, 0), last_x)
                    along_y += get(guide, k) * get(low, (first + near_y) * len(columns) + x)
                    along_x += get(guide, k) * get(low, (first + y) * len(columns) + near_x)
                place = (plane * height + get(rows, y)) * pitch + get(columns, x)
                put(latents, place, along_y)
                put(latents, place + below, along_x)


@kernel
def _place_low(latents: np.ndarray, low: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    for plane in range(len(low)):
        for y in range(len(rows)):
            for x in range(len(columns)):
                latents[plane, rows[y], columns[x]] = low[plane, y, x]
