"""Training a sweep model: its batches and early stopping."""

import copy
import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpix.errors import SettingsError
from nextpix.format import models
from nextpix.runtime.simd import LANES
from nextpix.train.loop import Budget, optimise
from nextpix.train.sweep import tiles
from nextpix.train.sweep.design import SweepDesign, choose_design, mean_image
from nextpix.train.sweep.network import SHIFTS, SweepNetwork
from nextpix.train.sweep.options import check_options, check_size, conflicts, shape_of

_BATCH = 128
_SAMPLE = 1 << 22  # pixels from which the mean image and the units are taken
_MOST_PIXELS_HELD = 1 << 27
_VALIDATION_SHARE, _MOST_VALIDATION = 0.06, 1536
_CHECKS = 20


def fit(
    arrays: list[np.ndarray],
    start: models.Model | None,
    budget: Budget,
    *,
    hidden: int | None = None,
    direct: int | None = None,
    order: str | None = None,
    components: int | None = None,
    tile: tuple[int, int] | None = None,
    decay: float = 1000,
    dropout: float = 0,
    shifted: float | None = None,
    rate: float | None = None,
    abs_error: float = 0,
) -> models.Model:
    """The options are described in docs/sweep.md."""
    shaping = {"hidden": hidden, "direct": direct, "order": order, "components": components, "tile": tile}
    check_options(**shaping, decay=decay, dropout=dropout, shifted=shifted, rate=rate, abs_error=abs_error)
    if start and (differences := conflicts(start, shaping)):
        raise SettingsError(f"{start} has another {' and '.join(differences)}; train from scratch instead")
    random = np.random.default_rng(budget.seed)
    ends, is_binary = tiles.value_range(arrays)
    if start:
        hidden, components, tile = (shape_of(start)[name] for name in ("hidden", "components", "tile"))
    if components is not None and is_binary != (components == 0):
        raise SettingsError("a Bernoulli model (0 components) is for data of two values, a mixture for more")
    tile = tile or tiles.natural_tile(arrays)

    stacks = functools.partial(tiles.sample, arrays, tile, ends[0] if is_binary else None, abs_error, random)
    if start:
        design = SweepDesign.of_model(start)
    else:
        pixels = math.prod(tile)
        steps = random.permutation(pixels) if order == "random" else np.arange(pixels)
        sample = np.concatenate(list(stacks(_SAMPLE)))
        reach = (48 if is_binary else 12) if direct is None else direct
        design = choose_design(
            sample, ends, 0 if is_binary else components or 4, min(reach, pixels - 1), steps
        )
    if hidden is None:
        hidden = min(max(sum(array.size for array in arrays) // len(design.order) // 4, 16), 200)
    check_size(design, hidden)
    images = np.concatenate([design.normalised(stack) for stack in stacks(_MOST_PIXELS_HELD)])
    images = images.reshape(-1, len(design.order))

    # Fields that are mostly their mean image drift with time, so the latest validate; shifts would ruin them.
    glimpse = images[:: -(-images.size // _SAMPLE)]
    are_fields = np.nanvar(glimpse - mean_image(glimpse)) < np.nanvar(glimpse) / 2
    if shifted is None:
        shifted = 0 if are_fields else 0.75
    split = len(images) - min(round(_VALIDATION_SHARE * len(images)), _MOST_VALIDATION)
    random.shuffle(images[:split] if are_fields else images)
    sample = images[: min(split, _SAMPLE // len(design.order)), design.order]
    network = SweepNetwork(design, hidden, sample, start).to(budget.device)
    training, validation = torch.from_numpy(images).to(budget.device).tensor_split([split])
    rate = rate or 0.003 * min(max(split / 500, 0.1), 1)  # a few images are overfitted between two checks
    _optimise(network, training, validation, budget, rate, decay, dropout, shifted)
    return network.export()


def shipped_start(arrays: list[np.ndarray], level: str, options: dict[str, Any]) -> str | None:
    """The shipped models know digits, so they suit only images of that size and range."""
    ends, is_binary = tiles.value_range(arrays)
    name = "sweep-mnist-binary" if is_binary else "sweep-mnist-grey"
    if not is_binary and not (ends[0] >= 0 and 128 <= ends[1] <= 255):
        return None
    return None if conflicts(models.shipped(name), {"tile": tiles.natural_tile(arrays)} | options) else name


def _optimise(
    network: SweepNetwork,
    training: Tensor,
    validation: Tensor,
    budget: Budget,
    rate: float,
    decay: float,
    dropout: float,
    shifted: float,
) -> None:
    """Leaves in `network` the weights that did best on the validation images."""
    places = torch.from_numpy(_shifted_places(network.design)).to(training.device)
    batch = min(_BATCH, -(-len(training) // LANES) * LANES)
    best_bits, best_weights, checks = math.inf, network.state_dict(), 0

    def batch_loss(progress: float) -> Tensor:
        if progress >= checks / _CHECKS:
            check()
        shifts = (torch.randint(1, len(SHIFTS), (batch,)) * (torch.rand(batch) < shifted)).to(training.device)
        chosen = training[torch.randint(len(training), (batch,))].gather(1, places[shifts])
        return network.bits(chosen.T.contiguous(), shifts, dropout).sum() / batch

    def check() -> None:
        nonlocal best_bits, best_weights, checks
        checks += 1
        bits = sum(_unshifted_bits(network, part[:, places[0]]) for part in validation.split(_BATCH))
        if bits <= best_bits:
            best_bits, best_weights = bits, copy.deepcopy(network.state_dict())

    undecayed = [network.b, network.shared_R, network.shift_b]
    groups = [
        {"params": [network.U], "lr": 5 * rate * network.u_size},
        {"params": [network.V, network.R, network.c]},
        {"params": undecayed, "lr": 2 * rate, "weight_decay": 0},
    ]
    # A prior counts for less as the data grows. Past the limit, one step would wipe out U.
    optimise(groups, batch_loss, budget, rate, min(decay / len(training), 0.1 / rate))
    check()
    network.load_state_dict(best_weights)


@torch.no_grad()
def _unshifted_bits(network: SweepNetwork, images: Tensor) -> float:
    if not len(images):
        return 0
    padded = torch.nn.functional.pad(images.T, (0, -len(images) % LANES), value=math.nan)
    return float(network.bits(padded, torch.zeros(padded.shape[1], dtype=torch.long)).sum())


def _shifted_places(design: SweepDesign) -> np.ndarray:
    """(shifts, pixels): where in a tile each step reads."""
    rows, columns = np.divmod(design.order.astype(np.int64), design.width)
    down, across = np.array(SHIFTS).T[:, :, None]
    return np.ravel_multi_index((rows + down, columns + across), (design.height, design.width), "clip")
