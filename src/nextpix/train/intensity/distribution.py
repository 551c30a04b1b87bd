"""The family of Gaussian mixtures that the network's outputs choose from, learned along with the network."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.entropy.mixture import FRACTIONS, LEVELS_PER_OCTAVE, NORMAL_REACH
from nextpix.train.quantised import float_bits_log2

UNIT_LEVEL = 32  # the table whose scale is 1
_LEVELS = 52


class Mixtures(nn.Module):
    def __init__(self, skewed: bool, family: np.ndarray | None = None) -> None:
        super().__init__()
        self.skewed = skewed
        # (logit, log width, offset; at no tail and per unit of tail; Gaussians)
        initial = [
            [[0.0, 0.0, -6.0], [1.0, 0.0, 4.0]],
            [[-0.2, 0.2, 1.0], [-0.5, 0.2, 0.8]],
            [[-0.2, 0.2, 0.4], [0.0, 0.3, 0.6]],
        ]
        self.family = nn.Parameter(torch.tensor(initial if family is None else family))

    def components(self, tail: Tensor, skew: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Weights, offsets and widths, each (Gaussians, rows), for tails in 0..1 and skews in -1..1."""
        logits, log_widths, offsets = torch.addcmul(
            self.family[:, 0, :, None], self.family[:, 1, :, None], tail
        )
        weights = logits.softmax(0)
        widths = (log_widths - (weights * log_widths).sum(0)).exp()  # their geometric mean is the scale
        return weights, offsets * (skew if self.skewed else 0), widths

    def bits(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's code length. `targets` is (value, top, prediction, scale; rows)."""
        value, top, prediction, scale = targets
        shift, widening, tail, skew = outputs
        # The tables round the mean and the scale. Noise of that size teaches the network to bear it.
        noise = torch.rand((2, len(value)), device=value.device) - 0.5
        octaves = float_bits_log2(scale) + widening + noise[0] / LEVELS_PER_OCTAVE
        sigma = octaves.clamp(-UNIT_LEVEL / LEVELS_PER_OCTAVE, 24).exp2()
        centre = (value - prediction + noise[1] / FRACTIONS - shift * scale) / sigma
        softsign = nn.functional.softsign
        weights, offsets, widths = self.components(softsign(tail) / 2 + 0.5, softsign(skew))

        # A bin far narrower than the scale would vanish in float32, so take a wider one and divide.
        narrowing = (sigma.detach() / 16).clamp(min=1)
        half = narrowing / (2 * sigma)
        edges = torch.stack([centre - half - 99 * (value == 0), centre + half + 99 * (value == top)])
        # Farther out, the gradients would be subnormal, and slow.
        distances = nn.functional.hardtanh((edges[:, None] - offsets) * (math.sqrt(0.5) / widths), -4, 4)
        below, above = (torch.erf(distances) * weights).sum(1)
        return narrowing.log2() - ((above - below).clamp(min=0) / 2 + 4e-6).log2()

    def export(self, tails: int, skews: int) -> dict[str, np.ndarray]:
        steps = [(torch.arange(count, device=self.family.device) + 0.5) / count for count in (tails, skews)]
        tail, skew = torch.cartesian_prod(steps[0], 2 * steps[1] - 1).T
        components = torch.stack(self.components(tail, skew)).permute(2, 1, 0)
        points = torch.linspace(-NORMAL_REACH, NORMAL_REACH, 769, dtype=torch.float64)
        tensors = {
            "components": components,
            "family": self.family,  # only to go on training
            "normal_cdf": torch.special.ndtr(points),
            "scales": ((torch.arange(_LEVELS) - UNIT_LEVEL) / LEVELS_PER_OCTAVE).exp2(),
        }
        return {name: tensor.detach().float().cpu().numpy() for name, tensor in tensors.items()}
