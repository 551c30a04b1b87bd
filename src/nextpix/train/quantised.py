"""A stack of layers that trains with its integer rounding in the loop."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.models import Model
from nextpix.format.models.graphs.stack import LARGEST_WEIGHT

INPUT_UNIT = 64  # an input byte b stands for (b - 128) / 64
HIDDEN_UNIT = 32  # a hidden byte b stands for b / 32


def rounded(x: Tensor) -> Tensor:
    """Rounds half to even, and passes gradients through unchanged."""
    return x + (x.round() - x).detach()


def float_bits_log2(x: Tensor) -> Tensor:
    """The logarithm that kernels read off a float32's bits. It has no gradient."""
    return (x.detach().view(torch.int32) - (127 << 23)) * 2.0**-23


def centred(inputs: Tensor) -> Tensor:
    """Bytes less 128, in the type that layers now multiply in. It holds them exactly."""
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return inputs.to(dtype) - 128


class QuantisedStack(nn.Module):
    """Maps bytes (rows, widths[0]) to real outputs (rows, widths[-1]).

    It is an ordinary float network until `quantise` fixes each layer's step. The exported graph ends in
    int32 sums: outputs = sums * output_scale + output_bias.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        self.layers = nn.ModuleList(layers)
        self._layers = layers  # typed, which ModuleList is not
        self.weight_units: list[Tensor] = []  # integer weight = real weight * unit; empty while float
        with torch.no_grad():
            layers[-1].weight.mul_(0.1)
            layers[-1].bias.zero_()

    def quantise(self) -> None:
        """From now on, compute exactly what the exported graph will. Later calls change nothing."""
        if self.weight_units:
            return
        with torch.no_grad():
            # Hidden layers need a power of two. Clipping a few outliers costs less than a coarser step.
            peaks = [float(layer.weight.abs().quantile(0.998)) for layer in self._layers[:-1]]
            exponents = [min(max(math.floor(math.log2(1.2 * LARGEST_WEIGHT / p)), 1), 12) for p in peaks]
            last = LARGEST_WEIGHT / self._layers[-1].weight.abs().amax(1, keepdim=True).clamp(min=1e-3)
        self.weight_units = [*(last.new_tensor(2.0**exponent) for exponent in exponents), last]
        self.clip_weights()

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self._layers[:-1]]

    def clip_weights(self) -> None:
        """Call after each optimiser step."""
        with torch.no_grad():
            for layer, unit in zip(self._layers, self.weight_units, strict=False):
                layer.weight.clamp_(-LARGEST_WEIGHT / unit, LARGEST_WEIGHT / unit)

    def hidden(self, inputs: Tensor) -> Tensor:
        x = centred(inputs)
        for k, layer in enumerate(self._layers[:-1]):
            weight: Tensor = layer.weight
            bias: Tensor = layer.bias
            if self.weight_units:
                unit, sum_unit = self.weight_units[k], self.weight_units[k] * _input_unit(k)
                weight, bias = rounded(weight * unit) / unit, rounded(bias * sum_unit) / sum_unit
            x = nn.functional.linear(x, weight if k else weight / INPUT_UNIT, bias)
            if self.weight_units:  # in place, so the gradient passes through
                x.detach().mul_(HIDDEN_UNIT).round_().div_(HIDDEN_UNIT)
            x = nn.functional.hardtanh(x, 0, 255 / HIDDEN_UNIT)
        return x

    def forward(self, inputs: Tensor) -> Tensor:
        return self.outputs(self.hidden(inputs))

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """Its weights and its bias."""
        last, units = self._layers[-1], self.weight_units
        return rounded(last.weight * units[-1]) / units[-1] if units else last.weight, last.bias

    def outputs(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):  # bfloat16 is too coarse for a logit
            return nn.functional.linear(hidden.float(), *self.output_layer())

    def export(self, shows_hidden: bool = False) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        """The parameters and tensors of `graphs.stack`, with `output_scale` and `output_bias`."""
        if not self.weight_units:  # training goes on in floats
            quantised = copy.deepcopy(self)
            quantised.quantise()
            return quantised.export(shows_hidden)
        params = {"layers": len(self._layers) - 1, "shows_hidden": int(shows_hidden)}
        tensors = {}
        for k, layer in enumerate(self._layers[:-1]):
            unit = float(self.weight_units[k])
            weights = np.rint(layer.weight.numpy(force=True) * unit)
            bias = np.rint(layer.bias.numpy(force=True) * unit * _input_unit(k))
            bias -= 128 * weights.sum(1) if k == 0 else 0
            params[f"shift{k}"] = round(math.log2(unit * _input_unit(k) / HIDDEN_UNIT))
            tensors[f"weights{k}"] = weights.astype(np.int8)[:, :, None, None]
            tensors[f"bias{k}"] = bias.astype(np.int32)
        last, units = self._layers[-1], self.weight_units[-1].numpy(force=True)
        tensors["output_weights"] = np.rint(last.weight.numpy(force=True) * units).astype(np.int8).T
        tensors["output_scale"] = (1 / (units[:, 0] * HIDDEN_UNIT)).astype(np.float32)
        tensors["output_bias"] = last.bias.numpy(force=True)
        return params, tensors

    @classmethod
    def from_model(cls, model: Model) -> "QuantisedStack":
        """The inverse of `export`, as a float network to go on training."""
        tensors, weights, biases = model.tensors, [], []
        for k in range(model.params["layers"]):
            sum_unit = 2 ** model.params[f"shift{k}"] * HIDDEN_UNIT
            integers = tensors[f"weights{k}"][:, :, 0, 0].astype(np.float64)
            weights.append(integers * _input_unit(k) / sum_unit)
            biases.append((tensors[f"bias{k}"] + (128 * integers.sum(1) if k == 0 else 0)) / sum_unit)
        weights.append((tensors["output_weights"] * tensors["output_scale"] * HIDDEN_UNIT).T)
        biases.append(tensors["output_bias"])
        stack = cls([weights[0].shape[1], *(len(weight) for weight in weights)])
        with torch.no_grad():
            for layer, weight, bias in zip(stack._layers, weights, biases, strict=True):
                layer.weight.copy_(torch.tensor(weight))
                layer.bias.copy_(torch.tensor(bias))
        return stack


def _input_unit(layer: int) -> int:
    return HIDDEN_UNIT if layer else INPUT_UNIT
