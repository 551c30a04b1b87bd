"""What the user asked for, checked once."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from nextpix.convert.formats import FORMATS
from nextpix.convert.formats.plain.raw import checked_rules
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.runtime.threads import allowed_cores
from nextpix.stores.chunk_shape import ACCESS, check_lengths
from nextpix.stores.request import Request

_PROGRAM_BYTES = 300 << 20  # Python with numba and onnxruntime loaded
_PARENT_BYTES = 50 << 20  # the process that hands out a batch's files
_WORKER_BYTES = 64 << 20  # the codec's working arrays, besides copies of the chunk
_USUAL_BUFFER_BYTES = 384 << 20


@dataclass(frozen=True)
class Resources:
    jobs: int
    max_memory: int | None = None
    is_by_default: bool = False  # the user has set neither

    @classmethod
    def of(cls, jobs: int | None = None, max_memory: int | str | None = None) -> Resources:
        count = allowed_cores() if jobs is None else check_lengths("jobs", jobs, 1)[0]
        memory = None if max_memory is None else parse_size(max_memory)
        return cls(count, memory, jobs is None and memory is None)

    def share(self, chunk_bytes: int) -> tuple[int, int]:
        """How many chunks to code at a time, and the bytes left for data that waits its turn."""
        if self.max_memory is None:
            return self.jobs, _USUAL_BUFFER_BYTES
        spare, each = self.max_memory - _PROGRAM_BYTES, _WORKER_BYTES + 5 * chunk_bytes
        workers = max(min(self.jobs, spare * 2 // 3 // each), 1)
        return workers, max(spare - workers * each, 8 << 20)

    @property
    def spare(self) -> float:
        """The bytes that data may take."""
        return math.inf if self.max_memory is None else max(self.max_memory - _PROGRAM_BYTES, _WORKER_BYTES)

    def divided(self, most: int) -> tuple[int, Resources]:
        """How many processes to run side by side, and what each may use."""
        if self.max_memory is None:
            count = max(min(self.jobs, most), 1)
            return count, Resources(self.jobs // count)
        memory = max(self.max_memory - _PARENT_BYTES, 1)
        count = max(min(self.jobs, most, memory // (_PROGRAM_BYTES + 3 * _WORKER_BYTES)), 1)
        return count, Resources(self.jobs // count, memory // count)


@dataclass(frozen=True)
class Options:
    request: Request
    psnr: Request  # each `rms_error` in it is a share of the array's peak
    resources: Resources
    to: str | None = None
    layout: str | None = None  # "ome", "plain" or "netcdf"; otherwise the source decides
    zarr_format: int | None = None
    chunks: Shape | None = None
    keep_chunks: bool = False
    shards: Shape | bool = False
    access: str | None = None
    overwrite: bool = False
    allow_more_loss: bool = False
    scheduler: Any = None
    restoring: bool = False
    only: tuple[str, ...] = ()
    as_is: bool = False
    exact: bool = False
    exclude: tuple[str, ...] = ()
    series: bool = True
    raw: tuple[str, ...] = ()
    remove_sources: bool = False
    allow_loss: bool = False
    dry_run: bool = False
    roots: tuple[str, ...] = ()  # the sources as given; a pattern names a file by its path below one

    @classmethod
    def of(
        cls,
        *,
        to: str | None = None,
        zarr_format: int | None = None,
        chunks: Sequence[int] | str | None = None,
        shards: Sequence[int] | bool | None = None,
        access: str | None = None,
        jobs: int | None = None,
        max_memory: int | str | None = None,
        overwrite: bool = False,
        allow_more_loss: bool = False,
        scheduler: Any = None,
        as_is: bool = False,
        exact: bool = False,
        exclude: str | Sequence[str] | None = None,
        series: bool = True,
        raw: str | Sequence[str] | None = None,
        remove_sources: bool = False,
        allow_loss: bool = False,
        dry_run: bool = False,
        psnr: float | Mapping[str, float] | None = None,
        **settings: Any,
    ) -> Options:
        layout = "ome" if re.match(r"(?i)ome[-_.]?zarr", str(to)) else None
        to = None if to is None else re.sub(r"^ome[-_.]?", "", str(to).lower()).replace("h5", "hdf5")
        if to in ("zarr2", "zarr3"):
            if zarr_format not in (None, int(to[-1])):
                raise SettingsError(f"{to} is not zarr format {zarr_format}")
            to, zarr_format = "zarr", int(to[-1])
        if to not in (None, *(names := [format.name for format in FORMATS if format.suffixes])):
            raise SettingsError(
                f"the format must be one of {', '.join(names)}, zarr2, zarr3 and ome-zarr, not {to!r}"
            )
        if zarr_format not in (None, 2, 3):
            raise SettingsError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
        if access not in (None, *ACCESS):
            raise SettingsError(f"access must be one of {', '.join(ACCESS)}, not {access!r}")
        keep_chunks = isinstance(chunks, str) and chunks == "keep"
        shares = (
            {name: _share(value) for name, value in psnr.items()}
            if isinstance(psnr, Mapping)
            else _share(psnr)
        )
        return cls(
            Request.of(**settings),
            Request.of(rms_error=shares),
            Resources.of(jobs, max_memory),
            to,
            layout,
            zarr_format,
            None if chunks is None or keep_chunks else check_lengths("chunks", chunks),
            keep_chunks,
            bool(shards) if shards is None or isinstance(shards, bool) else check_lengths("shards", shards),
            access,
            overwrite,
            allow_more_loss,
            scheduler,
            as_is=as_is,
            exact=exact,
            exclude=(exclude,) if isinstance(exclude, str) else tuple(exclude or ()),
            series=series,
            raw=checked_rules(raw),
            remove_sources=remove_sources,
            allow_loss=allow_loss,
            dry_run=dry_run,
        )

    def for_target(self, name: str) -> Options:
        """For one target, whose name may ask for a layout."""
        if self.layout or name.lower().endswith((".ome.zarr", ".ome.zarr.zip")):
            return replace(self, layout="ome")
        is_netcdf = name.lower().endswith((".nc", ".nc4"))
        layout = "netcdf" if is_netcdf else "plain" if self.to == "zarr" else None
        return replace(self, layout=layout)

    @property
    def is_lossy(self) -> bool:
        return bool(self.request.rules or self.psnr.rules)

    @property
    def sets_layout(self) -> bool:
        return bool(self.chunks or self.shards or self.access)

    @property
    def must_gain(self) -> bool:
        """Whether a file of a batch is copied if it would grow."""
        return not (self.to or self.zarr_format or self.shards)

    def describe(self) -> str:
        """All that decides what is written."""
        shared = self.request.shared
        model = shared.model and shared.model.sha256
        layout = (
            "keep" if self.keep_chunks else self.chunks,
            self.shards,
            self.access,
            self.restoring,
            self.only,
            self.layout,
        )
        kept = shared.keep, shared.valid_range, shared.limits
        return ascii(
            (shared.level, model, kept, self.request.rules + self.request.noises, self.psnr.rules, layout)
        )


def _share(decibels: Any) -> float | None:
    if decibels is None:
        return None
    if isinstance(decibels, bool) or not isinstance(decibels, Real) or not 0 < float(decibels) < math.inf:
        raise SettingsError(f"psnr must be a positive number of decibels, not {decibels!r}")
    return 10 ** (-float(decibels) / 20)


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as 800MB, 2G or 1.5GiB."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match is None:
        raise SettingsError(f"max_memory must be a size such as 800MB or 2GiB, not {size!r}")
    count = int(float(match[1]) * (1024 if match[3] else 1000) ** (" kmgt".index(match[2] or " ")))
    if count < 1_000_000:
        raise SettingsError(f"max_memory of {size!r} is only {count} bytes; give a unit, as in 800MB")
    return count
