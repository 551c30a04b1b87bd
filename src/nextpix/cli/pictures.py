"""`nextpix sample` and `nextpix filters`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_SweepModel = Annotated[str, Argument(help="A sweep model: its name or .onnx file.")]
_Picture = Annotated[Path, Option("--output", "-o", help="The picture to write.")]


def sample(
    model: _SweepModel = "sweep-mnist-binary",
    output: _Picture = Path("samples.png"),
    count: Annotated[int, Option("--count", "-n", min=1, max=10_000, help="How many images.")] = 100,
    seed: Annotated[int, Option(min=0, help="The same seed draws the same images.")] = 0,
) -> None:
    """Draw a sheet of images from a sweep model, each in one sweep."""
    import nextpix
    from nextpix import inspection

    images = nextpix.load_model(model).sample(count, seed).astype(float)
    inspection.write_sheet(output, (images - images.min()) / (images.max() - images.min() or 1))


def filters(
    model: _SweepModel = "sweep-mnist-binary",
    output: _Picture = Path("filters.png"),
    count: Annotated[int, Option("--count", "-n", min=1, help="The most filters to draw.")] = 100,
    weights: Annotated[
        Literal["U", "V", "R"],
        Option(help="U: into each hidden unit. V: out of it. R: into a pixel, by the direct path."),
    ] = "U",
) -> None:
    """Draw the filters that a sweep model has learned. Grey is zero, and white is positive."""
    import nextpix
    from nextpix import inspection

    loaded = nextpix.load_model(model)
    # Pixels that hardly ever vary have the largest weights, and would drown the ones that matter.
    images = inspection.filters(loaded, weights, count) * loaded.sample(256).std(0)
    peaks = abs(images).max((1, 2), keepdims=True)
    inspection.write_sheet(output, 0.5 + 0.5 * images / peaks.clip(min=1e-300))
