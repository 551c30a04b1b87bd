"""Which of an array's axes becomes which of OME's."""

from collections.abc import Sequence
from dataclasses import dataclass

from nextpix.convert.content.arrangement import Axes
from nextpix.grid import Shape
from nextpix.stores.chunk_shape import image_axes

_NAMES = {
    "t": "t time times timepoint timepoints",
    "c": "c ch channel channels band bands e wavelength energy",
    "z": "z depth plane planes slice slices section sections",
    "y": "y row rows lat latitude",
    "x": "x col cols column columns lon longitude",
    "s": "s rgb rgba",
    # Each place along one of these is an image of its own. The letters are tifffile's.
    "apart": "m r position positions scene scenes series tile tiles mosaic view views well field",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


@dataclass(frozen=True)
class OmeAxes:
    """By OME's letter, or s for colour samples, the source's axis."""

    sources: dict[str, int]
    guessed: str = ""  # the letters that no name gave

    @property
    def names(self) -> str:
        present = self.sources.keys() | {"y", "x"} | ({"c"} if "s" in self.sources else set())
        return "".join(letter for letter in "tczyx" if letter in present)

    def joined(self, names: str = "") -> Axes:
        """For `arranged`. Samples run fastest among the channels."""
        return tuple(
            tuple(self.sources[one] for one in ("cs" if letter == "c" else letter) if one in self.sources)
            for letter in names or self.names
        )


def ome_axes(dims: Sequence[str], shape: Shape) -> OmeAxes:
    """Axes without a known name take the places that are left, and any beyond those are split off."""
    sources: dict[str, int] = {}
    unknown = []
    for axis, name in enumerate(dims or [""] * len(shape)):
        kind = _KINDS.get(name.lower())
        if kind is None or kind in sources:
            unknown.append(axis)
        elif kind != "apart":
            sources[kind] = axis
    named, last = set(sources), len(shape) - 1
    has_samples = named >= {"y", "x"} or ("x" not in named and image_axes(shape).stop == last)
    if has_samples and last in unknown and "s" not in named:
        sources["s"] = unknown.pop()
    for letter in "xy":
        if letter not in sources and unknown:
            sources[letter] = unknown.pop()
    unknown = [axis for axis in unknown if shape[axis] > 1]
    free = [letter for letter in "ztc" if letter not in sources][: len(unknown)]
    sources |= zip(sorted(free, key="zct".index), reversed(unknown), strict=False)
    return OmeAxes(sources, "".join(letter for letter in "tczyxs" if letter in sources.keys() - named))
