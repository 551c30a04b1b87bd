"""Where the frozen chunks lie, and how what they mean is pinned."""

import functools
import hashlib
import json
from pathlib import Path

import nextpix

SMALL, LARGE = Path(__file__).parent / "chunks", Path(__file__).parent / "large-chunks"
OWN_MODEL = SMALL / "own-model.onnx"  # the one that nextpix does not ship


@functools.cache
def expected_in(folder):
    return json.loads((folder / "expected.json").read_bytes())


def fingerprint(array):
    return f"{array.dtype.str} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"


def header_of(blob):
    """What a header says beside the shape and dtype."""
    about = nextpix.info(blob)
    return f"{about['order']} {about['settings']} {[entry['name'] for entry in about['models']]}"


def assert_unchanged(path):
    blob, expected = path.read_bytes(), expected_in(path.parent)
    header = header_of(blob)
    assert header == expected["headers"][path.stem]
    array = nextpix.decode(blob, model=OWN_MODEL if "[None]" in header else None)
    assert fingerprint(array) == expected["chunks"][path.stem]
    assert array.flags[header[0]]
