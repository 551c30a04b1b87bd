"""A stand-in, during training, for the output layer's learning while it codes."""

import torch
from torch import Tensor, nn

from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import OUTPUTS
from nextpix.format.predictors.intensity.last_layer import LEARNING_OUTPUTS
from nextpix.train.quantised import INPUT_UNIT, QuantisedStack, centred

_UNADAPTED = 4  # one bundle in so many goes without, as at the start of a chunk
_PACE = 0.25  # of the other weights' steps; each array has only a few rows in a batch


class Adaptation(nn.Module):
    """Each array has its own change to the output layer.

    The hidden units then learn features whose meaning differs between arrays, which the codec can exploit.
    """

    def __init__(self, arrays: int, model: Model) -> None:
        super().__init__()
        units = len(model.tensors["learning_priors"])
        self.hidden = len(model.tensors["output_weights"])
        self.changes = nn.Parameter(torch.zeros(arrays, units, LEARNING_OUTPUTS))

    def forget(self) -> None:
        with torch.no_grad():
            self.changes.zero_()

    def forward(self, stack: QuantisedStack, inputs: Tensor, arrays: Tensor) -> Tensor:
        """The outputs (4, rows) for `inputs` (bundles, rows of each, inputs) from these arrays."""
        paces = _PACE * (torch.arange(len(arrays), device=arrays.device) % _UNADAPTED > 0)
        changes = self.changes.index_select(0, arrays) * paces[:, None, None]
        changes = nn.functional.pad(changes, (0, OUTPUTS - LEARNING_OUTPUTS))
        weight, bias = stack.output_layer()
        outputs = stack.hidden(inputs) @ (weight.T + changes[:, : self.hidden])
        if seen := changes.shape[1] - self.hidden:
            outputs = outputs + centred(inputs[..., :seen]) @ (changes[:, self.hidden :] / INPUT_UNIT)
        return outputs.flatten(0, 1).T.contiguous() + bias[:, None]
