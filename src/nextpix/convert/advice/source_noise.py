"""`nextpix noise`: which array of a source to measure, and its noise."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nextpix.convert import formats
from nextpix.convert.advice import findings
from nextpix.convert.advice.advising import arrays_of, readable_items
from nextpix.convert.advice.kinds import kinds_among
from nextpix.convert.batch.tree import Location, locations
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.formats.series import finding
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.errors import NextpixError, SettingsError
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
    coarse_step: float | None
    other_images: list[str]  # in the same file


def measure_source(
    location: Location, array: str | None = None, plot: Path | None = None, raw: list[str] | None = None
) -> SourceNoise:
    """Of the array that `array` names or matches, or else of the largest image in the largest file."""
    if plot:
        from nextpix.convert.advice import plots

        plots.check_target(plot, locations(location))
    options = dataclasses.replace(Options.of(raw=raw), roots=tuple(locations(location)))
    with listing.pinned(options.roots):
        return _measure(options, array, plot)


def _measure(options: Options, array: str | None, plot: Path | None) -> SourceNoise:
    wanted, seen = Rule(array, "noise", True), list[str]()
    for place, is_in_a_tree in _largest_first(options):
        with formats.open_source(place, alone=is_in_a_tree) as source:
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
                measured = noise.measure(variable, findings.axis_of_repeats(own, variable.shape))
            except SettingsError as error:
                raise SettingsError(f"{names[variable.name]!r}: {error}") from None
        if plot:
            from nextpix.convert.advice import plots

            plots.noise_curve(measured, names[variable.name], plot)
        others = [names[one.name] for _, one in images if one is not variable]
        curve = measured.levels, measured.variances, measured.coarse_step
        return SourceNoise(
            names[variable.name], own.shape, *measured.noise, measured.from_repeats, *curve, others
        )
    listed = ", ".join([*map(repr, seen[:_MOST_LISTED]), *["..."] * (len(seen) > _MOST_LISTED)])
    raise SettingsError(f"{array!r} matches no array. The images are: {listed}" if seen else "found no image")


def _largest_first(options: Options) -> Iterator[tuple[str, bool]]:
    """Numbered exposures are stacked, even where they are too few for `convert` to join them."""
    kinds = kinds_among(readable_items(options), options)
    for kind in sorted(kinds, key=lambda kind: -sum(item.size or 0 for item in kind.items)):
        paths = [
            item.source for item in kind.items if not (item.members or isinstance(item.format, StoreFormat))
        ]
        if (
            len(paths) > 1
            and len(set(map(os.path.dirname, paths))) == 1
            and _opens(stack := finding.named(paths))
        ):
            yield stack, True
        yield from ((item.source, bool(item.name)) for item in kind.items)


def _opens(stack: str) -> bool:
    """It does not if its files are no planes of one kind."""
    with contextlib.suppress(NextpixError), formats.open_source(stack):
        return True
    return False
