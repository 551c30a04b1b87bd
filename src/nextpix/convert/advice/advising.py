"""`advise`: a suggestion for each array of a source, and the bounds file that holds them."""

import dataclasses
import glob
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from nextpix.convert import formats, lossy, places
from nextpix.convert.advice import findings
from nextpix.convert.advice.findings import Findings
from nextpix.convert.advice.kinds import FileKind, kinds_among
from nextpix.convert.advice.suggestion import Suggestion, Tryout, suggest
from nextpix.convert.batch import deciding
from nextpix.convert.batch.tree import Item, Location, locations
from nextpix.convert.content.nodes import Array, Note, Source
from nextpix.convert.estimate import items_of
from nextpix.convert.formats.format import StoreFormat
from nextpix.convert.objects import listing
from nextpix.convert.options import Options
from nextpix.errors import NextpixError, SettingsError
from nextpix.grid import Region
from nextpix.stores.bounds_file import NamedBound, line_of, quoted
from nextpix.stores.conventions import Variable, packing
from nextpix.stores.images import candidate_images, doubt_about

_FILES_OF_A_KIND = 4
_LONGEST_LIST = 90  # characters of the names that stay exact for one reason
_HEADING = """\
# Lossy bounds for nextpix: check them, then give this file to `convert --bounds`.
# Each line is an array's path, or a pattern with *, and one of
#   abs_error    the most that a value may move, in the array's units
#   rel_error    the same, as a share of the value
#   noise_error  the same, in sigmas of noise = [gain, offset, read]
# An array without a line stays exact.
"""


@dataclass
class Advice:
    arrays: list[Suggestion]
    notes: list[Note]  # files that could not be read

    def exact_by_reason(self) -> dict[str, list[str]]:
        exact: dict[str, list[str]] = {}
        for one in (one for one in self.arrays if not one.outcome):
            exact.setdefault(one.reason, []).append(one.name)
        return exact

    def as_toml(self) -> str:
        lines, exact = [_HEADING], self.exact_by_reason()
        for one in self.arrays:
            if one.outcome and one.lossless_bytes:
                units = f"in {quoted(one.units)[1:-1]}; " if one.units and "abs_error" in one.setting else ""
                remark = f"{units}{one.outcome.bytes / one.lossless_bytes:.0%} of lossless; {one.reason}"
                lines.append(f"{line_of(NamedBound(one.name, one.setting, one.is_literal))}  # {remark}")
        lines += ["\n# These stay exact:"] * bool(exact)
        lines += [f"#   {abridged(list(map(quoted, names)))}: {reason}" for reason, names in exact.items()]
        return "\n".join(lines) + "\n"


def abridged(names: list[str]) -> str:
    count = max(sum(end <= _LONGEST_LIST for end in accumulate(len(name) + 2 for name in names)), 1)
    return ", ".join(names[:count]) + f" and {len(names) - count} more" * (len(names) > count)


def advise(
    sources: Location | Sequence[Location],
    output: Path | None = None,
    *,
    information: float = 0.99,
    noise_error: float = 0.5,
    plot: Path | None = None,
    overwrite: bool = False,
    raw: list[str] | None = None,
) -> Advice:
    if not 0.5 <= information < 1:
        raise SettingsError(f"--information is a share from 0.5 to below 1, such as 0.999, not {information}")
    if not 0 < noise_error < math.inf:
        raise SettingsError(f"--noise-error must be above zero, such as 0.25, not {noise_error}")
    if output:
        _check_output(output, overwrite)
    if plot:
        from nextpix.convert.advice import plots

        plots.check_target(plot, locations(sources))
    options = dataclasses.replace(Options.of(raw=raw), roots=tuple(locations(sources)))
    with listing.pinned(options.roots):
        return _advise(options, output, information, noise_error, plot, overwrite)


def _advise(
    options: Options,
    output: Path | None,
    information: float,
    noise_error: float,
    plot: Path | None,
    overwrite: bool,
) -> Advice:
    items = readable_items(options)
    # `convert` copies a tree's pictures, so a line for them would match nothing. Alone they become one store.
    items = [item for item in items if not (item.name and deciding.reason_to_copy(item, options))] or items
    adviser = _Adviser(options, information, noise_error, plot is not None)
    kinds = kinds_among(items, options)
    # Without the file's name, the advice also serves for others like it, and in xarray.
    is_one = len(kinds) == 1 and (not items[0].name or isinstance(items[0].format, StoreFormat))
    advice = Advice([one for kind in kinds for one in adviser.for_kind(kind, is_one)], adviser.notes)
    if not advice.arrays:
        raise SettingsError(
            "found no array of numbers" + "".join(f"; {one.text}" for one in advice.notes[:1])
        )
    if output:
        with open(output, "w" if overwrite else "x", encoding="utf-8") as file:
            file.write(advice.as_toml())
    if plot:
        from nextpix.convert.advice import plots

        plots.size_against_error(advice.arrays, plot)
    return advice


