"""`nextpix info`."""

from typing import Annotated

from typer import Argument

from nextpix.cli import arguments, terminal
from nextpix.cli.terminal import say, size


def info(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, zarr stores, URLs or folders.")],
    json: arguments.Json = False,
) -> None:
    """List the arrays of a store, with the codec, models and loss of each."""
    from nextpix import convert as converter
    from nextpix.convert.lossy import describe

    stores = [store for path in paths for store in converter.info(path)]
    if json:
        terminal.print_json({"files": stores})
        return
    for store in stores:
        needs = "needs nextpix to read" if store.needs_nextpix else "does not use nextpix"
        say(f"{store.location}: {store.format}, {needs}" + ", has a digest" * store.has_digest)
        if store.verdict:
            say(
                "  verdict"
                + terminal.verdict(store)
                + (f", made from {store.original}" if store.original else "")
            )
        rows = (
            (
                array.path,
                terminal.lengths(array.shape),
                array.dtype,
                terminal.lengths(array.chunks or None),
                terminal.lengths(array.shards),
                size(array.stored_bytes),
                terminal.ratio(array.raw_bytes, array.stored_bytes),
                array.codec,
                array.level or "",
                ", ".join(array.models),
                describe(array.loss),
            )
            for array in store.arrays
        )
        heading = (
            "array",
            "shape",
            "dtype",
            "chunks",
            "shards",
            "stored",
            "ratio",
            "codec",
            "level",
            "models",
            "loss",
        )
        terminal.table(heading, rows, right=(5, 6))
        terminal.notes("note", store.notes)
        terminal.notes("NOT KEPT", store.not_kept)
