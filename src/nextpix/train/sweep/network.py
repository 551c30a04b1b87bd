"""The sweep model in real numbers: its loss, and its way to and from a model of whole numbers."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.models import Model
from nextpix.format.models.graphs.sweep import CEILING, DIRECT_GAIN, LARGEST_INPUT, LARGEST_R, LARGEST_V
from nextpix.format.models.roles.sweep import LARGEST_LOG
from nextpix.runtime.simd import LANES
from nextpix.train.sweep.design import INPUT_UNIT, SweepDesign
from nextpix.train.sweep.first_guess import first_guess
from nextpix.train.sweep.paths import path_sums

SHIFTS = [(0, 0), *((down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across)]
_ASLEEP = -1e4  # a state from which a unit never wakes
_LARGEST_U = 4095
_USUAL_SWING = 40


class SweepNetwork(nn.Module):
    """The parameters are changes to a start, so that L2 decay pulls towards the start."""

    def __init__(self, design: SweepDesign, hidden: int, images: np.ndarray, start: Model | None) -> None:
        """`images` is a normalised sample, (images, pixels) in the order of the steps."""
        super().__init__()
        self.design, self.hidden, self.spikes = design, hidden, design.spikes(images)
        (pixels, window), padded = design.neighbours.shape, max(-(-hidden // LANES), 1) * LANES
        bias, R, gain = first_guess(design, images, self.spikes)
        outputs, offsets = len(gain), design.offsets()

        # The state sums a whole image, so U must be smaller where many pixels move together.
        self.u_size = _USUAL_SWING / max(float(np.nansum(images - design.means[0], 1).std()), _USUAL_SWING)
        self.U = nn.Parameter(torch.randn(pixels, padded) * (0 if start else 0.1 * self.u_size))
        self.V = nn.Parameter(torch.zeros(pixels, outputs, padded))
        self.R = nn.Parameter(torch.zeros(pixels, outputs, window))
        self.b = nn.Parameter(torch.zeros(padded, 1))
        self.c = nn.Parameter(torch.zeros(pixels, outputs))
        # What all pixels learn together about a neighbour at some offset. It is exported as part of R.
        self.shared_R = nn.Parameter(torch.zeros(offsets.max() + 1, outputs))
        # The network is told how a training image was shifted, so it keeps what it knows of centring.
        self.shift_b = nn.Parameter(torch.zeros(padded, len(SHIFTS)))

        is_earlier = design.neighbours % pixels < np.arange(pixels)[:, None]
        rows = np.where(is_earlier, design.neighbours.astype(np.int64), design.means.size)
        fixed = {"gain": gain, "views": design.views, "means": design.means, "start_c": bias}
        fixed |= _real_weights(start, gain, padded) if start else {"start_R": R / gain[:, None]}
        for name, array in fixed.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32))
        self.register_buffer("neighbours", torch.tensor(rows))
        self.register_buffer("offsets", torch.tensor(offsets))

    def _weights(self) -> dict[str, Tensor]:
        pixels, _, window = self.R.shape
        shared = self.shared_R.index_select(0, self.get_buffer("offsets")).view(pixels, window, -1)
        changes = {"U": self.U, "V": self.V, "R": self.R + shared.transpose(1, 2), "b": self.b}
        for name in changes:
            if hasattr(self, f"start_{name}"):
                changes[name] = changes[name] + self.get_buffer(f"start_{name}")
        return changes

    def _bias(self) -> Tensor:
        return self.get_buffer("start_c") + self.c * self.get_buffer("gain")

    def bits(self, images: Tensor, shifts: Tensor, dropout: float = 0) -> Tensor:
        """Of each pixel of `images`, which is (pixels, images) with NaN in the gaps."""
        lowest, highest, gain = self.get_buffer("views").T[:, :, None, None]
        z = (images.clamp(lowest, highest) - self.get_buffer("means")[:, :, None]) * (gain / INPUT_UNIT)
        z = z.nan_to_num_().clamp_(-LARGEST_INPUT / INPUT_UNIT, LARGEST_INPUT / INPUT_UNIT).flatten(0, 1)
        weights = self._weights()
        state = weights["b"] + self.shift_b[:, shifts]
        asleep = torch.rand_like(state) < dropout
        asleep[self.hidden :] = True
        V = weights["V"] / (1 - dropout) if dropout else weights["V"]
        inputs = (nn.functional.pad(z, (0, 0, 0, 1)), state.masked_fill(asleep, _ASLEEP))
        sums = path_sums(*inputs, weights["U"], V, weights["R"], self.get_buffer("neighbours"))
        outputs = torch.addcmul(self._bias()[:, :, None], sums, self.get_buffer("gain")[:, None])
        score = self._mixture_nats if self.design.components else _bernoulli_nats
        return score(outputs, images.nan_to_num()) * ((images == images) / math.log(2))

    def _mixture_nats(self, outputs: Tensor, images: Tensor) -> Tensor:
        logits, means, log_precisions = outputs.split(self.design.components, 1)
        values, half = images[:, None], self.design.spacing / 2
        below, above = values - half, values + half
        if self.spikes[0]:
            below = below.masked_fill(values < half, -1e6)
        if self.spikes[1]:
            above = above.masked_fill(values > (2 * self.design.top - 1) * half, 1e6)
        sharpness = log_precisions.clamp(-LARGEST_LOG, LARGEST_LOG).exp() * 0.5**0.5
        lower, upper = (((edge - means) * sharpness).clamp(-4, 4).erf() for edge in (below, above))
        return -((logits.softmax(1) * (upper - lower)).sum(1) / 2 + 1e-7).log()

    @torch.no_grad()
    def export(self) -> Model:
        weights = {name: weight.double().cpu().numpy() for name, weight in self._weights().items()}
        kept = slice(max(self.hidden, 1))  # without a hidden path, one unit whose V is zero remains
        U, b = weights["U"][:, kept], (weights["b"][:, 0] + self.shift_b[:, 0].cpu().numpy())[kept]
        gain, is_used = self.get_buffer("gain").cpu().numpy(), self.get_buffer("neighbours").cpu().numpy()
        V = weights["V"][:, :, kept].transpose(0, 2, 1) * gain
        R = weights["R"].transpose(0, 2, 1) * gain * (is_used < self.design.means.size)[:, :, None]

        u_unit = max(np.abs(U).max() / _LARGEST_U, np.abs(b).max() * 4 / INPUT_UNIT / CEILING, 1e-6)
        # Per whole-number input: a state of n stands for n * u_unit / INPUT_UNIT.
        V, R = V * (u_unit / INPUT_UNIT), R / (INPUT_UNIT * DIRECT_GAIN)
        scale = np.maximum(np.abs(V).max(1) / LARGEST_V, np.abs(R).max(1) / LARGEST_R).clip(min=1e-30)
        params, tensors = self.design.stored()
        tensors |= {
            "U": np.rint(U / u_unit).astype(np.int16),
            "b": np.rint(b * INPUT_UNIT / u_unit).astype(np.int64),
            "V": np.rint(V / scale[:, None]).astype(np.int8),
            "R": np.rint(R / scale[:, None]).astype(np.int16),
            "output_scale": scale.astype(np.float32),
            "output_bias": self._bias().cpu().numpy(),
            "u_unit": np.array([u_unit]),  # only to go on training
        }
        return Model("sweep", params, tensors)


def _bernoulli_nats(outputs: Tensor, images: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], images, reduction="none")


def _real_weights(model: Model, gain: np.ndarray, padded: int) -> dict[str, np.ndarray]:
    """The inverse of `export`."""
    tensors, u_unit = model.tensors, model.tensor("u_unit", np.float64, (1,), 1e-30, 1e30)[0]
    scale = tensors["output_scale"].astype(float)[:, None] * INPUT_UNIT / gain
    padding = (0, padded - len(tensors["b"]))
    return {
        "start_U": np.pad(tensors["U"] * u_unit, [(0, 0), padding]),
        "start_b": np.pad(tensors["b"] * u_unit / INPUT_UNIT, padding)[:, None],
        "start_V": np.pad((tensors["V"] * scale / u_unit).transpose(0, 2, 1), [(0, 0), (0, 0), padding]),
        "start_R": (tensors["R"] * scale * DIRECT_GAIN).transpose(0, 2, 1).copy(),
        "start_c": tensors["output_bias"],
    }
