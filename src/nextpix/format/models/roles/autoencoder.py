"""An autoencoder: the textbook's, which has the parameter `block`, or one of overlapping blocks.

docs/format/autoencoder.md says what each tensor means. The file's graph holds all of a model's networks
side by side. A session runs one of them, which `part` picks.
"""

import functools
from typing import Any

import numpy as np

from nextpix.format.models.graphs import stack
from nextpix.format.models.graphs.transform import LARGEST_ROW_SUM, Transform
from nextpix.format.models.model import Model
from nextpix.runtime.network import Network, Port

WEIGHT_UNIT = 1 << 20  # a transform's weight of one
LARGEST_BLOCK = 32  # of the textbook's network
LAYER_UNIT = 1 << 17  # its weight of one, smaller since its rows are longer
TILE = 16  # outputs in one vector of a filter bank; every block's length divides it

PASSES = ((0, 0), (1, 1), (0, 1), (1, 0))  # the parities of the rows and columns that each one codes
OWN, PLANE_BEFORE, BAND_BEFORE, GUIDE_Y, GUIDE_X = 0, 1, 2, 3, 4  # where a tap reads
REACH = 2
AXES = 4  # channels, planes, rows, columns
BAND_CODES = 3  # inputs that tell the network which band it is in
OUTPUTS = 3  # level, shape, and the gain of the mean
SCALE_LEVELS = 28
LEVELS_PER_OCTAVE = 4
SYMBOLS = 64
POINTS = 4


def is_textbook(model: Model) -> bool:
    return "block" in model.params


def blocks(model: Model) -> list[int]:
    """The length of a block in each filter bank, which is also its number of bands."""
    return [len(model.tensors[f"synthesis{bank}"]) for bank in range(model.params["banks"])]


def check(model: Model) -> None:
    if is_textbook(model):
        _check_textbook(model)
    else:
        _check_banks(model)
        _check_taps(model)
        _check_tables(model)
    for transform in _transforms(model):
        transform.check(model)


def _weights(model: Model, name: str, shape: tuple[int | range, ...]) -> np.ndarray:
    return model.tensor(name, np.int32, shape, -LARGEST_ROW_SUM, LARGEST_ROW_SUM)


def _check_textbook(model: Model) -> None:
    pixels = model.param("block", 2, LARGEST_BLOCK) ** 2
    components = len(_weights(model, "encoder", (range(1, pixels + 1), pixels)))
    _weights(model, "decoder", (pixels, components))


def _check_banks(model: Model) -> None:
    for bank in range(model.param("banks", 2, 8)):
        block, length = _weights(model, f"synthesis{bank}", (range(1, TILE + 1), range(1, 81))).shape
        _weights(model, f"analysis{bank}", (block, length))
        if TILE % block or length % (2 * block) != block:
            raise model.malformed(f"bank {bank} needs blocks that divide {TILE}, and an odd count of them")
    if blocks(model)[:2] != [1, 2]:
        raise model.malformed("its first two banks must have blocks of one and two")


