"""Filter banks of overlapping blocks: one splits an axis into bands, and joins them again."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nextpix.format.autoencoder import transform
from nextpix.format.autoencoder.transform import Wiring
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import TILE, part
from nextpix.runtime.network import Network

_LONGEST_KEPT = 1 << 13  # a wiring takes 32 bytes for each sample of its axis; tuning only


class Axis:
    """An axis of `length` samples under one of a model's banks. Its latents lie band after band."""

    def __init__(self, model: Model, bank: int, length: int) -> None:
        self.model, self.bank, self.length = model, bank, length
        self.bands, self._taps = model.tensors[f"synthesis{bank}"].shape
        self.blocks = -(-length // self.bands)
        self.size = self.bands * self.blocks

    @classmethod
    def of(cls, model: Model, bank: int, length: int) -> Self:
        """The same object as last time, since the chunks of an array share their shape."""
        return (_kept(cls) if length <= _LONGEST_KEPT else cls)(model, bank, length)

    def place(self, band: np.ndarray | int, block: np.ndarray | int) -> np.ndarray:
        return np.asarray(band * self.blocks + block)

    def analyse(self, samples: np.ndarray, turn: bool = False) -> np.ndarray:
        return transform.apply(*self._analysis, samples, turn)

    def synthesise(self, latents: np.ndarray, turn: bool = False) -> np.ndarray:
        return transform.apply(*self._synthesis, latents, turn)

    def _tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of each tile's inputs and outputs, where latents are counted block by block."""
        overlap, starts = (self._taps - self.bands) // 2, np.arange(0, self.length, TILE)[:, None]
        return starts + np.arange(-overlap, TILE + overlap), starts + np.arange(TILE)

    @functools.cached_property
    def _analysis(self) -> tuple[Network, Wiring]:
        inputs, outputs = self._tiles()
        sources, _ = mirrored(mirrored(inputs, self.blocks * self.bands)[0], self.length)
        block, band = np.divmod(outputs, self.bands)
        targets = np.where(block < self.blocks, self.place(band, block), -1)
        wiring = Wiring(sources, np.ones(inputs.shape, np.float32), targets, self.size)
        return part(self.model, f"analysis{self.bank}"), wiring

    @functools.cached_property
    def _synthesis(self) -> tuple[Network, Wiring]:
        inputs, outputs = self._tiles()
        block, band = np.divmod(inputs, self.bands)
        block, is_reversed = mirrored(block, self.blocks)
        # Odd bands are antisymmetric.
        signs = np.where(is_reversed & (band % 2 == 1), -1, 1).astype(np.float32)
        wiring = Wiring(
            self.place(band, block), signs, np.where(outputs < self.length, outputs, -1), self.length
        )
        return part(self.model, f"synthesis{self.bank}"), wiring


class ImageAxis(Axis):
    """Each band has its even blocks and then its odd ones, so that a pass of the walk reads whole vectors.

    One zero lies before each half, and after the last, for the taps that reach outside.
    """

    spare_bands = 0

    def __init__(self, model: Model, bank: int, length: int) -> None:
        super().__init__(model, bank, length)
        self.half = (self.blocks + 1) // 2 + 1
        self.size = 2 * (self.bands + self.spare_bands) * self.half + 1
        self.low_places = self.place(0, np.arange(self.blocks))

    def place(self, band: np.ndarray | int, block: np.ndarray | int) -> np.ndarray:
        return np.asarray((2 * band + (block & 1)) * self.half + (block >> 1) + 1)


_kept: Callable[[type], Callable[..., Any]] = functools.cache(functools.lru_cache(maxsize=96))


def mirrored(index: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The index inside that a mirror at both ends shows, and whether it is seen reversed."""
    index = index % (2 * length)
    return np.minimum(index, 2 * length - 1 - index), index >= length
