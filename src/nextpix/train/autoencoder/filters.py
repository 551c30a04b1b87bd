"""The filter banks, trained for rate and distortion.

A bank is a cosine transform of each block, after layers that mix the two halves around each block's edge.
Whatever the weights, that can be inverted exactly, its filters are symmetric or antisymmetric in turn, and
a constant lands in the lowest band alone.

The bank of two bands is not trained. Very smooth fields need its vanishing moments to be exact.
"""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from nextpix.format.autoencoder.banks import mirrored
from nextpix.format.models.roles.autoencoder import WEIGHT_UNIT
from nextpix.train.autoencoder.sources import STEP, Scaled, crops
from nextpix.train.data import random_region
from nextpix.train.loop import Budget, optimise

_LAYERS = {4: 4, 8: 2}  # for each length of block
_PATCH = 64
_BATCH = 12
_PATCHES_A_SECOND = 100
_NOISE = 0.5  # the variance of quantisation, in squared steps

Filters = tuple[Tensor, Tensor]  # analysis and synthesis, each (bands, taps)


class Bank(nn.Module):
    def __init__(self, block: int) -> None:
        super().__init__()
        self.block, half = block, block // 2
        self.logarithms = nn.Parameter(torch.zeros(_LAYERS[block], 2, half, half, dtype=torch.float64))
        with torch.no_grad():
            self.logarithms[0, 1] = _lapped_rotation(half)

    def forward(self) -> Filters:
        half = self.block // 2
        eye = torch.eye(half).to(self.logarithms)
        varying = eye - 1 / half
        sums = varying @ self.logarithms[:, 0] @ varying
        mixers = torch.linalg.matrix_exp(torch.stack([sums, self.logarithms[:, 1]], 1))
        butterfly = torch.cat([torch.cat([eye, eye.flip(1)], 1), torch.cat([eye, -eye.flip(1)], 1)])
        analysis = synthesis = _cosines(self.block).to(eye)
        for pair in mixers:
            layer = butterfly.T @ torch.block_diag(*pair) @ butterfly / 2
            analysis, synthesis = (
                (nn.functional.pad(filters, (half, half)).unflatten(1, (-1, self.block)) @ matrix).flatten(1)
                for filters, matrix in ((analysis, layer), (synthesis, layer.inverse().T))
            )
        return _normalised(analysis, synthesis)


def _normalised(analysis: Tensor, synthesis: Tensor) -> Filters:
    """Each synthesis filter gets unit energy, so that one step suits all bands."""
    norms = synthesis.norm(dim=1, keepdim=True)
    return analysis * norms, synthesis / norms


