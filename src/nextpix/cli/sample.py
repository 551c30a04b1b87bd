"""`nextpix sample`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def sample(
    model: Annotated[str, Argument(help="A sweep model: its name or .onnx file.")] = "sweep-mnist-binary",
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path("samples.png"),
    count: Annotated[int, Option("--count", "-n", min=1, max=10_000, help="How many images.")] = 100,
    seed: Annotated[int, Option(min=0, help="The same seed draws the same images.")] = 0,
) -> None:
    """Draw a sheet of images from a sweep model, each in one sweep."""
    import nextpix
    from nextpix.cli.sheet import write_sheet

    images = nextpix.load_model(model).sample(count, seed).astype(float)
    write_sheet(output, (images - images.min()) / (images.max() - images.min() or 1))
