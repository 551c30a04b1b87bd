"""Filter banks of overlapping blocks: one splits an axis into bands, and joins them again."""

import functools
from dataclasses import dataclass

import numpy as np

from nextpix.autoencoder import transform
from nextpix.autoencoder.transform import Wiring
from nextpix.models import Model
from nextpix.models.roles.autoencoder import TILE


@dataclass(frozen=True)
class Axis:
    """An axis of `length` samples under one of a model's banks. Its latents lie band after band."""

    model: Model
    bank: int
    length: int

    @functools.cached_property
    def bands(self) -> int:
        return len(self.model.tensors[f"synthesis{self.bank}"])

    @property
    def blocks(self) -> int:
        return -(-self.length // self.bands)

    @property
    def size(self) -> int:
        return self.bands * self.blocks

    def place(self, band: np.ndarray | int, block: np.ndarray | int) -> np.ndarray:
        return np.asarray(band * self.blocks + block)

    def analyse(self, samples: np.ndarray, turn: bool = False) -> np.ndarray:
        return transform.apply(self.model, f"analysis{self.bank}", _analysis(self), samples, turn)

    def synthesise(self, latents: np.ndarray, turn: bool = False) -> np.ndarray:
        return transform.apply(self.model, f"synthesis{self.bank}", _synthesis(self), latents, turn)


@dataclass(frozen=True)
class ImageAxis(Axis):
    """Each band has its even blocks and then its odd ones, so that a pass of the walk reads whole vectors.

    One zero lies before each half, and after the last, for the taps that reach outside.
    """

    @property
    def half(self) -> int:
        return (self.blocks + 1) // 2 + 1

    @property
    def size(self) -> int:
        return 2 * self.bands * self.half + 1

    def place(self, band: np.ndarray | int, block: np.ndarray | int) -> np.ndarray:
        return np.asarray((2 * band + (block & 1)) * self.half + (block >> 1) + 1)


def mirrored(index: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The index inside that a mirror at both ends shows, and whether it is seen reversed."""
    index = index % (2 * length)
    return np.minimum(index, 2 * length - 1 - index), index >= length


def _tiles(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each tile's inputs and outputs, where latents are counted block by block."""
    overlap = (axis.model.tensors[f"synthesis{axis.bank}"].shape[1] - axis.bands) // 2
    starts = np.arange(0, axis.length, TILE)[:, None]
    return starts + np.arange(-overlap, TILE + overlap), starts + np.arange(TILE)


@functools.lru_cache(maxsize=128)
def _analysis(axis: Axis) -> Wiring:
    inputs, outputs = _tiles(axis)
    padded, _ = mirrored(inputs, axis.blocks * axis.bands)
    block, band = np.divmod(outputs, axis.bands)
    targets = np.where(block < axis.blocks, axis.place(band, block), -1)
    return Wiring(mirrored(padded, axis.length)[0], np.ones(inputs.shape, np.float32), targets, axis.size)


@functools.lru_cache(maxsize=128)
def _synthesis(axis: Axis) -> Wiring:
    inputs, outputs = _tiles(axis)
    block, band = np.divmod(inputs, axis.bands)
    block, is_reversed = mirrored(block, axis.blocks)
    signs = np.where(is_reversed & (band % 2 == 1), -1, 1).astype(np.float32)  # odd bands are antisymmetric
    return Wiring(axis.place(band, block), signs, np.where(outputs < axis.length, outputs, -1), axis.length)
