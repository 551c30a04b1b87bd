"""The pictures of `noise --plot` and `advise --plot`."""

from pathlib import Path

import numpy as np

from nextpix.convert.advice.suggestion import Suggestion
from nextpix.convert.verify.plot import Figure, check_plot_name
from nextpix.errors import SettingsError
from nextpix.measuring.noise import NoiseMeasurement
from nextpix.stores.bounds_file import quoted

_MOST_PANELS = 12
_COLUMNS = 4


def check_target(path: Path, sources: list[str]) -> None:
    check_plot_name(path)
    if not path.parent.is_dir():
        raise SettingsError(f"there is no folder {path.parent} for the plot")
    if path.exists() and any(path.resolve().is_relative_to(Path(one).resolve()) for one in sources):
        raise SettingsError(f"the plot would replace {path}, which is part of the source")


def noise_curve(measured: NoiseMeasurement, name: str, path: Path) -> None:
    figure, noise = Figure(figsize=(7, 4.5), layout="constrained"), measured.noise
    axes = figure.subplots()
    levels = np.linspace(measured.levels[0], measured.levels[-1], 200)
    axes.plot(measured.levels, measured.variances, "o", label="measured")
    fit = f"gain {noise.gain:g}, offset {noise.offset:g}, read {noise.read:g}"
    axes.plot(
        levels, noise.sigma(levels) ** 2, label=fit + " (on the low side)" * (not measured.from_repeats)
    )
    axes.set(xlabel="signal (stored counts)", ylabel="variance", ylim=(0, None))
    axes.set_title(quoted(name), parse_math=False)
    axes.legend()
    figure.savefig(path, dpi=110)


def size_against_error(suggestions: list[Suggestion], path: Path) -> None:
    """A panel for each of the largest arrays that have a bound."""
    shown = sorted((one for one in suggestions if one.curve), key=lambda one: -(one.lossless_bytes or 0))
    del shown[_MOST_PANELS:]
    columns = min(len(shown), _COLUMNS) or 1
    rows = -(-len(shown) // columns) or 1
    figure = Figure(figsize=(max(3.6 * columns, 5), 3 * rows + 0.5), layout="constrained")
    figure.suptitle("Size against error; the dot is the suggestion" if shown else "Every array stays exact")
    for number, one in enumerate(shown, 1):
        assert one.outcome and one.lossless_bytes
        axes, percent = figure.add_subplot(rows, columns, number), 100 / one.lossless_bytes
        curve = [point for point in one.curve if point.rms_error]
        axes.semilogx([point.rms_error for point in curve], [point.bytes * percent for point in curve], ".-")
        axes.plot(one.outcome.rms_error, one.outcome.bytes * percent, "o", markersize=9)
        axes.set(ylabel="% of lossless size", ylim=(0, 100))
        axes.minorticks_off()
        axes.set_xlabel("rms error" + f" ({quoted(one.units)[1:-1]})" * bool(one.units), parse_math=False)
        axes.set_title(quoted(one.name)[1:-1][-36:], parse_math=False)
    figure.savefig(path, dpi=110)
