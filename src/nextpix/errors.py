"""Every error that nextpix raises on purpose."""


class NextpixError(Exception):
    """Base class of nextpix's errors."""


class SettingsError(NextpixError, ValueError):
    """A setting, dtype or shape that nextpix does not accept. Nothing has been written."""


class CorruptDataError(NextpixError):
    """Stored bytes are damaged, or are not what they are said to be."""


class ModelError(NextpixError):
    """A model is missing, altered or malformed."""


class MissingLibraryError(SettingsError):
    """The job needs a library, or a version of one, that is not installed. No file is at fault."""
