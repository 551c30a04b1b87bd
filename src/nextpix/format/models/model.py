"""A model is data: a role, whole-number parameters and tensors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from nextpix.errors import ModelError
from nextpix.format.codes import ROLE_CODES
from nextpix.format.models.shipped_names import NAMES_BY_HASH
from nextpix.runtime.network import Network


class Model:
    """Checked when it is made, and never changed. Two models are equal if their hashes are."""

    def __init__(self, role: str, params: Mapping[str, int], tensors: Mapping[str, np.ndarray]) -> None:
        if role not in ROLE_CODES:
            raise ModelError(
                f"a model's role is one of {', '.join(ROLE_CODES)}, not {role!r}; upgrade nextpix"
            )
        self.role = role
        self.params = dict(params)
        self.tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
        for tensor in self.tensors.values():
            tensor.flags.writeable = False
        self.sha256 = self._hash()
        self._rules.check(self)

    @property
    def _rules(self) -> ModuleType:
        return import_module(f"nextpix.format.models.roles.{self.role}")

    @property
    def network(self) -> Network:
        return Network(self, self._rules.GRAPH)

    def _hash(self) -> str:
        names = sorted(self.tensors)
        forms = [[name, self.tensors[name].dtype.name, self.tensors[name].shape] for name in names]
        outline = json.dumps([self.role, self.params, forms], sort_keys=True, separators=(",", ":"))
        content = b"".join(self.tensors[name].tobytes() for name in names)
        return hashlib.sha256(outline.encode() + content).hexdigest()

    @property
    def name(self) -> str | None:
        """Its name if nextpix ships it."""
        return NAMES_BY_HASH.get(self.sha256)

    def param(self, name: str, lowest: int, highest: int) -> int:
        """A parameter, which must lie in the given range."""
        value = self.params.get(name)
        if type(value) is not int or not lowest <= value <= highest:
            raise self.malformed(f"parameter {name} must be a whole number from {lowest} to {highest}")
        return value

    def tensor(
        self, name: str, dtype: Any, shape: tuple[int | range, ...], lowest: float, highest: float
    ) -> np.ndarray:
        """A tensor, which must have this dtype, these lengths or ranges of lengths, and values in range."""
        tensor = self.tensors.get(name)
        if tensor is None or tensor.dtype != dtype or tensor.ndim != len(shape):
            raise self.malformed(f"it needs a {len(shape)}-D {np.dtype(dtype)} tensor {name}")
        for length, allowed in zip(tensor.shape, shape, strict=True):
            if length not in (allowed if isinstance(allowed, range) else [allowed]):
                raise self.malformed(f"tensor {name} has shape {tensor.shape}, not {shape}")
        if tensor.size and not lowest <= tensor.min().item() <= tensor.max().item() <= highest:
            raise self.malformed(f"tensor {name} has values outside {lowest} to {highest}")
        return tensor

    def malformed(self, cause: str) -> ModelError:
        return ModelError(
            f"model {self.sha256} is malformed: {cause}. If a newer version made it, upgrade nextpix."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.sha256 == other.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __reduce__(self) -> Any:
        # Through the constructor: unpickled tensors would be writable, and so another type to numba.
        return type(self), (self.role, self.params, self.tensors)

    def __repr__(self) -> str:
        return f"<nextpix {self.role} model {self.name or self.sha256[:16]}>"
