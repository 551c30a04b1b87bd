"""Which arrays a lossy setting reaches, and what they have lost before."""

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

import numpy as np

from nextpix.convert import layouts, places
from nextpix.convert.content.image import described
from nextpix.convert.content.nodes import Array, Group, Link, Source, join, names_in, parents, show
from nextpix.convert.formats.folder import FolderSource
from nextpix.convert.formats.hdf5 import HDF5
from nextpix.convert.formats.tiff.description import TAGS, stored_tags
from nextpix.convert.formats.tiff.georeference import band_attributes
from nextpix.convert.formats.zarr import ome
from nextpix.convert.options import Options
from nextpix.errors import SettingsError
from nextpix.settings import Settings
from nextpix.stores.conventions import Variable, keeping_meaning, no_data_values, packing
from nextpix.stores.images import candidate_images
from nextpix.stores.loss import Step, loss_steps, summed_loss

_MOST_LINKS = 16  # in a row, as in HDF5
_EXACT_NEXUS_CLASSES = [
    [f"NX{name}"]
    for name in ("positioner", "transformations", "calibration", "off_geometry", "detector_module")
]
_PALETTE = 3  # TIFF's PhotometricInterpretation


def history(array: Array) -> list[Step]:
    """Each loss that the array has been through, in the user's units. A lossy codec counts as one."""
    steps = loss_steps(array.attrs) if array.attrs else []
    settings = array.read_settings()
    if settings is None or not settings.loss:
        return steps
    scale = scale_of(array)
    return [*steps, {name: e * scale if name == "abs_error" else e for name, e in settings.loss.items()}]


class AlreadyLossyError(SettingsError):
    """It is about one source, so a batch copies that and goes on."""


def with_units(array: Array) -> dict[str, Any]:
    """Its attributes. GDAL shows a GeoTIFF unscaled and xarray scaled, so its bounds hold for both."""
    packed = packing(array.attrs) if TAGS in array.attrs else (1, 0)
    if packed != (1, 0) and abs(packed[0]) <= 1 and packed == packing(band_attributes(stored_tags(array), 1)):
        return array.attrs | {"scale_factor": 1, "add_offset": 0}
    return array.attrs


def scale_of(array: Array) -> float:
    return abs(packing(with_units(array))[0]) if array.attrs else 1.0


def meaning_of(array: Array) -> Settings:
    """The values, valid range and limits that any loss must respect, in stored units."""
    variable = Variable(array.path, array.shape, array.dtype, with_units(array))
    return keeping_meaning(Settings.of(abs_error=1), variable)


def no_data(array: Array) -> list[Any]:
    """The values that its attributes and its fill value mark as missing."""
    is_real = array.fill is not None and array.dtype.kind in "iuf"
    # In zarr 2 xarray masks the fill value, even zero.
    is_mark = is_real and (array.fill or "_ARRAY_DIMENSIONS" in array.attrs)
    return no_data_values(array.attrs) + ([array.fill.item()] if is_mark else [])


def variables(source: Source, options: Options) -> list[Variable]:
    exact, links = _marked_exact(source), dict[str, list[str]]()
    for node in source.nodes.values():
        if isinstance(node, Link):
            links.setdefault(_followed(source, node.path), []).append(node.path)
    new_paths: dict[str, list[str]] = {}
    if view := layouts.view_if_laid_out(source, options) if options.is_lossy else None:
        exact |= {view.origins.get(path, path) for path in _marked_exact(view) - view.made}
        for path, origin in view.origins.items():
            new_paths.setdefault(origin, []).extend(() if path in source.nodes else [path])
    if isinstance(source, FolderSource):  # so that a pattern for a series' files means the same as in a batch
        for prefix, name in {prefix: name for name, prefix in source.in_series.items()}.items():
            new_paths.setdefault(prefix, []).append(name)
    for array in source.arrays:  # in OME-Zarr an image's path is only a number
        if re.fullmatch(r"[\d/]+", array.path) and (name := described(array).name):
            links.setdefault(array.path, []).append(name)
    found = [
        Variable(
            array.path or "data",
            array.shape,
            array.dtype,
            array.attrs,
            array.path in exact or array.holds_flags,
            links.get(array.path, ()),
            array.read,
            file=path_in_tree(source.known_as, options.roots),
            is_alone=array.path == "",
            new_paths=new_paths.get(array.path, ()),
        )
        for array in source.arrays
        if array.numeric
    ]
    if any(rule.pattern is None for rule in (*options.request.rules, *options.psnr.rules)):
        # Tiny tables are copied exactly in any case, so they leave no doubt about which image is meant.
        tiny = {array.path for array in source.arrays if array.tiny}
        if any(image.name not in tiny for image in candidate_images(found)):
            return [dataclasses.replace(one, stay_exact=True) if one.name in tiny else one for one in found]
    return found


def rules_for_the_file(location: str, options: Options) -> tuple[tuple[bool, bool], ...]:
    """Equal for two planes unless a pattern tells their files apart."""
    plane = Variable("data", (), np.dtype("u1"), file=path_in_tree(location, options.roots), is_alone=True)
    rules = *options.request.rules, *options.request.noises, *options.psnr.rules
    return tuple((rule.names(plane), rule.reaches(plane)) for rule in rules)


