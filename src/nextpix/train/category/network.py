"""The stack and the mixer as one torch module."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.models import Model
from nextpix.format.models.roles import category as role
from nextpix.train.category.design import CategoryDesign, fixed_part
from nextpix.train.quantised import QuantisedStack

_LARGEST_CUE = 127 / role.CUE_UNIT


class Decisions(NamedTuple):
    """Decisions by family: first those that the network saw, then those that it did not."""

    sizes: list[int]  # of those groups
    cues: Tensor
    counts: Tensor  # (decisions, contexts, 2)
    answers: Tensor
    weights: Tensor
    inputs: Tensor  # only for the decisions that the network saw


class CategoryNetwork(nn.Module):
    def __init__(
        self, params: dict[str, int], tensors: dict[str, np.ndarray], stack: QuantisedStack, units: int
    ) -> None:
        super().__init__()
        self.params, self.tensors, self.stack = params, tensors, stack
        contexts = params["contexts"]
        self.cues = nn.Parameter(0.05 * torch.randn(1, units).repeat(role.CUE_ROWS, 1) + 0.05)
        self.count_weights = nn.Parameter(0.15 * torch.randn(role.FAMILIES, contexts, 2, units))
        signs = 0.3 * (-1.0) ** torch.arange(units)
        final = torch.cat([signs, (torch.arange(role.LANES) < contexts) / contexts])
        self.final_weights = nn.Parameter(final.repeat(role.FAMILIES, 1))

    @classmethod
    def from_design(cls, design: CategoryDesign) -> "CategoryNetwork":
        params, tensors = fixed_part(design)
        inputs = int(tensors["windows"][:, 3].sum()) + role.EXTRA_INPUTS
        return cls(params, tensors, QuantisedStack([inputs, *design.hidden, design.units]), design.units)

    @classmethod
    def from_model(cls, model: Model) -> "CategoryNetwork":
        tensors = model.tensors
        network = cls(model.params, tensors, QuantisedStack.from_model(model), tensors["cues"].shape[1])
        with torch.no_grad():
            network.cues.copy_(torch.tensor(tensors["cues"] / role.CUE_UNIT))
            network.count_weights.copy_(torch.tensor(tensors["count_weights"]))
            network.final_weights.copy_(torch.tensor(tensors["final_weights"]))
        return network

    def forward(self, batch: Decisions) -> Tensor:
        """The mean cost of the batch's decisions, in bits."""
        cues, counts, answers, weights, inputs = (column.to(self.cues.device) for column in batch[1:])
        cued = self.cues.index_select(0, cues.T.flatten().long()).view(role.CUES, len(cues), -1).sum(0)
        sums = cued + nn.functional.pad(self.stack(inputs), (0, 0, 0, len(cues) - len(inputs)))
        families = 2 * list(zip(self.count_weights.flatten(1, 2), self.final_weights, strict=True))
        groups = zip(sums.split(batch.sizes), counts.split(batch.sizes), families, strict=True)
        with torch.autocast(sums.device.type, enabled=False):
            logits = torch.cat([_mix(part, seen, *family) for part, seen, family in groups if len(part)])
        return nn.functional.binary_cross_entropy_with_logits(logits, answers.float(), weights) / math.log(2)

    def clip_weights(self) -> None:
        self.stack.clip_weights()
        with torch.no_grad():
            self.cues.clamp_(-_LARGEST_CUE, _LARGEST_CUE)

    def export(self) -> Model:
        params, tensors = self.stack.export()
        tensors |= {name: tensor.numpy(force=True) for name, tensor in self.named_parameters(recurse=False)}
        tensors["cues"] = np.rint(tensors["cues"] * role.CUE_UNIT).astype(np.int8)
        return Model("category", self.params | params, self.tensors | tensors)


def _mix(sums: Tensor, counts: Tensor, count_weights: Tensor, final_weights: Tensor) -> Tensor:
    hidden = torch.addmm(sums, counts.flatten(1), count_weights).relu()
    both = torch.cat([hidden, counts[:, :, 0]], 1)
    return both @ final_weights[: both.shape[1]]
