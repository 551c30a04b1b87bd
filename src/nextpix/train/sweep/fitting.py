"""Training a sweep model: its options, batches and early stopping."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextpix import models
from nextpix.errors import SettingsError
from nextpix.machine.simd import LANES
from nextpix.models.file import LARGEST_FILE
from nextpix.models.graphs.sweep import LARGEST_WINDOW, MOST_HIDDEN, MOST_PIXELS
from nextpix.models.roles.sweep import MOST_COMPONENTS
from nextpix.train.loop import Budget, optimise
from nextpix.train.sweep import tiles
from nextpix.train.sweep.layout import Layout, mean_image, plan
from nextpix.train.sweep.network import SHIFTS, SweepNetwork

_BATCH = 128
_SAMPLE = 1 << 22  # pixels from which the mean image and the units are taken
_MOST_PIXELS_HELD = 1 << 27
_VALIDATION_SHARE, _MOST_VALIDATION = 0.06, 1536
_CHECKS = 20


def shipped_start(arrays: list[np.ndarray], level: str, options: dict[str, Any]) -> str | None:
    """The shipped models know digits, so they suit only images of that size and range."""
    ends, is_binary = tiles.value_range(arrays)
    name = "sweep-mnist-binary" if is_binary else "sweep-mnist-grey"
    if not is_binary and not (ends[0] >= 0 and 128 <= ends[1] <= 255):
        return None
    try:
        wanted = {"tile": tiles.natural_tile(arrays)} | options
        return None if _conflicts(models.shipped(name), wanted) else name
    except models.file.ModelError:
        return None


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
    rate: float = 0.003,
    abs_error: float = 0,
) -> models.Model:
    """The options are described in docs/sweep.md."""
    shaping = {"hidden": hidden, "direct": direct, "order": order, "components": components, "tile": tile}
    _check_options(**shaping, decay=decay, dropout=dropout, shifted=shifted, rate=rate, abs_error=abs_error)
    if start and (conflicts := _conflicts(start, shaping)):
        raise SettingsError(f"{start} has another {' and '.join(conflicts)}; train from scratch instead")
    random = np.random.default_rng(budget.seed)
    ends, is_binary = tiles.value_range(arrays)
    if start:
        hidden, components, tile = (_shape_of(start)[name] for name in ("hidden", "components", "tile"))
    if components is not None and is_binary != (components == 0):
        raise SettingsError("a Bernoulli model (0 components) is for data of two values, a mixture for more")
    tile = tile or tiles.natural_tile(arrays)

    def stacks() -> Iterable[np.ndarray]:
        for stack in tiles.cut(arrays, tile):
            if is_binary:
                yield np.where(np.isnan(stack), np.nan, stack > ends[0])
            else:
                yield np.rint(stack / (2 * abs_error)) * 2 * abs_error if abs_error else stack

    total = sum(array.size for array in arrays)
    if start:
        layout = Layout.of_model(start)
    else:
        pixels = math.prod(tile)
        steps = random.permutation(pixels) if order == "random" else np.arange(pixels)
        sample = np.concatenate([_thinned(stack, _SAMPLE / total, random) for stack in stacks()])
        reach = (48 if is_binary else 12) if direct is None else direct
        layout = plan(sample, ends, 0 if is_binary else components or 4, min(reach, pixels - 1), steps)
    if hidden is None:
        hidden = min(max(total // len(layout.order) // 4, 16), 200)
    _check_size(layout, hidden)
    kept = (_thinned(stack, _MOST_PIXELS_HELD / total, random) for stack in stacks())
    images = np.concatenate([layout.normalised(stack) for stack in kept]).reshape(-1, len(layout.order))
    random.shuffle(images)

    sample = images[: max(_SAMPLE // len(layout.order), 1), layout.order]
    if shifted is None:  # shifts would ruin fields that are mostly their mean image
        shifted = 0.75 if np.nanvar(sample - mean_image(sample)) > np.nanvar(sample) / 2 else 0
    network = SweepNetwork(layout, hidden, sample, start).to(budget.device)
    _optimise(network, torch.from_numpy(images).to(budget.device), budget, rate, decay, dropout, shifted)
    return network.export()


def _optimise(
    network: SweepNetwork,
    images: Tensor,
    budget: Budget,
    rate: float,
    decay: float,
    dropout: float,
    shifted: float,
) -> None:
    """Leaves in `network` the weights that did best on a validation split."""
    split = min(round(_VALIDATION_SHARE * len(images)), _MOST_VALIDATION)
    validation, training = images[:split], images[split:]
    places = torch.from_numpy(_shifted_places(network.layout)).to(images.device)
    batch = min(_BATCH, -(-len(training) // LANES) * LANES)
    best_bits, best_weights, checks = math.inf, network.state_dict(), 0

    def batch_loss(progress: float) -> Tensor:
        if progress >= checks / _CHECKS:
            check()
        shifts = (torch.randint(1, len(SHIFTS), (batch,)) * (torch.rand(batch) < shifted)).to(images.device)
        chosen = training[torch.randint(len(training), (batch,))].gather(1, places[shifts])
        return network.bits(chosen.T.contiguous(), shifts, dropout).sum() / batch

    def check() -> None:
        nonlocal best_bits, best_weights, checks
        checks += 1
        bits = sum(_unshifted_bits(network, part[:, places[0]]) for part in validation.split(_BATCH))
        if bits <= best_bits:
            best_bits, best_weights = bits, copy.deepcopy(network.state_dict())

    undecayed = [network.b, network.c, network.shared_R, network.shift_b]
    groups = [
        {"params": [network.U], "lr": 5 * rate * network.u_size},
        {"params": [network.V, network.R]},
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


def _shifted_places(layout: Layout) -> np.ndarray:
    """(shifts, pixels): where in a tile each step reads."""
    rows, columns = np.divmod(layout.order.astype(np.int64), layout.width)
    down, across = np.array(SHIFTS).T[:, :, None]
    return np.ravel_multi_index((rows + down, columns + across), (layout.height, layout.width), "clip")


def _thinned(stack: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    return stack if share >= 1 else stack[random.permutation(len(stack))[: math.ceil(share * len(stack))]]


def _shape_of(model: models.Model) -> dict[str, Any]:
    order, last = model.tensors["order"], model.tensors["neighbours"][-1]
    return {
        "tile": (model.params["height"], model.params["width"]),
        "hidden": len(model.tensors["b"]) if model.tensors["V"].any() else 0,
        "direct": int((last < len(order) - 1).sum()),
        "order": "raster" if np.array_equal(order, np.arange(len(order))) else "random",
        "components": model.params["components"],
    }


def _conflicts(model: models.Model, options: dict[str, Any]) -> list[str]:
    own = _shape_of(model)
    return [name for name in own if options.get(name) not in (None, own[name])]


def _check_options(order: Any, tile: Any, **numbers: Any) -> None:
    if order not in (None, "raster", "random"):
        raise SettingsError(f"order must be 'raster' or 'random', not {order!r}")
    if tile is not None and not (
        isinstance(tile, tuple)
        and len(tile) == 2
        and all(isinstance(side, int) and side > 0 for side in tile)
        and math.prod(tile) <= MOST_PIXELS
    ):
        raise SettingsError(f"tile must be (height, width), of at most {MOST_PIXELS} pixels, not {tile!r}")
    whole = {"hidden": MOST_HIDDEN, "direct": LARGEST_WINDOW - 24, "components": MOST_COMPONENTS}
    real = {"decay": 1e9, "dropout": 0.9, "shifted": 1, "rate": 1, "abs_error": 1e300}
    for name, value in numbers.items():
        kinds, highest = ((int,), whole[name]) if name in whole else ((int, float), real[name])
        lowest = 1e-6 if name == "rate" else 0
        if value is not None and not (isinstance(value, kinds) and lowest <= value <= highest):
            raise SettingsError(f"{name} must be a number from {lowest} to {highest:g}, not {value!r}")


def _check_size(layout: Layout, hidden: int) -> None:
    (pixels, window), outputs = layout.neighbours.shape, 3 * layout.components or 1
    if pixels * (hidden * (2 + outputs) + (window + 8) * (2 + 2 * outputs)) > 0.95 * LARGEST_FILE:
        raise SettingsError(
            f"the model would pass {LARGEST_FILE >> 20} MiB; use a smaller tile or fewer units"
        )
