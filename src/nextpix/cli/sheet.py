"""Many small images as one picture."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from nextpix.errors import NextpixError

_BORDER_SHADE = 0.25


def write_sheet(path: Path, images: np.ndarray) -> None:
    """`images` is (count, height, width), from 0 for black to 1 for white."""
    columns = math.ceil(math.sqrt(len(images)))
    cells = np.pad(images, [(0, -len(images) % columns), (1, 1), (1, 1)], constant_values=_BORDER_SHADE)
    sheet = np.block([list(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])
    try:
        Image.fromarray(np.rint(255 * sheet).astype(np.uint8)).save(path)
    except (OSError, ValueError) as error:
        raise NextpixError(f"cannot write the picture {path}: {error}") from error
