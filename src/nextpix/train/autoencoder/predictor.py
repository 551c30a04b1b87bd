"""The predictor of the latents in torch: the taps' weights, the network, and the distribution."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.autoencoder.contexts import SCALE_FLOOR, SHARE_FLOOR
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import AXES, BAND_CODES, LEVELS_PER_OCTAVE, OUTPUTS, PASSES
from nextpix.train.quantised import QuantisedStack, float_bits_log2, rounded

SHAPES = 4
UNIT_LEVEL = 14  # the level whose scale is one step
# The codec wants a level, a shape's number and a gain. The network's outputs are all of size one.
_USUAL_SHAPE = 0.4
_OUTPUT_UNITS = np.array([LEVELS_PER_OCTAVE, SHAPES, 1], np.float32)
_OUTPUT_ORIGINS = np.array([UNIT_LEVEL, _USUAL_SHAPE * SHAPES, 1], np.float32)
_FIRST_SCALE = 0.06
_CODE_UNIT = 16
_MEAN_UNIT = 0.1
_STEEPEST = 12
_HALF_BIN = 0.8  # steps


def _rough_log2(x: Tensor) -> Tensor:
    """What the codec reads off a float's bits, with the true logarithm's gradient."""
    exact = x.log2()
    return exact + (float_bits_log2(x) - exact).detach()


def _floored(x: Tensor) -> Tensor:
    return x + (x.floor() - x).detach()


def share_within(low: Tensor, high: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    """A narrow and a wide logistic, which move apart as `shape` goes from 0 to 1. Needs low + high <= 0."""
    narrow, wide = 1.7 * (1.3 * shape).exp() / scale, 1.7 * (-0.7 * shape).exp() / scale
    first, second = (torch.sigmoid(high * k) - torch.sigmoid(low * k) for k in (narrow, wide))
    return (first + second) / 2


def _nats(residual: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    distance = residual.abs()
    outlier = 1e-3 * scale / (distance + scale + 1) ** 2  # as an escape
    return -(share_within(-distance - _HALF_BIN, _HALF_BIN - distance, scale, shape) + outlier).log()


class Predictor(nn.Module):
    def __init__(self, groups: np.ndarray, kinds: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.taps, self.kinds = len(groups), kinds
        self.grouping = nn.Buffer(nn.functional.one_hot(torch.tensor(groups, dtype=torch.int64)).float())
        # For each axis, kind and pass: the logarithms of the taps' scales, their means, and the band's codes.
        self.rows = nn.Parameter(torch.zeros(AXES, kinds, len(PASSES), 2 * self.taps + BAND_CODES))
        self.shared = nn.Parameter(torch.zeros(len(PASSES), self.rows.shape[-1]))
        self.stack = QuantisedStack([self.grouping.shape[1] + 1 + BAND_CODES, *hidden, OUTPUTS])
        with torch.no_grad():
            self.rows[..., -BAND_CODES:].normal_(0, 0.2)

    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        scales, means, codes = (self.rows + self.shared / AXES).split([self.taps, self.taps, BAND_CODES], -1)
        return (
            (scales + math.log(_FIRST_SCALE) / AXES).clamp(-16, 5),
            (_MEAN_UNIT * means).clamp(-16, 16),
            rounded((32 + _CODE_UNIT * codes).clamp(0, 255 // AXES)),
        )

    def forward(self, taps: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The mean, the level, the shape from 0 to 1, and the taps' own estimate of the scale."""
        axes = torch.arange(AXES, device=taps.device) * self.kinds
        numbers = (kinds[:, :AXES].long() + axes) * len(PASSES) + kinds[:, AXES:]
        # A product with ones and zeros is much faster than a lookup, in the backward pass.
        chosen = taps.new_zeros(len(taps), AXES * self.kinds * len(PASSES)).scatter_(1, numbers, 1)
        scales, means, codes = (chosen @ table.flatten(0, 2) for table in self._tables())
        if means.requires_grad:  # in smooth fields a tap can be a thousand times the scale
            steepest = _STEEPEST / len(taps)
            means.register_hook(lambda gradient: gradient.clamp(-steepest, steepest))
        sums = (taps.abs() * scales.exp()) @ self.grouping
        total = sums.sum(1, keepdim=True) + SCALE_FLOOR
        octaves = _rough_log2(total)
        shares = _floored(32 * (_rough_log2(sums / total + SHARE_FLOOR) + 7))
        outputs = self.stack(torch.cat([shares, _floored(16 * (octaves + 5)).clamp(max=255), codes], 1))
        level = LEVELS_PER_OCTAVE * (octaves[:, 0] + outputs[:, 0]) + UNIT_LEVEL
        return (taps * means).sum(1) * (1 + outputs[:, 2]), level, _USUAL_SHAPE + outputs[:, 1], total[:, 0]

    def loss(self, taps: Tensor, kinds: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        mean, level, shape, total = self(taps, kinds)
        residual, inside = targets - mean, shape.clamp(0, 1)
        nats = _nats(residual, torch.exp2((level.clamp(-4, 128) - UNIT_LEVEL) / LEVELS_PER_OCTAVE), inside)
        # The taps alone decide which latents are quiet, so their sum must be a fair scale by itself.
        plain = _nats(residual.detach(), total, torch.full_like(total, _USUAL_SHAPE))
        error = residual.square().clamp(max=1)  # a latent that becomes zero is left with its mean
        return ((nats + 0.2 * plain + 0.7 * error + 0.01 * (shape - inside).square()) * weights).mean()

    def export(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        params, tensors = self.stack.export()
        scales, means, codes = (table.numpy(force=True) for table in self._tables())
        return params | {"shapes": SHAPES}, tensors | {
            "output_scale": tensors["output_scale"] * _OUTPUT_UNITS,
            "output_bias": tensors["output_bias"] * _OUTPUT_UNITS + _OUTPUT_ORIGINS,
            "tap_scales": np.exp(scales),
            "tap_means": means,
            "band_codes": np.rint(codes).astype(np.uint8),
        }

    def start_from(self, model: Model) -> None:
        """Take over a model's taps' weights, and its network if that has the same shape."""
        tensors = model.tensors
        scales = np.log(np.maximum(tensors["tap_scales"], 1e-7)) - math.log(_FIRST_SCALE) / AXES
        rows = [scales, tensors["tap_means"] / _MEAN_UNIT, (tensors["band_codes"] - 32.0) / _CODE_UNIT]
        outputs = {
            "output_scale": tensors["output_scale"] / _OUTPUT_UNITS,
            "output_bias": (tensors["output_bias"] - _OUTPUT_ORIGINS) / _OUTPUT_UNITS,
        }
        stack = QuantisedStack.from_model(Model(model.role, model.params, tensors | outputs))
        with torch.no_grad():
            self.rows.copy_(torch.from_numpy(np.concatenate(rows, -1)))
        if [p.shape for p in stack.parameters()] == [p.shape for p in self.stack.parameters()]:
            self.stack = stack
