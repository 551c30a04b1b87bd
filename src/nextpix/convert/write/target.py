"""Writers for HDF5, zarr and OME-TIFF targets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from nextpix.convert.content.nodes import Node, Source
    from nextpix.convert.content.record import Record
    from nextpix.convert.write.array_plan import ArrayPlan
    from nextpix.convert.write.chunk_job import ChunkJob, Unit


class Target(Protocol):
    """What the pipeline calls, in this order. Nodes come in the source's order, parents first."""

    path: Path

    def prepare(self, plan: ArrayPlan) -> tuple[ChunkJob, Callable[[Unit], Unit] | None]:
        """The job for an array, and a way for any worker to store its units, if the format has one."""

    def still_holds(self, plan: ArrayPlan, unit: Unit) -> bool:
        """Whether a unit that an earlier run stored is intact."""

    def copy(self, node: Node) -> None:
        """Write anything that has no plan."""

    def begin(self, plan: ArrayPlan) -> None: ...

    def store(self, plan: ArrayPlan, units: Iterable[Unit]) -> Iterator[Unit]:
        """Write new units, or take over an earlier run's. Each comes back with its receipt."""

    def abandon(self, plan: ArrayPlan) -> None:
        """Remove an array that is to be copied after all."""

    def finish(self) -> None:
        """Complete the target, so that it can be read back."""

    def read_back(self) -> Source:
        """As a reader will find it."""

    def seal(self, record: Record | None) -> Path:
        """Store the record, and set its checksum. Returns what is to get the target's name."""

    def close(self) -> None: ...
