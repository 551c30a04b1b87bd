"""The textbook's network: two linear layers, trained to reproduce blocks with the least squared error."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from nextpix.encoder.autoencoder.samples import fitted, to_samples
from nextpix.errors import SettingsError
from nextpix.format.models import Model
from nextpix.format.models.roles.autoencoder import LARGEST_BLOCK, LAYER_UNIT
from nextpix.train.autoencoder.sources import Scaled
from nextpix.train.loop import Budget

_MOST_VALUES = 1 << 24  # in all the blocks that are drawn


def fit(sources: list[Scaled], budget: Budget, block: int, bottleneck: int) -> Model:
    if type(block) is not int or not 2 <= block <= LARGEST_BLOCK:
        raise SettingsError(f"block must be a whole number from 2 to {LARGEST_BLOCK}, not {block!r}")
    if type(bottleneck) is not int or not 1 <= bottleneck <= block**2:
        raise SettingsError(f"bottleneck must be a whole number from 1 to {block**2}, not {bottleneck!r}")
    moments = torch.from_numpy(_second_moments(sources, block, np.random.default_rng(budget.seed)))
    decoder = _descend(moments / moments.trace(), bottleneck, budget)
    # Any basis of the hidden layer's span reproduces alike. This one is orthonormal, with the strongest
    # component first, so that a narrower bottleneck can use the same model.
    span = torch.linalg.qr(decoder).Q
    basis = span @ torch.linalg.eigh(span.T @ moments @ span).eigenvectors.flip(1)
    weights = np.rint(basis.numpy() * LAYER_UNIT).astype(np.int32)
    return Model("autoencoder", {"block": block}, {"encoder": weights.T, "decoder": weights})


def _second_moments(sources: list[Scaled], block: int, random: np.random.Generator) -> np.ndarray:
    """All that the squared error of a linear network depends on, so each step sees every block."""
    moments, count = np.zeros((block**2, block**2)), max(_MOST_VALUES // (len(sources) * block**2), 1)
    for values, gaps, scaling in sources:
        samples = to_samples(fitted(scaling, 0), values, gaps)
        padded = np.pad(samples, [(0, 0), *((0, max(block - n, 0)) for n in samples.shape[1:])], "edge")
        windows = sliding_window_view(padded, (block, block), (1, 2))
        picks = tuple(random.integers(n, size=min(count, samples.size)) for n in windows.shape[:3])
        blocks = windows[picks].reshape(-1, block**2).astype(np.float64)
        moments += blocks.T @ blocks / len(blocks)
    return moments


def _descend(moments: Tensor, bottleneck: int, budget: Budget) -> Tensor:
    """The second layer's weights. L-BFGS copes with components whose strengths differ a thousandfold."""
    decoder = torch.linalg.qr(torch.randn(len(moments), bottleneck, dtype=moments.dtype)).Q.contiguous()
    encoder = decoder.T.contiguous().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [encoder, decoder.requires_grad_()],
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def error() -> Tensor:
        optimiser.zero_grad()
        lost = torch.eye(len(moments), dtype=moments.dtype) - decoder @ encoder
        loss = ((lost @ moments) * lost).sum()
        loss.backward()
        return loss.detach()

    before = torch.inf
    while True:
        loss = float(optimiser.step(error))
        budget.report(min(budget.spent(), 1), loss)
        if not 1e-15 < loss < before * (1 - 1e-9) or budget.spent() >= 1:
            return decoder.detach()
        before = loss