def _wavelet() -> Filters:
    """The 10/18 wavelet: the maximally flat half-band filter of order 14, split into two nearly alike."""
    roots = np.sort_complex(np.roots([math.comb(6 + k, k) for k in range(6, -1, -1)]))
    lowpass = []
    for zeros, own in ((5, roots[2:4]), (9, roots[[0, 1, 4, 5]])):
        taps = np.array([math.comb(zeros, k) for k in range(zeros + 1)], float)
        for root in own:
            taps = np.convolve(taps, [-0.25, 0.5 - root, -0.25])
        lowpass.append(np.pad((taps / taps.sum()).real * math.sqrt(2), (18 - len(taps)) // 2))
    (short, long), signs = lowpass, (-1.0) ** np.arange(18)
    return _normalised(*torch.from_numpy(np.array([[short, long * signs], [long, short * signs]])))


def _cosines(length: int) -> Tensor:
    angles = torch.outer(torch.arange(length), torch.arange(length) + 0.5).double() * (math.pi / length)
    return nn.functional.normalize(angles.cos(), dim=1)


def _lapped_rotation(half: int) -> Tensor:
    """The logarithm of a first guess: a chain of rotations between neighbouring samples."""
    above = torch.diag(torch.full((half - 1,), 0.45), 1)
    return above.T - above + torch.diag(torch.arange(half) == half - 1) * 0.3


@functools.cache
def _reach(block: int, taps: int, length: int) -> Tensor:
    """(blocks, taps, samples): one where a block's tap meets a sample."""
    places = np.arange(0, length, block)[:, None] + np.arange(taps) - (taps - block) // 2
    return nn.functional.one_hot(torch.from_numpy(mirrored(places, length)[0]), length).float()


def _matrix(filters: Tensor, length: int) -> Tensor:
    """(latents band by band, samples). The transpose of the synthesis filters' one is their transform."""
    reach = _reach(*filters.shape, length).to(filters.device)
    return torch.einsum("kt,btn->kbn", filters.float(), reach).flatten(0, 1)


def _coded(patches: Tensor, first: Filters, later: Filters) -> tuple[Tensor, Tensor]:
    """Each patch's rate and its errors, as if each latent were a Gaussian as wide as its own magnitude."""
    analysis, synthesis = (_matrix(filters, patches.shape[-1]) for filters in first)
    latents, size = analysis @ patches @ analysis.T, patches.shape[-1] // len(first[0])
    low = latents[:, :size, :size]
    if size > 4:
        low_rate, low_errors = _coded(low, later, later)
    else:
        low_rate = (low.diff().square() / _NOISE + 1).log().sum((1, 2))
        low_errors = math.sqrt(_NOISE) * torch.randn_like(low)
    padding = (0, latents.shape[-1] - size) * 2
    high = latents - nn.functional.pad(low, padding)
    lost = _NOISE / (high.square() + _NOISE)  # the share of a latent that is given up
    errors = math.sqrt(_NOISE) * torch.randn_like(high) * (1 - lost) - high * lost
    errors = errors + nn.functional.pad(low_errors, padding)
    return low_rate - lost.log().sum((1, 2)), synthesis.T @ errors @ synthesis


def _patches(sources: list[Scaled], count: int, random: np.random.Generator) -> Tensor:
    patches = []
    for crop in itertools.islice(crops(sources, random, 16 * _PATCH**2, magnified_share=0), count):
        plane = crop[random.integers(len(crop))] if len(crop) != 3 else crop.sum(0) / math.sqrt(3)
        plane = np.pad(plane, [(0, max(_PATCH - n, 0)) for n in plane.shape], "symmetric")
        patch = plane[random_region(plane.shape, random, (_PATCH, _PATCH))]
        patches.append((patch - patch.mean()) / STEP)
    return torch.from_numpy(np.array(patches, np.float32))


def fit(sources: list[Scaled], budget: Budget) -> dict[str, np.ndarray]:
    count = max(round(_PATCHES_A_SECOND * min(budget.seconds, 100)), _BATCH)
    patches = _patches(sources, count, np.random.default_rng(budget.seed)).to(budget.device)
    banks = [Bank(block).to(budget.device) for block in _LAYERS]
    analysis, synthesis = (filters.to(budget.device) for filters in _wavelet())
    wavelet = analysis, synthesis

    def batch_loss(progress: float) -> Tensor:
        batch = patches[torch.randint(len(patches), (_BATCH,))]
        pairs = [_coded(batch, first, wavelet) for first in (wavelet, *(bank() for bank in banks))]
        costs = torch.stack([rate + errors.square().sum((1, 2)) / _NOISE for rate, errors in pairs])
        relative = costs / (costs.detach().amin(0) + _PATCH**2 / 8)
        # The encoder picks a bank for each chunk, so a bank learns most from the patches that it suits.
        return (relative * (0.05 + torch.softmax(-10 * relative.detach(), 0))).sum(0).mean()

    optimise([bank.logarithms for bank in banks], batch_loss, budget, 0.01)
    return _export(banks)


def _export(banks: list[Bank]) -> dict[str, np.ndarray]:
    pairs = [(torch.ones(1, 1), torch.ones(1, 1)), _wavelet(), *(bank() for bank in banks)]
    return {
        f"{name}{number}": np.rint(filters.numpy(force=True) * WEIGHT_UNIT).astype(np.int32)
        for number, pair in enumerate(pairs)
        for name, filters in zip(("analysis", "synthesis"), pair, strict=True)
    }
