"""Formats whose libraries come with the extra `formats`. Without it, a tree's files of these are copied."""

import importlib
import io
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import IO

import numpy as np

from nextpix.convert import places
from nextpix.convert.formats.format import Format
from nextpix.errors import SettingsError

INSTALL = "pip install 'nextpix[formats]'"
_TRIAL_FILES, _PROBES, _PROBE_BYTES = 32, 4, 1 << 15
_STORE_BYTES = 1500  # of metadata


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


def likely_size(paths: Sequence[str], sizes: Sequence[int]) -> int:
    """Once converted. Only the library knows where the samples lie, so this tries a few pieces anywhere."""
    total = sum(sizes)
    picked = np.searchsorted(np.cumsum(sizes), (np.arange(_TRIAL_FILES) + 0.5) * total / _TRIAL_FILES)
    shares = (count * _likely_share(paths[number]) for number, count in Counter(picked.tolist()).items())
    return int(total * sum(shares) / _TRIAL_FILES)


def _likely_share(path: str) -> float:
    from nextpix.convert.formats.plain.gzipped import is_gzip  # whose package needs this module

    try:
        with places.open_binary(path) as file:
            share = _share_of_gzipped(file) if is_gzip(file) else _share_as_samples(file)
        return min(share + _STORE_BYTES / places.size_of(path), 1)
    except (OSError, ZeroDivisionError, zlib.error):  # it has changed since
        return 1


def _share_of_gzipped(file: IO[bytes]) -> float:
    file.seek(0)
    packed, unpacker = file.read(1 << 21), zlib.decompressobj(16 + zlib.MAX_WBITS)
    start = unpacker.decompress(packed, 1 << 23)
    used = len(packed) - len(unpacker.unused_data or unpacker.unconsumed_tail)
    return _share_as_samples(io.BytesIO(start)) * len(start) / used


def _share_as_samples(file: IO[bytes]) -> float:
    """By Zstandard of each byte of a sample apart, or of its steps, for the width that suits best."""
    from numcodecs import zstd

    def packed(lane: np.ndarray) -> int:
        return min(len(zstd.compress(one.tobytes(), 1)) for one in (lane, np.diff(lane, prepend=lane[:1])))

    size, before, after = file.seek(0, 2), 0, 0
    for number in range(_PROBES):
        file.seek(max((2 * number + 1) * size // (2 * _PROBES) - _PROBE_BYTES // 2, 0))
        piece = np.frombuffer(file.read(_PROBE_BYTES), np.uint8)
        before += piece.size
        after += min(sum(packed(piece[k::width]) for k in range(width)) for width in (1, 2, 3, 4, 8))
    return after / before
