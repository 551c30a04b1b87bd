"""`nextpix convert` and `nextpix restore`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from nextpix.cli import arguments, terminal
from nextpix.cli.conversion_options import with_conversion_options
from nextpix.cli.terminal import say, size

if TYPE_CHECKING:
    from nextpix.convert.reports import ArrayReport, FileReport, Report

Sources = Annotated[list[str], Argument(metavar="SOURCE...", help="Files, zarr stores, URLs or folders.")]
Target = Annotated[
    str, Argument(help="A name that ends in .h5, .nc, .zarr or the like, or a folder; or an s3:// URL.")
]

_MOST_ROWS = 40  # beyond this, and in a batch, copied arrays are only named


@with_conversion_options
def convert(
    sources: Sources,
    target: Target,
    settings: dict[str, Any],
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    ] = None,
    overwrite: arguments.Overwrite = False,
    as_is: arguments.AsIs = False,
    remove_sources: Annotated[
        bool,
        Option("--remove-sources", help="Delete each source once its target is on the disk and verified."),
    ] = False,
    allow_loss: Annotated[
        bool, Option("--allow-loss", help="Also delete the sources of lossy targets.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say what would be converted, copied and deleted.")
    ] = False,
    json: arguments.Json = False,
) -> None:
    """Compress files, stores or whole trees, checking every chunk.

    Lossless unless asked. Sources are never changed, and deleted only if you say so. If it is
    interrupted, the same command resumes.
    """
    from nextpix import convert as converter

    with terminal.progress_bars() as progress:
        report = converter.convert(
            sources,
            target,
            scheduler=scheduler,
            overwrite=overwrite,
            as_is=as_is,
            remove_sources=remove_sources,
            allow_loss=allow_loss,
            dry_run=dry_run,
            progress=progress,
            **settings,
        )
    _finish(report, json, is_converting=True)


def restore(
    sources: Sources,
    target: Annotated[
        str,
        Argument(help="A folder, a name like the original's, or one that ends in .h5, .zarr or .ome.tif."),
    ],
    only: Annotated[
        list[str] | None,
        Option(
            "--only",
            "--array",
            metavar="PATTERN",
            help="Only these files of an archive, or these arrays of a store. Repeatable.",
        ),
    ] = None,
    to: Annotated[
        str | None, Option(help="hdf5, zarr, ome-zarr or tiff, where the target's name does not say.")
    ] = None,
    zarr_format: arguments.ZarrFormat = None,
    jobs: arguments.Jobs = None,
    max_memory: arguments.MaxMemory = None,
    overwrite: arguments.Overwrite = False,
    as_is: arguments.AsIs = False,
    json: arguments.Json = False,
) -> None:
    """Give back the original file or tree, or write gzip HDF5, Zstandard zarr or OME-TIFF."""
    from nextpix import convert as converter

    with terminal.progress_bars() as progress:
        report = converter.restore(
            sources,
            target,
            only=only or (),
            to=to,
            zarr_format=zarr_format,
            jobs=jobs,
            max_memory=max_memory,
            overwrite=overwrite,
            as_is=as_is,
            progress=progress,
        )
    _finish(report, json, is_converting=False)


def _finish(report: "Report", json: bool, is_converting: bool) -> None:
    if json:
        terminal.print_json(report)
    else:
        for file in report.files:
            _print_file(file, 0 if len(report.files) > 1 else _MOST_ROWS)
        if len(report.files) > 1:  # since a long report would bury them
            terminal.recap("NOT KEPT", (file.source for file in report.files if file.left_out))
            terminal.recap("DIFFERS", (file.source for file in report.files if file.differences))
            terminal.recap("source KEPT", (file.source for file in report.files if file.source_kept))
        _print_total(report, is_converting)
    for file in report.files:
        if file.status == "failed":
            say(f"nextpix: {file.source} failed: {file.error}", error=True)
    if not report.ok:
        raise typer.Exit(1 if any(file.status == "failed" for file in report.files) else 3)


def _print_file(file: "FileReport", most_rows: int) -> None:
    said = dict.fromkeys(word for word in (file.status, file.verdict) if word not in (None, "converted"))
    why = f" ({file.reason})" if file.reason else f" ({len(file.members)} files)" if file.members else ""
    say(f"{file.source} -> {file.target}" + f": {', '.join(map(str, said))}" * bool(said) + why)
    is_long = len(file.arrays) > most_rows
    listed = [
        array
        for array in file.arrays
        if not is_long or array.action != "copied" or array.reason == "would grow"
    ]
    heading = ("array", "shape", "dtype", "chunks", "before", "after", "ratio", "")
    terminal.table(heading, map(_row, listed), right=(4, 5, 6))
    by_reason: dict[str | None, list[str]] = {}
    for array in file.arrays if is_long else ():
        if array.action == "copied" and array.reason != "would grow":
            by_reason.setdefault(array.reason, []).append(array.path)
    for reason, paths in by_reason.items():
        say(f"  copied ({reason}), {len(paths)}: {', '.join(paths)}")
    terminal.notes("note", file.notes)
    terminal.notes("NOT KEPT", file.left_out)
    terminal.notes("DIFFERS", file.differences)
    if file.source_kept:
        say(f"  source KEPT: {file.source_kept}")
    elif file.source_removed:
        say(
            "  source would be removed, once verified"
            if file.status.startswith("to ")
            else "  source removed"
        )
    if file.bytes_resumed:
        say(f"  resumed: an earlier run had coded {size(file.bytes_resumed)}")


def _row(array: "ArrayReport") -> tuple[str, ...]:
    from nextpix.convert.lossy import describe

    remarks = (
        [f"copied ({array.reason})"]
        if array.action == "copied"
        else [describe(array.loss)]
        if array.loss
        else []
    )
    if array.total_loss != array.loss:
        remarks.append(f"loss in all: {describe(array.total_loss)}")
    return (
        array.path,
        terminal.lengths(array.shape),
        array.dtype,
        terminal.lengths(array.chunks) if array.action != "copied" else "",
        size(array.bytes_before),
        size(array.bytes_after),
        terminal.ratio(array.bytes_before, array.bytes_after) if array.action != "copied" else "",
        "; ".join(remarks),
    )


def _print_total(report: "Report", is_converting: bool) -> None:
    done = [file for file in report.files if file.status not in ("failed", "missing")]
    before = sum(file.bytes_before for file in done)
    after = sum(file.bytes_after for file in done) + report.list_bytes
    count = f"{sum(file.count for file in done)} files, " if len(report.files) > 1 else ""
    if any(file.status.startswith("to ") for file in done):
        removed = sum(file.count for file in done if file.source_removed)
        say(
            f"Dry run, nothing was changed: {count}{size(before)}"
            + f"; {removed} would be removed" * (removed > 0)
        )
        return
    if len(report.files) > 1:
        rows = [
            (name, one.files, size(one.bytes_before), size(one.bytes_after))
            for name, one in report.totals.items()
        ]
        rows += [("the list", 1, size(0), size(report.list_bytes))] if report.list_bytes else []
        terminal.table(("verdict", "files", "before", "after"), rows, right=(1, 2, 3))
    counts = {
        "with data NOT KEPT": sum(bool(file.left_out) for file in done),
        "that DIFFER from their records": sum(bool(file.differences) for file in report.files),
        "sources removed": sum(file.count for file in done if file.source_removed),
        "sources KEPT": sum(file.count for file in report.files if file.source_kept),
        "FAILED": sum(file.status == "failed" for file in report.files),
    }
    change = f" ({1 - after / before:.0%} saved)" if 0 < after < before and is_converting else ""
    remarks = "".join(f"; {number} {what}" for what, number in counts.items() if number)
    say(f"{count}{size(before)} -> {size(after)}{change} in {terminal.duration(report.seconds)}{remarks}")
    if needing := report.needing_the_extra:
        from nextpix.convert.formats.extra import INSTALL

        say(
            f"{needing.files} of the copies ({size(needing.bytes_before)}) need a library. {INSTALL} and the "
            f"same command would save roughly {size(needing.bytes_before - needing.bytes_after)} more, "
            "as guessed from a few pieces of them."
        )