def _check_output(output: Path, overwrite: bool) -> None:
    if output.suffix.lower() != ".toml":
        raise SettingsError(f"the bounds file's name must end in .toml, not {output}")
    if output.exists() and not overwrite:
        raise SettingsError(f"{output} exists, and may have been edited; give another name, or --overwrite")
    if not output.parent.is_dir():
        raise SettingsError(f"there is no folder {output.parent} for the bounds file")


def readable_items(options: Options) -> list[Item]:
    items = [item for root in options.roots for item in items_of(root, options)]
    if items := [item for item in items if not item.error and (item.format or not item.name)]:
        return items
    raise SettingsError("found no file that nextpix can read")


def arrays_of(source: Source, options: Options) -> Iterator[tuple[Array, Variable, bool]]:
    """With all no-data values declared, and whether its shape and attributes let it be an image."""
    variables = lossy.variables(source, options)
    images = {image.name for image in candidate_images(variables)}
    for array, variable in zip((one for one in source.arrays if one.numeric), variables, strict=True):
        attributes = lossy.with_units(array) | {"no_data": lossy.no_data(array)}
        variable = dataclasses.replace(variable, attributes=attributes)
        is_candidate = variable.name in images
        yield array, _written_part(array, variable) if is_candidate else variable, is_candidate


def _written_part(array: Array, variable: Variable) -> Variable:
    """An acquisition that stopped early leaves most of its array blank."""
    cell = array.written_grain
    if not (written := array.list_chunks()):
        return variable
    starts = np.min(list(written), 0) * cell
    stops = np.minimum((np.max(list(written), 0) + 1) * cell, array.shape)

    def read(region: Region) -> np.ndarray:
        moved = zip(region, starts.tolist(), strict=True)
        return array.read(tuple(slice(part.start + start, part.stop + start) for part, start in moved))

    return dataclasses.replace(variable, shape=tuple((stops - starts).clip(0).tolist()), read=read)


class _Adviser:
    def __init__(self, options: Options, share: float, sigmas: float, with_curves: bool) -> None:
        self._options, self._share, self._sigmas, self._with_curves = options, share, sigmas, with_curves
        self.notes: list[Note] = []

    def for_kind(self, kind: FileKind, is_the_only: bool) -> list[Suggestion]:
        """The strictest findings from a few of its files. Sizes are measured on the last to be read."""
        count = min(len(kind.items), _FILES_OF_A_KIND)
        chosen = [kind.items[k * (len(kind.items) - 1) // max(count - 1, 1)] for k in range(count)]
        sizes = {item: item.size or places.size_of(item.source) for item in kind.items}
        found, suggestions = dict[str, Findings](), dict[str, Suggestion]()
        for item in chosen:
            try:
                with formats.open_source(item.source, alone=bool(item.name)) as source:
                    copies = sum(sizes.values()) / max(sizes[item], 1) if count > 1 else 1
                    for array, variable, is_candidate in arrays_of(source, self._options):
                        suggestion = _blank(array, variable, kind, is_the_only)
                        own, sample = self._findings(array, variable, is_candidate, kind)
                        own = found[variable.name] = own.with_those_of(found.get(variable.name, own))
                        suggestion.reason = own.exact_because or "it is not in all of its files"
                        suggestions[variable.name] = suggestion
                        if not own.exact_because and item is chosen[-1]:
                            tryout = Tryout(array, variable, sample, copies)
                            suggest(suggestion, own, tryout, self._sigmas, self._with_curves)
            except (NextpixError, OSError) as error:
                if not item.name:
                    raise
                self.notes.append(Note(item.source, str(error)))
        return list(suggestions.values())

    def _findings(
        self, array: Array, variable: Variable, is_candidate: bool, kind: FileKind
    ) -> tuple[Findings, list]:
        if reason := _reason_to_spare(array, variable, is_candidate):
            return Findings(reason), []
        if not kind.name or any("\ud800" <= one <= "\udfff" for one in kind.name + variable.name):
            return Findings("no name or pattern in this file could single it out"), []
        sample = findings.sample_of(variable)
        return findings.find(array, variable, sample, self._share), sample


def _reason_to_spare(array: Array, variable: Variable, is_candidate: bool) -> str | None:
    if not variable.could_be_image:
        return "it is no image"
    if not is_candidate:
        return "it holds coordinates, labels or flags"
    if array.tiny or 0 in variable.shape:
        return "it is tiny"
    if array.dtype.kind == "c":
        return "it is complex, for which there is no measure here"
    if not (packing(variable.attributes)[0] and np.isfinite(packing(variable.attributes)).all()):
        return "its scale_factor or add_offset is unusable"
    return findings.earlier_loss(array) or doubt_about(variable)


def _blank(array: Array, variable: Variable, kind: FileKind, is_the_only: bool) -> Suggestion:
    if variable.is_alone:
        name, is_pattern = kind.name or variable.file, kind.is_pattern
    elif is_the_only:
        name, is_pattern = variable.name, False
    else:
        own = glob.escape(variable.name) if kind.is_pattern else variable.name
        name, is_pattern = f"{kind.name or variable.file}/{own}", kind.is_pattern
    is_literal = not is_pattern and glob.escape(name) != name
    return Suggestion(name, is_literal, array.shape, array.type_name, variable.text("units"), "")
