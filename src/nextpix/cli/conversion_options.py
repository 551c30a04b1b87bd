"""The options that decide what `convert` writes, which `estimate` takes too."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from nextpix.cli import arguments


def _settings(
    level: arguments.Level = "default",
    model: arguments.Model = None,
    abs_error: arguments.AbsError = None,
    rel_error: arguments.RelError = None,
    noise_error: arguments.NoiseError = None,
    noise: arguments.Noise = None,
    bounds: arguments.Bounds = None,
    rms_error: arguments.RmsError = None,
    psnr: arguments.Psnr = None,
    bottleneck: arguments.Bottleneck = None,
    keep: arguments.Keep = None,
    allow_more_loss: arguments.AllowMoreLoss = False,
    to: Annotated[
        str | None, Option(help="hdf5, zarr or ome-zarr, where the target's name does not say.")
    ] = None,
    zarr_format: arguments.ZarrFormat = None,
    access: arguments.Access = None,
    chunks: arguments.Chunks = None,
    shards: Annotated[
        str | None,
        Option(metavar="[N,N,...]", help="Pack chunks into zarr 3 shards, of this shape if given."),
    ] = None,
    jobs: arguments.Jobs = None,
    max_memory: arguments.MaxMemory = None,
    exact: Annotated[
        bool, Option("--exact", help="Convert only what comes back byte for byte; copy the rest.")
    ] = False,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Copy these files unconverted. Repeatable.")
    ] = None,
    series: Annotated[
        bool, Option(help="Join numbered planes, a DICOM series or an OME-TIFF set into one array.")
    ] = True,
    raw: arguments.Raw = None,
) -> None:
    """Only its signature is used."""


_BY_PATTERN = "abs_error", "rel_error", "noise_error", "noise", "rms_error", "psnr", "bottleneck"


def _parsed(keep: list[str] | None, chunks: str | None, shards: str | None, **given: Any) -> dict[str, Any]:
    lossy = arguments.lossy_settings(keep, **{name: given.pop(name) for name in _BY_PATTERN})
    shard_shape = True if shards == "auto" else arguments.lengths("--shards", shards)
    return given | lossy | {"chunks": arguments.chunks(chunks), "shards": shard_shape}


def with_conversion_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts them in place of the command's parameter `settings`, which gets them as the API's keywords."""
    shared, own = (inspect.signature(function).parameters for function in (_settings, command))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        settings = _parsed(**{name: given.pop(name) for name in shared})
        command(settings=settings, **given)

    joined = [one for name in own for one in (shared.values() if name == "settings" else [own[name]])]
    run.__annotations__ = {one.name: one.annotation for one in joined}
    run.__signature__ = inspect.Signature(joined)  # type: ignore[attr-defined]
    return run
