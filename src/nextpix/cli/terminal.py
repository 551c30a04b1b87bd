"""Tables, progress bars and JSON. Every name from a file passes through `plain`, and is never markup."""

import dataclasses
import json
import math
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_WIDEST_PADDING = 72  # one long name should not push every row across the screen
# Control codes, invisible formatting such as direction overrides, undecodable bytes and line breaks.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def plain(value: object) -> str:
    """One line in which nothing can act on a terminal: unprintable characters are shown as escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _UNPRINTABLE else character
        for character in text
    )


def say(text: str = "", error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def table(heading: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = ()) -> None:
    """Plain columns that are never cut or wrapped, so that a name can be copied or searched for."""
    cells = [[plain(cell) for cell in row] for row in [heading, *rows]]
    if len(cells) == 1:
        return
    used = [k for k in range(len(heading)) if any(row[k] for row in cells[1:])]
    widths = {k: min(max(len(row[k]) for row in cells), _WIDEST_PADDING) for k in used}
    for row in cells:
        padded = (row[k].rjust(widths[k]) if k in right else row[k].ljust(widths[k]) for k in used)
        say("  " + "  ".join(padded).rstrip())


def notes(kind: str, found: Iterable[Any], error: bool = False) -> None:
    """A remark that holds for many objects is given once."""
    by_text: dict[str, list[str]] = {}
    for note in dict.fromkeys(found):
        by_text.setdefault(note.text, []).append(note.path or "/")
    for text, paths in by_text.items():
        say(f"  {kind}: {', '.join(paths)}: {text}", error)


def recap(kind: str, names: Iterable[str]) -> None:
    for name in names:
        say(f"{kind}, see above: {name}")


def verdict(file: Any) -> str:
    return (f": {file.verdict}" if file.verdict else "") + (f" ({file.reason})" if file.reason else "")


def size(count: float | None) -> str:
    if count is None:
        return "?"
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    value = count / 1000**power
    digits = 0 if power == 0 or value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{digits}f} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def duration(seconds: float) -> str:
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= least * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def ratio(before: float | None, after: float | None) -> str:
    return f"{before / after:.2f}x" if before and after else ""


def lengths(shape: Sequence[int] | None) -> str:
    return "" if shape is None else "x".join(map(str, shape)) or "scalar"


def print_json(result: Any) -> None:
    """Strict and ASCII, so no control code can pass. A number that is not finite becomes null."""

    def convert(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            value = vars(value)
        if isinstance(value, dict):
            return {name: convert(item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(convert, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(convert(result), indent=1, allow_nan=False).replace("\x7f", "\\u007f"))


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None] | None]:
    """A bar for each file in hand, on a terminal. In a log they would only be noise."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[str, Any] = {}
    finished: set[str] = set()
    lock = threading.Lock()
    with progress.Progress(
        *columns, console=Console(stderr=True, emoji=False), transient=True, refresh_per_second=4
    ) as bars:

        def show(name: str, done: int, total: int) -> None:
            with lock:
                if done >= total:
                    finished.add(name)
                    if name in tasks:
                        bars.remove_task(tasks.pop(name))
                    return
                if name not in tasks:
                    number = f"{len(finished) + len(tasks) + 1}: " if finished or tasks else ""
                    tasks[name] = bars.add_task(number + plain(name)[-40:], total=total, completed=done)
                bars.update(tasks[name], completed=done, total=total)

        yield show
