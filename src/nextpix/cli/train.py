"""`nextpix train`."""

import ast
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nextpix.cli import arguments, terminal
from nextpix.errors import NextpixError, SettingsError


def train(
    data: Annotated[list[str], Argument(help="Files and stores that `convert` takes, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The .onnx file to write.")],
    kind: Annotated[
        str | None, Option(help="intensity, category, sweep or autoencoder. Default: as the data needs.")
    ] = None,
    level: Annotated[str, Option(help="fast, default or max: the size of the network.")] = "default",
    start: Annotated[str | None, Option(help="Start from this model, not the shipped one.")] = None,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start from random weights.")] = False,
    seconds: Annotated[float, Option(help="How long to train.")] = 60,
    cpu_clock: Annotated[bool, Option("--cpu-clock", help="Count CPU time, not wall time.")] = False,
    seed: Annotated[int, Option(help="Seeds the weights, the batches and the data sample.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
    option: Annotated[list[str] | None, Option(help="NAME=VALUE: another option of this kind.")] = None,
    array: Annotated[str, Option(help="Only arrays whose names match.")] = "*",
    raw: arguments.Raw = None,
    threshold: Annotated[list[float] | None, Option(help="Make the data binary: true from here up.")] = None,
    held_back: Annotated[float, Option(help="The share kept back to measure the gain; 0 for none.")] = 0.1,
    sample_mb: Annotated[int, Option(min=1, help="Sample data that is larger than this many MiB.")] = 256,
    block: Annotated[int | None, Option(help="The side of a block.")] = None,
    bottleneck: Annotated[int | None, Option(help="Train the textbook's network, this narrow.")] = None,
    hidden: Annotated[int | None, Option(help="Hidden units; 0 switches the hidden path off.")] = None,
    direct: Annotated[int | None, Option(help="Pixels that the direct path sees; 0 switches it off.")] = None,
    order: Annotated[str | None, Option(help="raster or random.")] = None,
) -> None:
    """Train a model on your own data, and report its gain over the shipped model."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    named = {"block": block, "bottleneck": bottleneck, "hidden": hidden, "direct": direct, "order": order}
    options = {name: value for name, value in named.items() if value is not None}
    options.update(map(_parse_option, option or []))
    if output.exists() and not overwrite:
        raise SettingsError(f"{output} exists, and data may depend on it; --overwrite replaces it")
    if not os.access(output.parent, os.W_OK):
        raise SettingsError(f"cannot write {output}: its folder is missing or read-only")
    try:
        from nextpix import train as training
    except ModuleNotFoundError as error:
        raise NextpixError(str(error)) from error

    columns = (*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}"))
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task("Training", total=1, loss=0)
        trained = training.train(
            data,
            kind,
            level=level,
            start=start,
            from_scratch=from_scratch,
            seconds=seconds,
            cpu_clock=cpu_clock,
            seed=seed,
            array=array,
            raw=raw,
            threshold=threshold,
            held_back=held_back,
            max_bytes=sample_mb << 20,
            progress=lambda done, loss: bar.update(task, completed=done, loss=loss),
            **options,
        )
        bar.update(task, completed=1)
    trained.save(output)
    terminal.say(f"Wrote {output} ({output.stat().st_size:,} bytes), model {trained.model.sha256}")
    if trained.gain:
        terminal.say(f"On the data held back, {trained.gain}")


def _parse_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise SettingsError(f"--option takes NAME=VALUE, not {text!r}")
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name.replace("-", "_"), value
