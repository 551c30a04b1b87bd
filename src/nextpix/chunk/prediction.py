"""Runs a plan's jobs through the predictors, each with the model for its role."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from nextpix import models
from nextpix.chunk.header import ModelEntry, model_for
from nextpix.errors import ModelError
from nextpix.models import Model
from nextpix.models.shipped_names import NAMES_BY_HASH
from nextpix.settings import Settings
from nextpix.values import Job, Plan
from nextpix.values.plan import Shape, damaged
from nextpix.varint import varint


class Coded(NamedTuple):
    """Bytes, in pieces so that they are copied only once, and the models that are needed to read them."""

    pieces: list[bytes | memoryview]
    models: frozenset[Model] = frozenset()

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))

    def as_section(self) -> "Coded":
        return Coded([varint(self.size), *self.pieces], self.models)


def join(parts: Iterable[Coded | bytes]) -> Coded:
    coded = [Coded([part]) if isinstance(part, bytes) else part for part in parts]
    pieces = [piece for part in coded for piece in part.pieces]
    return Coded(pieces, frozenset().union(*(part.models for part in coded)))


def predictor(role: str) -> ModuleType:
    # On demand, so that a process loads only the kernels that its chunks need.
    return import_module(f"nextpix.predictors.{role}")


def run_plan(plan: Plan, settings: Settings, **hints: float) -> Coded:
    """A job's payload has its length in front, unless it ends the plan. `hints` are for a sweep model."""

    def run(job: Job) -> Coded:
        model = model_for(job.role, settings)
        options = (
            {} if job.role == "category" else {"gaps": job.gaps, **(hints if job.role == "sweep" else {})}
        )
        coded = Coded([predictor(job.role).encode(job.planes, job.top, model, **options)], frozenset([model]))
        return coded if job is plan[-1] else coded.as_section()

    return join(run(step) if isinstance(step, Job) else step for step in plan)


class Predictors:
    """The decoding side: the models that a chunk's header lists."""

    def __init__(self, entries: list[ModelEntry], given: Model | None) -> None:
        self._models = {entry.role: _find_model(entry, given) for entry in entries}

    def model(self, role: str) -> Model:
        if role not in self._models:
            raise damaged(f"it uses a model for the role {role!r}, but lists none")
        return self._models[role]

    def predict(
        self, role: str, payload: memoryview, shape: Shape, top: int, gaps: np.ndarray | None
    ) -> np.ndarray:
        model = self.model(role)
        if role == "sweep" and not predictor(role).accepts(top, model):
            raise damaged(f"its sweep model cannot code {top + 1} levels")
        options = {} if role == "category" else {"gaps": gaps}
        return predictor(role).decode(payload, shape, top, model, **options)


def _find_model(entry: ModelEntry, given: Model | None) -> Model:
    if entry.sha256 in NAMES_BY_HASH:
        model = models.shipped(NAMES_BY_HASH[entry.sha256])
    elif given is not None and given.sha256 == entry.sha256:
        model = given
    else:
        instead = "" if given is None else f", not {given.sha256}"
        raise ModelError(
            f"the chunk needs the {entry.role} model {entry.sha256}{instead}. Pass its .onnx file as "
            "`model=`, or read the chunk through the store that holds the model."
        )
    if model.role != entry.role:
        raise damaged(f"it lists a {model.role} model for the role {entry.role!r}")
    return model
