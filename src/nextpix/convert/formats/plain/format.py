"""Recognising a plain format's file, gzipped or not, and handing it to the format's module."""

import importlib
import warnings
from collections.abc import Callable
from typing import IO

from nextpix.convert.formats import extra
from nextpix.convert.formats.format import FileSource, Format, NoSamplesError
from nextpix.convert.formats.plain import gzipped
from nextpix.convert.formats.plain.file import PlainFile
from nextpix.errors import CorruptDataError

_START_BYTES = 1024


class PlainFormat(Format):
    def __init__(
        self,
        name: str,  # also of its module in this package
        title: str,
        fits: Callable[[str, bytes], bool],  # given the name in lower case and the first KiB, both unzipped
        library: str = "",  # that its module imports, from the extra
        sure_suffixes: tuple[str, ...] = (),
    ) -> None:
        self.name, self.title, self.library, self._fits = name, title, library, fits
        self.sure_suffixes = tuple(suffix + end for suffix in sure_suffixes for end in ("", gzipped.SUFFIX))

    def recognises(self, name: str, file: IO[bytes]) -> bool:
        start = gzipped.start_of(file, _START_BYTES).ljust(_START_BYTES, b"\0")
        return self._fits(name.removesuffix(gzipped.SUFFIX), start)

    def load(self, source: FileSource, alone: bool) -> None:
        extra.require(self)
        file = PlainFile(source)
        with warnings.catch_warnings(action="ignore"):  # of oddities in a header, which the recipe keeps
            try:
                self.read(file)
                file.finish()
            except NoSamplesError as error:
                raise NoSamplesError(f"{source.location} is not converted: {error}") from error
            except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
                # Any entry of a header may be missing, or have any type.
                raise CorruptDataError(f"its header is damaged ({error!r:.100})") from error

    def read(self, file: PlainFile) -> None:
        importlib.import_module(f"{__package__}.{self.name}").read(file)
