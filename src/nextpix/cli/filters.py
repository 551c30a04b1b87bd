"""`nextpix filters`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option


def filters(
    model: Annotated[str, Argument(help="A sweep model: its name or .onnx file.")] = "sweep-mnist-binary",
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path("filters.png"),
    count: Annotated[int, Option("--count", "-n", min=1, help="The most filters to draw.")] = 100,
    weights: Annotated[
        Literal["U", "V", "R"],
        Option(help="U: into each hidden unit. V: out of it. R: into a pixel, by the direct path."),
    ] = "U",
) -> None:
    """Draw the filters that a sweep model has learned. Grey is zero, and white is positive."""
    import numpy as np

    import nextpix
    from nextpix import inspection
    from nextpix.cli.sheet import write_sheet

    loaded = nextpix.load_model(model)
    # Pixels that hardly ever vary have the largest weights, and would drown the ones that matter.
    images = inspection.filters(loaded, weights, count) * loaded.sample(256).std(0)
    peaks = np.abs(images).max((1, 2), keepdims=True)
    write_sheet(output, 0.5 + 0.5 * images / np.where(peaks > 0, peaks, 1))
