"""The encoder's choices, stored before the coded pixels."""

import math
from typing import NamedTuple

import numpy as np

from nextpix.format.fields import Reader, damaged, signed_varint, varint
from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import DEPTHS, FIRST_TRAIL, MAGNITUDE, UNKNOWN, VALUE
from nextpix.format.predictors.intensity.fronts import TALLEST_STRIP

# Mosaic sensors and halved chroma make the four places in a 2x2 tile differ: 2 * (row % 2) + column % 2.
PHASES = 4
LARGEST_CORRECTION = 1 << 20


class Preamble(NamedTuple):
    strip_rows: int
    centre: int  # a typical value
    spread: int  # a typical residual is about 2^(spread / 2 - 2)
    precision: int
    corrections: np.ndarray  # int (sets, phases, weights), in units of 2^-precision

    def to_bytes(self) -> bytes:
        sets, phases, width = self.corrections.shape
        numbers = varint(self.strip_rows, self.centre, self.spread) + bytes([sets << 4 | self.precision])
        if not sets:
            return numbers
        return numbers + varint(2 * width + (phases > 1)) + signed_varint(*self.corrections.ravel().tolist())

    @classmethod
    def read(cls, reader: Reader, model: Model, top: int) -> "Preamble":
        strip_rows, centre, spread = reader.varint(), reader.varint(), reader.varint()
        sets, precision = divmod(reader.byte(), 16)
        width, phased = divmod(reader.varint() if sets else 0, 2)
        most = 1 + model.tensors["direct_weights"].shape[1]
        if not 1 <= strip_rows <= TALLEST_STRIP or centre > top or spread > 63 or width > most:
            raise damaged("the intensity predictor's settings are impossible")
        shape = (sets, PHASES if phased else 1, width)
        corrections = [reader.signed_varint() for _ in range(math.prod(shape))]
        if max(map(abs, corrections), default=0) > LARGEST_CORRECTION:
            raise damaged("the intensity predictor's weights are impossible")
        return cls(strip_rows, centre, spread, precision, np.array(corrections, np.int64).reshape(shape))

    def weights(self, model: Model) -> np.ndarray:
        """float32 (sets, phases, 1 + taps): the model's own weights plus the corrections.

        Plane z uses set z, or the last. The first weight is for the centre's distance from the left pixel.
        """
        built_in = model.tensors["direct_weights"][:, None]
        sets, phases, width = self.corrections.shape
        weights = np.zeros((sets or DEPTHS, phases, 1 + built_in.shape[2]), np.float32)
        weights[:DEPTHS, :, 1:] = built_in[: len(weights)]
        weights[DEPTHS:, :, 1:] = built_in[-1]
        weights[:sets, :, :width] += (self.corrections * 2.0**-self.precision).astype(np.float32)
        return weights

    def blank(self, model: Model) -> np.ndarray:
        """Each channel's content before a strip's first pixel."""
        channels = [0.0] * FIRST_TRAIL
        channels[VALUE], channels[UNKNOWN] = self.centre, 1
        channels[MAGNITUDE] = 2.0 ** (self.spread // 2 - 2) * (1 + self.spread % 2 / 2)
        return np.array(
            channels + [channels[source] for source in model.tensors["trail_sources"]], np.float32
        )
