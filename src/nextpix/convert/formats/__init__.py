"""The table of formats. A file's content tells its format, not its name.

To add one, write a module with a `Format`, and list it here.
"""

import contextlib
import os
from collections.abc import Iterator

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Source, reading
from nextpix.convert.formats import loss_file
from nextpix.convert.formats.folder import FOLDER
from nextpix.convert.formats.format import Format, StoreFormat
from nextpix.convert.formats.hdf5 import HDF5
from nextpix.convert.formats.numpy import NPY, NPZ
from nextpix.convert.formats.pictures import PICTURE
from nextpix.convert.formats.plain import DICOM, PLAIN_FORMATS, RAW
from nextpix.convert.formats.series import SERIES
from nextpix.convert.formats.tiff import TIFF
from nextpix.convert.formats.zarr import ZARR
from nextpix.errors import SettingsError

# The first that fits counts. DICOM's preamble can look like TIFF.
FORMATS: tuple[Format, ...] = (DICOM, TIFF, NPY, ZARR, NPZ, HDF5, *PLAIN_FORMATS, PICTURE, FOLDER, SERIES)
NOT_A_STORE = "it is not a zarr store: its root has no zarr.json, .zgroup or .zarray"


def named(name: str) -> Format:
    for format in FORMATS:
        if format.name == name:
            return format
    raise SettingsError(f"there is no format {name!r:.40}; check the name, or upgrade nextpix")


def by_suffix(path: places.AnyPlace) -> Format | None:
    """The format that a target's name asks for."""
    suffix = os.path.splitext(os.path.normpath(str(path)))[1].lower()
    return next((format for format in FORMATS if suffix in format.suffixes), None)


def store_for(own: Format, to: str | None) -> Format:
    """What a source becomes where no target's name says."""
    return named(to) if to else own if isinstance(own, StoreFormat) else ZARR


def detect(location: str) -> Format | None:
    if isinstance(location, places.Series):
        return SERIES
    if isinstance(location, places.RawBinary):
        return RAW
    if places.is_url(location) or places.is_dir(location):
        if found := next((format for format in FORMATS if format.recognises_folder(location)), None):
            return found
    elif not places.exists(location):
        raise places.missing(location)
    elif not places.is_file(location):
        return None
    name = places.name_of(location).lower()
    with places.open_binary(location) as file:
        for format in FORMATS:
            file.seek(0)
            if format.recognises(name, file):
                return format
    return None


def why_unrecognised(location: str) -> str | None:
    """For what `detect` finds no format in, although its name promises one."""
    name = places.name_of(location).lower()
    if places.is_dir(location):
        return NOT_A_STORE if name.endswith(ZARR.suffixes[0]) else None
    if name.startswith("._"):  # macOS leaves one beside each file, with the same suffix
        return None
    with places.open_binary(location) as file:
        is_claimed = any(format.claims(name, file) for format in FORMATS)
    suffix = name.removeprefix(os.path.splitext(name.removesuffix(".gz"))[0])
    return f"it is damaged, or not the {suffix} file that its name says" if is_claimed else None


def unknown_format(location: str) -> SettingsError:
    hint = "; MATLAB saves HDF5 with -v7.3" * location.lower().endswith(".mat")
    known = ", ".join(format.title for format in FORMATS if format not in (FOLDER, SERIES))
    return SettingsError(f"{location} is damaged, or is none of {known}{hint}")


def open_source(location: places.AnyPlace | os.PathLike[str], alone: bool = False) -> Source:
    """Use the result in a `with` block. `alone` leaves out planes that a file finds in other files."""
    location = places.plain(location)
    with reading(location):
        format = detect(location)
        if format is None:
            raise unknown_format(location)
        source = format.new_source(location)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(source)
            format.load(source, alone)
            loss_file.read_into(source, location)
            on_failure.pop_all()
    return source


@contextlib.contextmanager
def open_arrays(location: str | os.PathLike[str]) -> Iterator[dict[str, Array]]:
    """The numeric arrays of a source, by path. Nothing is read until one is sliced."""
    with open_source(location) as source:
        yield {array.path: array for array in source.arrays if array.numeric}
