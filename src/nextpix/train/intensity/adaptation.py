"""A stand-in, during training, for the output layer's learning while it codes."""

import torch
from torch import Tensor, nn

from nextpix.format.models import Model
from nextpix.format.models.roles.intensity import OUTPUTS
from nextpix.format.predictors.intensity.last_layer import LEARNING_OUTPUTS
from nextpix.train.quantised import INPUT_UNIT

_UNADAPTED = 4  # one row in so many goes without, as at the start of a chunk
_PACE = 0.25  # of the other weights' steps; each array has only a few rows in a batch


class Adaptation(nn.Module):
    """Each array has its own change to the output layer.

    The hidden units then learn features whose meaning differs between arrays, which the codec can exploit.
    """

    def __init__(self, arrays: int, model: Model) -> None:
        super().__init__()
        units = len(model.tensors["learning_priors"])
        self.inputs = units - len(model.tensors["output_weights"])
        self.changes = nn.Parameter(torch.zeros(arrays, LEARNING_OUTPUTS * units))

    def forget(self) -> None:
        with torch.no_grad():
            self.changes.zero_()

    def forward(self, hidden: Tensor, inputs: Tensor, arrays: Tensor) -> Tensor:
        """What to add to the outputs of rows from these arrays."""
        skipped = len(hidden) // _UNADAPTED
        seen = (inputs[skipped:, : self.inputs].float() - 128) / INPUT_UNIT
        units = torch.cat([hidden[skipped:], seen], 1)
        changes = self.changes.index_select(0, arrays[skipped:]).view(-1, LEARNING_OUTPUTS, units.shape[1])
        added = (changes * units[:, None]).sum(2) * _PACE
        return nn.functional.pad(added, (0, OUTPUTS - LEARNING_OUTPUTS, skipped, 0))
