"""What the walk is handed: a model's tables, and the buffers of one call."""

import functools
from typing import NamedTuple

import numpy as np

from nextpix.format.models import Model
from nextpix.format.models.roles.category import COLOURS, FAMILIES
from nextpix.runtime.buffers import aligned_copy
from nextpix.runtime.simd import LANES

STRIP = 2048  # columns that the network sees in one call; part of the format, since runs end there
REACH = 48  # columns that one anchor hands its match to

# Places in `Memory.notes`.
NOTES = 6
LAST_BREAK, USUAL_GAP, BREAKS, BREAKS_ABOVE, LARGEST, EARLIER = 0, 1, 2, 3, 4, 5


class Neighbourhood(NamedTuple):
    """Where to look. `places` holds the watched places, then the windows, the rivals and the neighbours."""

    places: np.ndarray
    first_window: int
    first_rival: int
    first_neighbour: int
    tries: int
    window_widths: np.ndarray
    window_bits: np.ndarray
    window_factors: np.ndarray
    neighbour_factors: np.ndarray
    match_windows: np.ndarray


class Weights(NamedTuple):
    """The mixer's fixed part."""

    certain: int
    term_factors: np.ndarray
    count_limits: np.ndarray
    cues: np.ndarray
    outputs: np.ndarray  # (2, units): the scale and the bias of the network's sums
    count_weights: np.ndarray
    learning_rates: np.ndarray
    chances: np.ndarray


class Mixer(NamedTuple):
    """Its fixed part, what it learns, and its scratch space."""

    weights: Weights
    slots: np.ndarray  # int32: chance of one - 1/2 (16 bits), count (8), check (8)
    final_weights: np.ndarray
    foregone: np.ndarray  # (FAMILIES, 2): foregone decisions, and the surprises among them
    addresses: np.ndarray  # of the slots in use, then their new contents
    activations: np.ndarray  # the counts' stretches and confidences, then the hidden units
    inputs: np.ndarray  # the session's buffers
    sums: np.ndarray


class Memory(NamedTuple):
    """What the walk remembers, beside the pixels."""

    notes: np.ndarray
    starts: np.ndarray  # of the places, in this row
    busy: np.ndarray  # (STRIP + 1, 2): the column and the rival of each busy pixel of the strip
    shapes: np.ndarray  # (STRIP, LANES): hashes of the windows of each busy pixel
    guesses: np.ndarray  # int32: value (24 bits), hits (2), check (6)
    guess_keys: np.ndarray
    sightings: np.ndarray  # by key, where an anchor was last seen
    anchors: np.ndarray  # (anchors in a row, 5): column, two keys, distance, mismatches
    matches: np.ndarray  # (2, stride) by padded column: the distance back to the match, and its mismatches


class Scene(NamedTuple):
    volume: np.ndarray  # see `volume`
    near: Neighbourhood
    memory: Memory
    top: int


class Line(NamedTuple):
    """The row of pixels in hand."""

    here: int  # the index of its first pixel in the volume
    above: int  # and of that pixel's north
    z: int
    y: int


@functools.lru_cache(maxsize=16)
def tables_of(model: Model) -> tuple[Neighbourhood, Weights]:
    tensors = dict(model.tensors)
    groups = [tensors[name][:, :3] for name in ("watched", "windows", "rivals", "neighbours")]
    tensors["window_widths"] = tensors["windows"][:, 3]
    tensors["outputs"] = np.stack([tensors["output_scale"], tensors["output_bias"]])
    first_window, first_rival, first_neighbour = np.cumsum([len(group) for group in groups[:3]]).tolist()
    near = Neighbourhood(
        np.concatenate(groups),
        first_window,
        first_rival,
        first_neighbour,
        model.params["tries"],
        *(aligned_copy(tensors[name]) for name in Neighbourhood._fields[5:]),
    )
    return near, Weights(
        model.params["certain"], *(aligned_copy(tensors[name]) for name in Weights._fields[1:])
    )


def table_bits(model: Model, samples: int, top: int) -> int:
    """Tables grow with the chunk, so that a small one has little to clear."""
    kind = 0 if top == 1 else 2 if top == COLOURS else 1
    return min(max(samples.bit_length() + 2 * kind - 2, 14), int(model.tensors["table_bits"][kind]))


def new_mixer(model: Model, bits: int, inputs: np.ndarray, sums: np.ndarray) -> Mixer:
    return Mixer(
        weights=tables_of(model)[1],
        slots=np.zeros(1 << bits, np.int32),
        final_weights=model.tensors["final_weights"].copy(),
        foregone=np.zeros((FAMILIES, 2), np.int64),
        addresses=np.zeros(2 * LANES, np.int32),
        activations=np.zeros(2 * LANES + sums.shape[1], np.float32),
        inputs=inputs,
        sums=sums,
    )


def new_memory(near: Neighbourhood, bits: int, stride: int, top: int) -> Memory:
    columns = min(stride, STRIP)
    return Memory(
        notes=np.zeros(NOTES, np.int64),
        starts=np.zeros(len(near.places), np.int64),
        busy=np.empty((columns + 1, 2), np.int32),
        shapes=np.empty((columns, LANES), np.int32),
        guesses=np.zeros(1 << (bits - 2) if top > 1 else 1, np.int32),
        guess_keys=np.empty(LANES, np.int32),
        sightings=np.zeros(1 << (bits - 2), np.int32),
        anchors=np.empty((stride // 4, 5), np.int32),
        matches=np.zeros((2, stride + REACH), np.int32),
    )