def _check_taps(model: Model) -> None:
    taps = model.tensor("taps", np.int8, (len(PASSES), range(1, 129), 5), -TILE, TILE)
    for number, (row_parity, column_parity) in enumerate(PASSES):
        for source, dv, du, dy, dx in taps[number].tolist():
            earlier_pass = PASSES.index(((row_parity + dy) % 2, (column_parity + dx) % 2)) < number
            known = (dv, du) < (0, 0) or ((dv, du) == (0, 0) and (source != OWN or earlier_pass))
            itself = not any((source, dv, du, dy, dx))  # an unused tap
            if not OWN <= source <= GUIDE_X or max(abs(dy), abs(dx)) > REACH or not (known or itself):
                raise model.malformed("one of its taps reads a latent that is not known yet")
    groups = model.tensor("groups", np.uint8, (taps.shape[1],), 0, 123)
    inputs = int(groups[-1]) + 2 + BAND_CODES
    if (groups[1:] < groups[:-1]).any() or inputs % 4:
        raise model.malformed("its groups of taps must be in order, and a multiple of four")
    stack.check(model, inputs, OUTPUTS)
    model.param("shows_hidden", 0, 0)
    rows = (AXES, sum(blocks(model)), len(PASSES))
    model.tensor("tap_scales", np.float32, (*rows, taps.shape[1]), 0, 256)
    model.tensor("tap_means", np.float32, (*rows, taps.shape[1]), -16, 16)
    model.tensor("band_codes", np.uint8, (*rows, BAND_CODES), 0, 255 // AXES)
    model.tensor("guide", np.float32, (2 * REACH + 1,), -16, 16)
    model.tensor("quiet", np.float32, (1,), 0, 16)
    for name in ("output_scale", "output_bias"):
        model.tensor(name, np.float32, (OUTPUTS,), -1024, 1024)


def _check_tables(model: Model) -> None:
    tables = SCALE_LEVELS * model.param("shapes", 1, 16) + 1
    starts = model.tensor("starts", np.uint16, (tables, 2, SYMBOLS), 0, 0xFFFF)
    if starts[..., 0].any() or (starts[..., 1:] <= starts[..., :-1]).any():
        raise model.malformed("each table of starts must rise from zero")
    model.tensor("points", np.float32, (tables, 2, POINTS), -1, 1)
    transitions = model.tensor("transitions", np.uint8, (range(2, 65), 2), 0, 63)
    if np.bincount(transitions.ravel()).tolist() != [2] * len(transitions):
        raise model.malformed("two transitions must lead to each state of its trellis")


def _transforms(model: Model) -> list[Transform]:
    if is_textbook(model):
        return [Transform(name, model.tensors[name]) for name in ("encoder", "decoder")]
    return [
        Transform(f"{name}{bank}", tile(model.tensors[f"{name}{bank}"]))
        for bank in range(model.params["banks"])
        for name, tile in (("analysis", _analysis_tile), ("synthesis", _synthesis_tile))
    ]


def _analysis_tile(filters: np.ndarray) -> np.ndarray:
    """The matrix from the samples around a tile to its latents, block by block."""
    block = len(filters)
    return np.vstack([np.pad(filters, [(0, 0), (at, TILE - block - at)]) for at in range(0, TILE, block)])


def _synthesis_tile(filters: np.ndarray) -> np.ndarray:
    """The matrix from the latents around a tile to its samples."""
    block = len(filters)
    # (band, block, sample) to (sample, block, band). A sample sees the blocks in the opposite order.
    return _analysis_tile(filters.reshape(block, -1, block)[:, ::-1].T.reshape(block, -1))


class _SideBySide:
    """The graph of the file."""

    def _graphs(self, model: Model) -> list[Any]:
        return [*_transforms(model), *([] if is_textbook(model) else [stack])]

    def ports(self, model: Model) -> tuple[list[Port], list[Port]]:
        pairs = [graph.ports(model) for graph in self._graphs(model)]
        return [inputs[0] for inputs, _ in pairs], [outputs[0] for _, outputs in pairs]

    def nodes(self, model: Model) -> tuple[list[Any], dict[str, np.ndarray]]:
        pairs = [graph.nodes(model) for graph in self._graphs(model)]
        constants = {name: tensor for _, own in pairs for name, tensor in own.items()}
        return [node for nodes, _ in pairs for node in nodes], constants

    def evaluate(self, model: Model, *inputs: np.ndarray) -> list[np.ndarray]:
        return [graph.evaluate(model, own)[0] for graph, own in zip(self._graphs(model), inputs, strict=True)]


GRAPH = _SideBySide()


@functools.lru_cache(maxsize=64)
def part(model: Model, name: str) -> Network:
    """For a session: the "predictor", or the transform whose tensor has this name."""
    graphs = {transform.name: transform for transform in _transforms(model)} | {"predictor": stack}
    return Network(model, graphs[name])
