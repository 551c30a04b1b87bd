"""A segment on its way to bytes: the choices are made, and then the predictors run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nextpix.encoder import categories, intensity, rows
from nextpix.encoder.levels import format_for, model_for
from nextpix.format.codes import METHOD_CODES
from nextpix.format.fields import varint
from nextpix.format.models import Model
from nextpix.format.predictors import category, edges, sweep
from nextpix.settings import Settings


class Pending(NamedTuple):
    """Planes of 0..`top` that wait for a predictor. Samples under `gaps` need not be coded."""

    role: str
    planes: np.ndarray  # (Z, H, W)
    top: int
    gaps: np.ndarray | None = None
    hints: tuple[float, ...] = ()  # for a sweep model: the values that the planes stand for
    base: int = 0  # what `planes` hold for 0, which spares a copy
    is_map: bool = False  # of exceptions, which is too small a part of a segment to be worth much time


@dataclass
class Judge:
    """Takes the encoder's choices and notes how close they were, so that a caller can try the other way."""

    hurried: bool = False  # speed counts for more than size
    packs_lists: bool = False  # which needs format 2, and so a payload
    is_photograph: bool = False  # before it was rounded, which makes smooth colours look drawn
    finds_structure: bool = False  # such as events or a mosaic, which needs format 2
    for_sweep: bool = False  # that predictor needs planes that are linear in the user's values
    reversed_choice: str | None = None
    scores: dict[str, float] = field(default_factory=dict)

    def decide(self, choice: str, score: float) -> bool:
        """Yes if `score` is positive. Between -1 and 1 it is a close call."""
        self.scores[choice] = score
        return (score > 0) != (choice == self.reversed_choice)

    @property
    def closest_call(self) -> str | None:
        closest = min(self.scores, key=lambda choice: abs(self.scores[choice]), default=None)
        return closest if closest and abs(self.scores[closest]) < 1 else None


class Coded(NamedTuple):
    """Bytes, in pieces so that they are copied only once, and what is needed to read them."""

    pieces: list[bytes | memoryview]
    models: frozenset[Model] = frozenset()
    format: int = 1
    with_methods: "Coded | None" = None  # the same in format 2, should another part of the chunk need that

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))

    def as_section(self) -> "Coded":
        with_methods = self.with_methods and self.with_methods.as_section()
        return Coded([varint(self.size), *self.pieces], self.models, self.format, with_methods)


# The bytes of a segment, in order. Each `Pending` stands for its payload.
Draft = list[bytes | Pending | Coded]


def join(parts: Iterable[Coded | bytes]) -> Coded:
    pieces: list[bytes | memoryview] = []
    models: frozenset[Model] = frozenset()
    version, lacks_methods, parts = 1, False, list(parts)
    for part in parts:
        if isinstance(part, bytes):
            pieces.append(part)
        else:
            pieces += part.pieces
            models, version = models | part.models, max(version, part.format)
            lacks_methods = lacks_methods or part.with_methods is not None
    if not lacks_methods:
        return Coded(pieces, models, version)
    with_methods = join(part if isinstance(part, bytes) else part.with_methods or part for part in parts)
    return with_methods if version > 1 else Coded(pieces, models, version, with_methods)


_PREDICTORS: dict[str, Any] = {"intensity": intensity, "category": category, "sweep": sweep}


def finish_draft(draft: Draft, settings: Settings) -> Coded:
    """A payload has its length in front, unless it ends the draft."""

    def run(pending: Pending) -> Coded:
        coded = _encode_payload(pending, settings)
        return coded if pending is draft[-1] else coded.as_section()

    return join(run(step) if isinstance(step, Pending) else step for step in draft)


def _encode_payload(pending: Pending, settings: Settings) -> Coded:
    role, planes, top, gaps, _, base, is_map = pending
    version = format_for(settings)
    if version > 1 and role == "intensity" and rows.accepts(planes.shape):
        return Coded([bytes([METHOD_CODES["rows"]]), *rows.encode(planes, top, gaps, base)], format=version)
    is_named = settings.model is not None and settings.model.role == role
    if version > 1 and role == "category" and not is_named and categories.suits_edges(top):
        payload = edges.encode(planes, top)
        coded = Coded([bytes([METHOD_CODES["edges"]]), payload], format=version)
        if is_map or not categories.misses_repeats(planes, top, len(payload)):
            return coded
        return min(coded, _encode_by_network(pending, settings), key=lambda each: each.size)
    return _encode_by_network(pending, settings)


def _encode_by_network(pending: Pending, settings: Settings) -> Coded:
    role, planes, top, gaps, hints, base, _ = pending
    model = model_for(role, settings)
    if role == "intensity" and (base or planes.dtype != np.int32):
        planes = np.subtract(planes, planes.dtype.type(base), dtype=np.int32, casting="unsafe")
    payload = _PREDICTORS[role].encode(planes, top, model, gaps, *hints)
    coded = Coded([bytes([METHOD_CODES["network"]]), payload], frozenset([model]), 2)
    return coded if format_for(settings) > 1 else Coded([payload], coded.models, 1, coded)
