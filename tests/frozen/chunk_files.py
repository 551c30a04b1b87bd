"""Where the frozen chunks lie, and how what they decode to is pinned."""

import hashlib
import json
from pathlib import Path

SMALL, LARGE = Path(__file__).parent / "chunks", Path(__file__).parent / "large-chunks"


def expected_in(folder):
    return json.loads((folder / "expected.json").read_bytes())


def fingerprint(array):
    return f"{array.dtype.str} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
