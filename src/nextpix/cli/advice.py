"""`nextpix noise` and `nextpix advise`."""

import glob
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nextpix.cli import arguments, terminal
from nextpix.cli.convert import Sources
from nextpix.cli.terminal import say, size

if TYPE_CHECKING:
    from nextpix.convert.advice.suggestion import Suggestion


def noise(
    source: Annotated[str, Argument(help="Exposures of one still scene: a file, a store or a folder.")],
    array: Annotated[
        str | None, Option(metavar="NAME", help="The array to measure. By default the largest image.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw variance against signal into this file.")] = None,
    raw: arguments.Raw = None,
    json: arguments.Json = False,
) -> None:
    """Measure a sensor's gain, offset and read noise, for --noise-error."""
    from nextpix.convert.advice.source_noise import measure_source

    result = measure_source(source, array, plot, raw)
    numbers = [repr(number).removesuffix(".0") for number in (result.gain, result.offset, result.read)]
    name = f"{glob.escape(result.array)}=" if result.other_images else ""
    flags = shlex.join(["--noise-error", f"{name}0.5", "--noise", name + ",".join(numbers)])
    if json:
        terminal.print_json(vars(result) | {"flags": flags})
        return
    basis = "differences between frames" if result.from_repeats else "single images, and so on the low side"
    say(f"{result.array} ({terminal.lengths(result.shape)}), from {basis}:")
    say("  gain {}, offset {}, read {}".format(*numbers))
    say(f"  seen from {result.levels[0]:.4g} to {result.levels[-1]:.4g} counts")
    if result.gain and not result.read:
        say("  no dark level was found, so the offset is where the variance would reach zero")
    if result.coarse_step:
        say(
            f"  the values come in steps of {result.coarse_step:g}, so --noise-error will leave many chunks "
            "exact, to keep their means. Divide the values by the step first."
        )
    if result.other_images:
        say(f"  --array chooses among {len(result.other_images)} more, such as {result.other_images[0]}")
    say(f"For convert: {flags}")


def advise(
    sources: Sources,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the bounds to this .toml file.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw size against error into this file.")] = None,
    information: Annotated[float, Option(help="The share of real information to keep.")] = 0.99,
    noise_error: Annotated[float, Option(help="The bound in sigmas, where noise can be measured.")] = 0.5,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a bounds file that exists.")] = False,
    raw: arguments.Raw = None,
    json: arguments.Json = False,
) -> None:
    """Suggest a lossy bound for each array, from its own noise or real information."""
    from nextpix.convert.advice import advising

    advice = advising.advise(
        sources,
        output,
        information=information,
        noise_error=noise_error,
        plot=plot,
        overwrite=overwrite,
        raw=raw,
    )
    if json:
        terminal.print_json(advice)
        return
    bounded = [one for one in advice.arrays if one.outcome]
    heading = ("array", "bound", "units", "lossless", "lossy", "max error", "rms error", "PSNR", "from")
    terminal.table(heading, map(_row, bounded), right=(3, 4, 5, 6, 7))
    for reason, names in advice.exact_by_reason().items():
        say(f"  exact: {advising.abridged(names)}: {reason}")
    terminal.notes("left out", advice.notes)
    before = sum(one.lossless_bytes or 0 for one in bounded)
    after = sum(one.outcome.bytes for one in bounded if one.outcome)
    say(
        f"With these bounds, about {size(after)} in place of {size(before)}."
        if bounded
        else "All stays exact."
    )
    if output:
        say(f"Check and edit {output}, then convert with --bounds {shlex.quote(str(output))}")


def _row(one: "Suggestion") -> tuple[str, ...]:
    assert one.outcome
    name, value = next(iter(one.setting.items()))
    return (
        one.name,
        f"{name} {value:g}",
        one.units,
        size(one.lossless_bytes),
        size(one.outcome.bytes),
        f"{one.outcome.max_error:.3g}",
        f"{one.outcome.rms_error:.3g}",
        f"{one.outcome.psnr:.0f} dB",
        one.reason,
    )
