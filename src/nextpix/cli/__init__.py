"""The `nextpix` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence

import typer

from nextpix.cli.plain import plain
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


@app.callback()
def _commands() -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(args=arguments, prog_name="nextpix")
    except (NextpixError, OSError) as error:
        print(f"nextpix: {plain(error)}", file=sys.stderr)
        sys.exit(1)
