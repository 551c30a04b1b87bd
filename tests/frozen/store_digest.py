"""Where the frozen stores lie, and how their content is pinned."""

import hashlib
from pathlib import Path

import numpy as np

STORES = Path(__file__).parent / "stores-1"


def digest(array):
    """Of the shape and values, whatever the byte order."""
    little = np.asarray(array, array.dtype.newbyteorder("<"))
    return hashlib.sha256(f"{little.dtype.str}{little.shape}".encode() + little.tobytes()).hexdigest()
