"""What `convert`, `restore` and `verify` return. `dataclasses.asdict` of each is what `--json` prints."""

from dataclasses import dataclass, field

from nextpix.convert.content.nodes import Note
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
    status: str  # converted, copied (a side file), already done or failed
    error: str | None = None
    bytes_before: int = 0
    bytes_after: int = 0
    bytes_resumed: int = 0  # of samples that an interrupted run had already coded
    links_to_other_files: bool = False
    arrays: list[ArrayReport] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: list[Note] = field(default_factory=list)  # data that the target does not hold
    differences: list[Note] = field(default_factory=list)  # from the source's own record, written as they are


@dataclass
class Report:
    ok: bool
    files: list[FileReport]
    seconds: float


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


@dataclass
class Verification:
    ok: bool  # nothing differs, and nothing is unverified
    files: list[FileCheck]

    @property
    def has_problems(self) -> bool:
        return any(file.problems for file in self.files)
