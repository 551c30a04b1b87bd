"""How a segment's channels are mixed, and which banks split its planes and its image axes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextpix.format.autoencoder.banks import Axis
from nextpix.format.autoencoder.stage import Stage
from nextpix.format.fields import Reader, damaged, section, varint
from nextpix.format.models import Model
from nextpix.format.models.roles import autoencoder as role
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import get, put

MOST_CHANNELS = 32
MIXING_UNIT = 127


@dataclass(frozen=True)
class Decomposition:
    model: Model
    shape: tuple[int, int, int]  # planes, rows, columns
    channels: int = 1  # neighbouring planes that are mixed
    mixing: bytes = b""  # int8 (channels, channels), from latents to samples; empty for one channel
    depth_banks: tuple[int, ...] = ()  # across the planes, finest first
    image_banks: tuple[tuple[int, int], ...] = ()

    @functools.cached_property
    def depth_axes(self) -> list[Axis]:
        axes, length = [], self.shape[0] // self.channels
        for bank in self.depth_banks:
            axes.append(Axis.of(self.model, bank, length))
            length = axes[-1].blocks
        return axes

    @functools.cached_property
    def stages(self) -> list[Stage]:
        stages, shape = [], self.shape[1:]
        for banks in self.image_banks:
            stages.append(Stage.of(self.model, banks, shape))
            shape = stages[-1].low_shape
        return stages

    @property
    def top_shape(self) -> tuple[int, int, int]:
        """Of the lowest band of the last stage."""
        depth = self.shape[0] // self.channels + sum(axis.size - axis.length for axis in self.depth_axes)
        return (depth * self.channels, *(self.stages[-1].low_shape if self.stages else self.shape[1:]))

    def to_bytes(self) -> bytes:
        image = bytes(8 * y + x for y, x in self.image_banks)
        return varint(self.channels) + self.mixing + section(bytes(self.depth_banks)) + section(image)

    def split_planes(self, samples: np.ndarray) -> np.ndarray:
        """Mix the channels and split the depth. Planes come out from the lowest band to the highest."""
        if self.mixing:
            samples = _mixed(samples, np.linalg.inv(self._matrix()).astype(np.float32))
        low, highs = samples.reshape(1, self.shape[0] // self.channels, -1), []
        for axis in self.depth_axes:
            low, high = np.split(axis.analyse(low), [axis.blocks], axis=1)
            highs.append(high)
        return np.concatenate([low, *highs[::-1]], axis=1).reshape(-1, *self.shape[1:])

    def join_planes(self, planes: np.ndarray) -> np.ndarray:
        """The inverse of `split_planes`. It changes `planes`."""
        rest = planes.reshape(1, len(planes) // self.channels, -1)
        for axis in reversed(self.depth_axes):
            joined = axis.synthesise(rest[:, : axis.size])
            rest = rest[:, axis.size - axis.length :]
            rest[:, : axis.length] = joined
        samples = rest.reshape(self.shape)
        return _mixed(samples, self._matrix()) if self.mixing else samples

    def _matrix(self) -> np.ndarray:
        numbers = np.frombuffer(self.mixing, np.int8).reshape(self.channels, self.channels)
        return numbers / np.float32(MIXING_UNIT)


@functools.lru_cache(maxsize=32)
def relatives_of(model: Model, channels: int, depth: int, depth_axes: tuple[Axis, ...]) -> np.ndarray:
    """For each plane: itself, the two planes that its taps read or -1, and its two rows of the tables."""
    first_kind = np.cumsum([0, *role.blocks(model)])
    bands = [(first_kind[axis.bank], axis.blocks) for axis in depth_axes[-1:]] or [(0, depth)]
    bands += [(first_kind[a.bank] + band, a.blocks) for a in depth_axes[::-1] for band in range(1, a.bands)]
    rows, start, length_before = [], 0, 0
    for kind, length in bands:
        at, channel = np.divmod(np.arange(length * channels), channels)
        own = (start + at) * channels + channel
        band_before = (start - length_before + at * length_before // length) * channels if start else -1
        channel_kind = np.minimum(channel + (channels > 1), first_kind[-1] - 1)
        plane_before = np.where(at, own - channels, -1)
        rows.append([own, plane_before, np.where(channel, own - 1, band_before), channel_kind, 0 * at + kind])
        start, length_before = start + length, length
    return np.ascontiguousarray(np.hstack(rows).T)


def read_decomposition(reader: Reader, model: Model, shape: tuple[int, int, int]) -> Decomposition:
    channels = reader.varint()
    if not 1 <= channels <= MOST_CHANNELS or shape[0] % channels:
        raise damaged("the autoencoder's channels do not fit its shape")
    mixing = bytes(reader.take(channels**2 if channels > 1 else 0))
    depth, image = tuple(reader.section()), tuple(divmod(code, 8) for code in reader.section())
    _check_banks(model, [(bank,) for bank in depth], [shape[0] // channels])
    _check_banks(model, image, shape[1:])
    return Decomposition(model, shape, channels, mixing, depth, image)


def _check_banks(model: Model, splits: Sequence[Sequence[int]], lengths: Sequence[int]) -> None:
    """Each split must shorten an axis, which also limits how many there are."""
    blocks = role.blocks(model)
    for banks in splits:
        sizes = [blocks[bank] for bank in banks if bank < len(blocks)]
        if len(sizes) < len(banks) or max(sizes) == 1 or not all(map(fits, sizes, lengths)):
            raise damaged("the autoencoder's banks do not fit its shape")
        lengths = [-(-length // size) for length, size in zip(lengths, sizes, strict=True)]


def fits(block: int, length: int) -> bool:
    """A block may be longer than its axis, but not twice as long."""
    return block < 2 * length


def _mixed(planes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    mixed = np.empty_like(planes)
    _mix(planes, matrix, mixed)
    return mixed


@kernel
def _mix(planes: np.ndarray, matrix: np.ndarray, mixed: np.ndarray) -> None:
    channels, area, piece = len(matrix), planes.shape[1] * planes.shape[2], 1024
    for first in range(0, len(planes), channels):
        for start in range(first * area, (first + 1) * area, piece):
            end = min(start + piece, (first + 1) * area)
            for row in range(channels):
                for column in range(channels):
                    weight = matrix[row, column]
                    for at in range(start, end):
                        term = weight * get(planes, at + column * area)
                        put(mixed, at + row * area, get(mixed, at + row * area) + term if column else term)
