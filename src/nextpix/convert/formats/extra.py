"""Formats whose libraries come with the extra `formats`. Without it, a tree's files of these are copied."""

import importlib

from nextpix.convert.formats.format import Format
from nextpix.errors import SettingsError

INSTALL = "pip install 'nextpix[formats]'"


class MissingExtraError(SettingsError):
    """Unlike `MissingLibraryError`, it is a reason to copy a file."""


def require(format: Format) -> None:
    if not is_installed(format):
        raise MissingExtraError(f"reading {format.title} needs {format.library}: {INSTALL}")


def is_installed(format: Format) -> bool:
    try:
        return not format.library or bool(importlib.import_module(format.library))
    except ImportError:
        return False


def is_the_reason(reason: str | None) -> bool:
    """Whether this is why a file was copied. A list keeps only the text."""
    return bool(reason and reason.endswith(INSTALL))


def likely_size(name: str, size: int) -> int:
    """A rule of thumb, since only the library knows where the samples lie."""
    return size * 3 // 4 if name.lower().endswith(".gz") else size // 2
