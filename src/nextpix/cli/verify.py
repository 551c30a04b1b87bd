"""`nextpix verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nextpix.cli import arguments, terminal
from nextpix.cli.terminal import say

if TYPE_CHECKING:
    from nextpix.convert.reports import ArrayCheck, FileCheck

DIFFERS, INCOMPLETE = 1, 3  # exit statuses; 2 is a mistake on the command line
_MOST_ROWS = 40


def verify(
    paths: Annotated[
        list[str], Argument(metavar="[SOURCE...] TARGET", help="As given to convert, or the target alone.")
    ],
    plot: Annotated[
        Path | None, Option(help="Draw the original, the result and the difference into this file.")
    ] = None,
    jobs: arguments.Jobs = None,
    max_memory: arguments.MaxMemory = None,
    json: arguments.Json = False,
) -> None:
    """Compare a target with its source, or check it alone against its stored digest.

    The exit status is 0 if all is well, 1 for differences or damage, and 3 if what could be checked is
    right but some data could not be.
    """
    from nextpix import convert as converter

    with terminal.progress_bars() as progress:
        result = converter.verify(
            paths[:-1] or paths,
            paths[-1] if len(paths) > 1 else None,
            plot=plot,
            jobs=jobs,
            max_memory=max_memory,
            progress=progress,
        )
    if json:
        terminal.print_json(result)
    else:
        for file in result.files:
            _print_file(file)
        if len(result.files) > 1:  # since a long report would bury them
            terminal.recap("NOT VERIFIED", (file.target for file in result.files if file.unverified))
            terminal.recap("PROBLEM", (file.target for file in result.files if file.problems))
        if result.ok:
            is_lossy = any(array.loss for file in result.files for array in file.arrays)
            say("Verified" + (", with the loss shown above." if is_lossy else "."))
        elif result.has_problems:
            say("FAILED: there are differences or damage. Keep the originals.")
        else:
            say("INCOMPLETE: all that could be checked is right, but the data named above was not verified.")
    if not result.ok:
        raise typer.Exit(DIFFERS if result.has_problems else INCOMPLETE)


def _print_file(file: "FileCheck") -> None:
    say((file.target if file.source is None else f"{file.source} -> {file.target}") + terminal.verdict(file))
    listed = file.arrays
    if len(listed) > _MOST_ROWS:
        listed = [
            array
            for array in listed
            if array.model_bytes or array.loss or array.status in ("differs", "not verified")
        ]
    heading = ("array", "result", "max error", "MSE", "PSNR", "ratio", "with model", "recorded loss")
    terminal.table(heading, map(_row, listed), right=(2, 3, 4, 5, 6))
    if rest := len(file.arrays) - len(listed):
        say(f"  {rest} more arrays are unchanged")
    terminal.notes("note", file.notes)
    terminal.notes("NOT VERIFIED", file.unverified)
    terminal.notes("PROBLEM", file.problems)


def _row(array: "ArrayCheck") -> tuple[str, ...]:
    from nextpix.convert.lossy import describe

    return (
        array.path,
        array.status,
        "" if array.max_error is None else f"{array.max_error:.6g}",
        "" if array.mse is None else f"{array.mse:.4g}",
        f"{array.psnr:.2f} dB" if array.psnr is not None else "inf" if array.mse == 0 else "",
        terminal.ratio(array.ratio, 1),
        terminal.ratio(array.ratio_with_model, 1),
        describe(array.loss),
    )
