"""What passes between the value mapping and the predictors, which it does not call itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nextpix.errors import CorruptDataError
from nextpix.varint import Reader

ROLES = ("intensity", "category", "sweep")  # the order is part of the format
LARGEST_TOP = (1 << 24) - 1

Shape = tuple[int, ...]


class Job(NamedTuple):
    """Planes of 0..`top` for a predictor. Samples under `gaps` need not be coded."""

    role: str
    planes: np.ndarray  # (Z, H, W)
    top: int
    gaps: np.ndarray | None = None


# The bytes of a segment, in order. A job stands for its payload.
Plan = list[bytes | Job]

# (role, payload, shape, top, gaps) -> planes
Predict = Callable[[str, memoryview, Shape, int, np.ndarray | None], np.ndarray]


@dataclass
class Judge:
    """Takes the encoder's choices and notes how close they were, so that a caller can try the other way."""

    hurried: bool = False  # speed counts for more than size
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


def damaged(cause: str) -> CorruptDataError:
    return CorruptDataError(f"the chunk is damaged: {cause}")


def unknown(what: str) -> CorruptDataError:
    """For a code with no meaning yet. The chunk's checksum has held, so a newer version wrote it."""
    return CorruptDataError(f"the chunk has {what}, which this version does not know; upgrade nextpix")


def read_code(reader: Reader, count: int, name: str) -> int:
    """A varint that picks one of `count` alternatives."""
    if (code := reader.varint()) >= count:
        raise unknown(f"{name} {code}")
    return code


def read_number(reader: Reader, lowest: int, highest: int, name: str) -> int:
    """A varint, signed if `lowest` is negative, that must lie in the given range."""
    number = reader.signed_varint() if lowest < 0 else reader.varint()
    if not lowest <= number <= highest:
        raise damaged(f"its {name} is {number}, outside {lowest} to {highest}")
    return number
