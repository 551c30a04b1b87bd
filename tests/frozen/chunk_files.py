"""Where the frozen chunks lie, each beside its model if that is a user's, and how their meaning is pinned."""

import functools
import hashlib
import json
from pathlib import Path

import nextpix

SMALL, LARGE = Path(__file__).parent / "chunks", Path(__file__).parent / "large-chunks"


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
    header, own_model = header_of(blob), path.with_suffix(".onnx")
    assert header == expected["headers"][path.stem]
    array = nextpix.decode(blob, model=own_model if own_model.exists() else None)
    assert fingerprint(array) == expected["chunks"][path.stem]
    assert array.flags[header[0]]
