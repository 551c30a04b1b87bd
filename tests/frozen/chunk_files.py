"""How the meaning of the frozen chunks is pinned. Each lies beside its model, if that is a user's."""

import functools
import hashlib
import json

import nextpix


@functools.cache
def expected_in(folder):
    return json.loads((folder / "expected.json").read_bytes())


def chunks_in(*folders):
    return [folder / f"{name}.bin" for folder in folders for name in expected_in(folder)["chunks"]]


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
