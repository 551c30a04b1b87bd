"""What `convert`, `restore` and `verify` return. `dataclasses.asdict` of each is what `--json` prints."""

from dataclasses import dataclass, field

from nextpix.convert import places
from nextpix.convert.content.nodes import Note
from nextpix.convert.content.origin import Verdict
from nextpix.convert.formats import extra
from nextpix.stores.loss import Step


@dataclass
class ArrayReport:
    path: str
    shape: tuple[int, ...]
    dtype: str
    action: str  # compressed, restored or copied
    bytes_before: int
    bytes_after: int
    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None
    reason: str | None = None  # why it was copied
    loss: Step = field(default_factory=dict)  # in this conversion
    total_loss: Step = field(default_factory=dict)


@dataclass
class FileReport:
    source: str
    target: str
    status: str  # converted, copied, already done or failed; in a dry run, to convert or to copy
    error: str | None = None
    bytes_before: int = 0
    bytes_after: int = 0
    bytes_resumed: int = 0  # of samples that an interrupted run had already coded
    links_to_other_files: bool = False
    arrays: list[ArrayReport] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: list[Note] = field(default_factory=list)  # data that the target does not hold
    differences: list[Note] = field(default_factory=list)  # from the source's own record, written as they are
    verdict: str | None = None  # exact, same content, lossy or copied
    reason: str | None = None  # why it was copied
    checksum: str | None = None  # of the store's record, or of the copy
    source_checksum: str | None = None
    source_removed: bool = False  # in a dry run: once its target has been verified
    source_kept: str | None = None  # why, although sources were to be removed
    members: list[str] = field(default_factory=list)  # the names of its files, if it is a series

    def __post_init__(self) -> None:
        if isinstance(self.source, places.Series):
            self.members, self.source = list(self.source.names), str(self.source)

    @property
    def count(self) -> int:
        return len(self.members) or 1


@dataclass
class Total:
    files: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


@dataclass
class Report:
    ok: bool
    files: list[FileReport]
    seconds: float
    totals: dict[str, Total] = field(default_factory=dict)  # by verdict
    list_bytes: int = 0  # what the archive's list of contents takes
    needing_the_extra: Total | None = None  # the copies that `formats` would convert, and their likely size

    @classmethod
    def of(cls, files: list[FileReport], seconds: float, list_bytes: int = 0) -> "Report":
        totals = {verdict.value: Total() for verdict in Verdict}
        for file in files:
            if file.status != "failed" and file.verdict in totals:
                totals[file.verdict].files += file.count
                totals[file.verdict].bytes_before += file.bytes_before
                totals[file.verdict].bytes_after += file.bytes_after
        is_ok = not any(file.status == "failed" or file.differences for file in files)
        used = {name: one for name, one in totals.items() if one.files}
        waiting = [file for file in files if extra.is_the_reason(file.reason)]
        paths = [file.source if places.exists(file.source) else file.target for file in waiting]
        sizes = [file.bytes_before for file in waiting]
        needing = Total(len(waiting), sum(sizes), extra.likely_size(paths, sizes)) if waiting else None
        return cls(is_ok, files, seconds, used, list_bytes, needing)


@dataclass
class ArrayCheck:
    path: str
    status: str  # identical, within bound, differs, matches digest or not verified
    loss: Step = field(default_factory=dict)  # what the target records
    max_error: float | None = None  # in the units that the user sees
    max_relative_error: float | None = None
    mse: float | None = None
    psnr: float | None = None  # None when there is no error
    ratio: float | None = None  # raw bytes to stored bytes
    ratio_with_model: float | None = None  # counting the files of the models that decode it
    model_bytes: int = 0


@dataclass
class FileCheck:
    source: str | None
    target: str
    arrays: list[ArrayCheck] = field(default_factory=list)
    problems: list[Note] = field(default_factory=list)  # differences and damage
    unverified: list[Note] = field(default_factory=list)  # data that could not be checked
    notes: list[Note] = field(default_factory=list)
    verdict: str | None = None  # as it was recorded
    reason: str | None = None


@dataclass
class Verification:
    ok: bool  # nothing differs, and nothing is unverified
    files: list[FileCheck]

    @property
    def has_problems(self) -> bool:
        return any(file.problems for file in self.files)