def path_in_tree(location: str, roots: Iterable[str]) -> str:
    """Folders above what the user gave to convert must not match a pattern."""
    inside = (
        PurePath(location).relative_to(root) for root in roots if PurePath(root) in PurePath(location).parents
    )
    return next(inside, PurePath(places.name_of(location))).as_posix()


def check_matches(found: Iterable[Variable], options: Options) -> None:
    found = list(found)
    options.request.check_matches(found)
    with _speaking_of_psnr():
        options.psnr.check_matches(found)
    _refuse_one_bound_for_unlike_units(found, options)


def _refuse_one_bound_for_unlike_units(found: list[Variable], options: Options) -> None:
    """Archives often have one quantity in each file, where a bound that suits one would wipe out another."""
    bare = [rule.setting for rule in options.request.rules if rule.pattern is None]
    if not {"abs_error", "rms_error"} & set(bare):
        return
    units: dict[str, set[str]] = {}
    for image in candidate_images(found):
        if text := image.text("units"):
            units.setdefault(image.file, set()).add(text)
    files = {frozenset(names): file for file, names in units.items()}
    for first, second in itertools.combinations(files, 2):
        if not first & second:
            raise SettingsError(
                f"{files[first]} and {files[second]} have different units, {min(first)} and {min(second)}. "
                f"Say which images {bare[0]} is for, by name or with a pattern such as '*'."
            )


def assign(
    source: Source, options: Options, peak_of: Callable[[Array], float], note: Callable[[str, str], None]
) -> dict[str, Settings]:
    """The lossy settings by path, in the user's units. `note` is told what a wildcard spares, and why."""
    if not options.is_lossy:
        return {}
    found = variables(source, options)

    def say(variable: Variable, text: str) -> None:
        note(variable.name if variable.name in source.nodes else "", text)

    by_bound = options.request.assign(found, say)
    with _speaking_of_psnr():
        by_psnr = options.psnr.assign(found, say)
    assigned = {}
    for array in source.arrays:
        name = array.path or "data"
        settings, share = by_bound.get(name), by_psnr[name].rms_error if name in by_psnr else None
        if settings is None or not (settings.loss or share):
            continue
        if share and settings.loss:
            raise SettingsError(
                f"give {name!r} at most one lossy setting, not psnr and {next(iter(settings.loss))}"
            )
        if (earlier := history(array)) and not options.allow_more_loss:
            raise AlreadyLossyError(
                f"{show(array.path)} has already lost {describe(summed_loss(earlier))}, and a second lossy "
                "conversion adds to that; pass --allow-more-loss if you mean it"
            )
        if share:
            error = share * peak_of(array) * scale_of(array)
            settings = dataclasses.replace(options.request.shared, rms_error=error or None)
        assigned[array.path] = settings.keeping(*no_data(array))
    return assigned


def describe(loss: Step) -> str:
    texts = {name: ",".join(f"{number:.6g}" for number in np.ravel(value)) for name, value in loss.items()}
    return ", ".join(f"{name} {text}" for name, text in texts.items())


@contextmanager
def _speaking_of_psnr() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(str(error).replace("rms_error", "psnr")) from None


def _marked_exact(source: Source) -> set[str]:
    """Coordinates and labels that only the surrounding groups or the file's format reveal."""
    exact: set[str] = set()
    exact_groups: set[str] = set()
    for node in source.nodes.values():
        attrs = ome.content_of(node)
        if isinstance(node, Group):
            axes = [name for key in ("axes", "coordinates") for name in names_in(attrs.get(key))]
            axes += [key.removesuffix("_indices") for key in attrs if key.endswith("_indices")]
            exact |= {_followed(source, join(node.path, name)) for name in axes}
            if names_in(attrs.get("NX_class")) in _EXACT_NEXUS_CLASSES or "image-label" in attrs:
                exact_groups.add(node.path)
            exact_groups |= {join(node.path, name).strip("/") for name in names_in(attrs.get("labels"))}
        elif isinstance(node, Array):
            folder = node.path.rpartition("/")[0]
            exact |= {_followed(source, join(folder, name)) for name in names_in(attrs.get("axes"))}
            is_palette = "palette" in attrs or stored_tags(node).get("PhotometricInterpretation") == _PALETTE
            is_matlab_text = names_in(attrs.get("MATLAB_class")) in (["char"], ["logical"])
            is_position = "transformation_type" in attrs or ("axis" in attrs and source.format is HDF5)
            if is_palette or is_matlab_text or is_position:
                exact.add(node.path)
    return exact | {array.path for array in source.arrays if not exact_groups.isdisjoint(parents(array.path))}


def _followed(source: Source, path: str, depth: int = 0) -> str:
    """The object's own path, through any links within the file, those to groups too."""
    reached = ""
    for name in path.split("/"):
        reached = posixpath.normpath(f"/{join(reached, name)}").lstrip("/")
        link = source.nodes.get(reached)
        if isinstance(link, Link) and not link.file and depth < _MOST_LINKS:
            to = link.to if link.kind == "hard" else posixpath.join(posixpath.dirname(reached), link.to)
            reached = _followed(source, to, depth + 1)
            if isinstance(source.nodes.get(reached), Link):  # a loop, or another file
                break
    return reached
