"""`nextpix estimate`."""

from typing import Any

from nextpix.cli import arguments, terminal
from nextpix.cli.conversion_options import with_conversion_options
from nextpix.cli.convert import Sources
from nextpix.cli.terminal import say, size

_MOST_ROWS = 20


@with_conversion_options
def estimate(sources: Sources, settings: dict[str, Any], json: arguments.Json = False) -> None:
    """Predict the size, the time and the cost of one read at each level.

    It takes the settings of convert, but no target, and always shows every level.
    """
    from nextpix import convert as converter

    result = converter.estimate(sources, **settings | {"allow_more_loss": True})
    if json:
        terminal.print_json(result)
        return
    largest = sorted(result.arrays, key=lambda array: -array.bytes_now)[:_MOST_ROWS]
    terminal.table(
        ("file", "array", "shape", "dtype", "chunks", "now", *result.levels),
        (
            (
                array.source if result.files > 1 else "",
                array.path,
                terminal.lengths(array.shape),
                array.dtype,
                terminal.lengths(array.chunks),
                size(array.bytes_now),
                *(size(level.bytes) for level in array.levels.values()),
            )
            for array in largest
        ),
        right=(5, 6, 7, 8),
    )
    terminal.notes("copied as it is", result.notes)
    sampled = f", from a sample of {result.files_sampled}" if result.files_sampled < result.files else ""
    say(f"In all ({result.files} files or series to convert{sampled}):" if result.files > 1 else "In all:")
    rows = [
        (
            name,
            size(level.bytes),
            f"{1 - level.bytes / max(result.bytes_now, 1):.0%}",
            terminal.duration(level.seconds),
            terminal.duration(level.read_seconds),
        )
        for name, level in result.levels.items()
    ]
    heading = ("level", "size", "saved", f"time with -j {result.jobs}", "one read")
    terminal.table(heading, [("now", size(result.bytes_now), "", "", ""), *rows], right=(1, 2, 3, 4))
