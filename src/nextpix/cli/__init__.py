"""The `nextpix` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nextpix.cli.advice import advise, noise
from nextpix.cli.arguments import with_shards_value
from nextpix.cli.convert import convert, restore
from nextpix.cli.doctor import doctor, plugin_path
from nextpix.cli.estimate import estimate
from nextpix.cli.info import info
from nextpix.cli.pictures import filters, sample
from nextpix.cli.serve import serve
from nextpix.cli.terminal import print_json, say
from nextpix.cli.train import train
from nextpix.cli.verify import verify
from nextpix.errors import NextpixError

app = typer.Typer(
    name="nextpix",
    help="A learned codec for image arrays in zarr and HDF5.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"nextpix {version('nextpix')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _command in (
    estimate,
    convert,
    verify,
    restore,
    info,
    noise,
    advise,
    serve,
    train,
    sample,
    filters,
    doctor,
    plugin_path,
):
    app.command()(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    # A file of many datasets makes many objects that all stay alive, and collecting would keep visiting them.
    gc.set_threshold(100_000)
    words = with_shards_value(sys.argv[1:] if arguments is None else arguments)
    try:
        app(args=words, prog_name="nextpix")
    except (MemoryError, NextpixError, OSError) as error:
        text = "this takes more memory than there is" if isinstance(error, MemoryError) else str(error)
        if "--json" in words:
            print_json({"ok": False, "error": text})
        say(f"nextpix: {text}", error=True)
        sys.exit(1)
