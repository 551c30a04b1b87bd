"""`nextpix noise`: which array of a source to measure, and its noise."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert import formats
from nextpix.convert.advice import findings
from nextpix.convert.advice.advising import arrays_of, readable_items
from nextpix.convert.batch.tree import Location, locations
from nextpix.convert.options import Options
from nextpix.errors import SettingsError
from nextpix.measuring import noise
from nextpix.stores.images import doubt_about
from nextpix.stores.request import Rule

_MOST_LISTED = 8


@dataclass
class SourceNoise:
    array: str
    shape: tuple[int, ...]
    gain: float
    offset: float
    read: float
    from_repeats: bool  # or else from single images, and on the low side
    levels: list[float]
    variances: list[float]
    other_images: list[str]  # in the same file


def measure_source(
    location: Location, array: str | None = None, plot: Path | None = None, raw: list[str] | None = None
) -> SourceNoise:
    """Of the array that `array` names or matches, or else of the largest image in the largest file."""
    if plot:
        from nextpix.convert.advice import plots

        plots.check_target(plot, locations(location))
    options = dataclasses.replace(Options.of(raw=raw), roots=tuple(locations(location)))
    wanted, seen = Rule(array, "noise", True), list[str]()
    for item in sorted(readable_items(options), key=lambda item: -(item.size or 0)):
        with formats.open_source(item.source, alone=bool(item.name)) as source:
            found = sorted(arrays_of(source, options), key=lambda one: -one[0].nbytes)
            names = {one.name: one.file if one.is_alone else one.name for _, one, _ in found}
            images = [(own, one) for own, one, is_candidate in found if is_candidate]
            seen += [names[one.name] for _, one in images]
            if array is None:  # a mask or a flat field is measured only for want of anything else
                chosen = next((pair for pair in images if not doubt_about(pair[1])), next(iter(images), None))
            else:
                named = [(own, one) for own, one, _ in found if wanted.names(one)]
                chosen = next(iter(named or [pair for pair in images if wanted.reaches(pair[1])]), None)
            if chosen is None:
                continue
            own, variable = chosen
            if reason := findings.earlier_loss(own):
                raise SettingsError(f"cannot measure the noise of {names[variable.name]!r}, as {reason}")
            try:
                measured = noise.measure(variable, findings.axis_of_repeats(own))
            except SettingsError as error:
                raise SettingsError(f"{names[variable.name]!r}: {error}") from None
        if plot:
            plots.noise_curve(measured, names[variable.name], plot)
        others = [names[one.name] for _, one in images if one is not variable]
        curve = measured.levels, measured.variances
        return SourceNoise(
            names[variable.name], own.shape, *measured.noise, measured.from_repeats, *curve, others
        )
    listed = ", ".join([*map(repr, seen[:_MOST_LISTED]), *["..."] * (len(seen) > _MOST_LISTED)])
    raise SettingsError(f"{array!r} matches no array. The images are: {listed}" if seen else "found no image")
