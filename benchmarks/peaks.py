"""A process's memory, as Linux counts it."""

from collections.abc import Callable
from pathlib import Path


def status_bytes(field: str, process: int | str = "self") -> int:
    """`VmRSS` is the resident memory, and `VmHWM` its peak."""
    return 1024 * int(Path(f"/proc/{process}/status").read_text().partition(f"{field}:")[2].split()[0])


def extra_bytes(job: Callable[[], object]) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = status_bytes("VmRSS")
    job()
    return status_bytes("VmHWM") - before
