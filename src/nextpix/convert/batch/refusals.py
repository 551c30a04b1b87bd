"""Refusing options that would do nothing, or the wrong thing, before anything is written."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field

from nextpix.convert import formats, layouts, lossy
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.convert.options import Options
from nextpix.convert.progress import Watch
from nextpix.errors import SettingsError
from nextpix.stores.conventions import Variable


@dataclass
class Glance:
    """At one source's arrays."""

    variables: list[Variable] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    is_lossy: bool = False
    mistake: str = ""  # in the settings, which only this source shows


def needs_a_glance(options: Options) -> bool:
    return options.is_lossy or bool(_lengths(options))


def glance(location: str, options: Options, watch: Watch | None = None) -> Glance:
    """With `watch` it is one of a batch, whose faults are reported when its turn comes."""
    try:
        with formats.open_source(location, alone=watch is not None) as source:
            found = Glance([dataclasses.replace(one, read=None) for one in lossy.variables(source, options)])
            arrays = source.arrays + (layouts.view_if_laid_out(source, options) or source).arrays
            found.ranks = {len(array.shape) for array in arrays if array.numeric}
            try:
                if watch is not None or options.dry_run:
                    found.is_lossy = bool(lossy.assign(source, options, lambda _: 1.0, lambda *_: None))
            except SettingsError as error:
                if watch is None:
                    raise
                found.mistake = "" if isinstance(error, lossy.AlreadyLossyError) else f"{location}: {error}"
            return found
    except Exception:
        if watch is None:
            raise
        return Glance()


def check_formats(targets: set[Format | None], options: Options) -> None:
    for format in targets:
        if not isinstance(format, StoreFormat) and not options.restoring:
            title = format.title if format else "that"
            raise SettingsError(f"{title} cannot hold nextpix data; convert to .zarr or .h5, or use restore")
    if (options.shards or options.zarr_format) and targets and formats.ZARR not in targets:
        raise SettingsError("shards and a zarr format apply only to a zarr target")
    if options.shards and options.zarr_format == 2:
        raise SettingsError("shards need zarr format 3")
    if options.exact and options.is_lossy:
        raise SettingsError("--exact takes no lossy setting, since nothing lossy comes back byte for byte")


def check_arrays(glances: Iterable[Glance], options: Options) -> None:
    glances = list(glances)
    if mistake := next((one.mistake for one in glances if one.mistake), None):
        raise SettingsError(mistake)  # or such files would be copied, and the command would succeed
    lossy.check_matches((variable for one in glances for variable in one.variables), options)
    for name, lengths in _lengths(options).items():
        if not any(len(lengths) in one.ranks for one in glances):
            raise SettingsError(
                f"{name} {','.join(map(str, lengths))} fit no array: none has {len(lengths)} axes"
            )


def _lengths(options: Options) -> dict[str, tuple[int, ...]]:
    return {
        name: value for name in ("chunks", "shards") if isinstance(value := getattr(options, name), tuple)
    }
