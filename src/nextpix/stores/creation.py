"""Looking at the call that is creating an array, for what neither zarr nor HDF5 tells a codec."""

import math
import sys
import traceback
import warnings
from types import FrameType
from typing import Any

from nextpix.grid import Shape
from nextpix.stores.chunk_shape import MaxShape, choose_chunks, image_axes

_SMALLEST_GOOD_PIECE = 256 * 256


def frames_of(library: str) -> list[FrameType]:
    """The library's calls on this thread's stack, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return [frame for frame in frames if str(frame.f_globals.get("__name__")).split(".")[0] == library]


def arguments_of(library: str, function: str) -> dict[str, Any]:
    """The variables of the nearest caller of this name; none if there is no such caller."""
    return next(
        (dict(frame.f_locals) for frame in frames_of(library) if frame.f_code.co_name == function), {}
    )


def warn_of_slivers(library: str, shape: Shape, guess: Shape, maxshape: MaxShape | None = None) -> None:
    """Warn if the chunks that a library guessed cut the images into small pieces."""
    better = choose_chunks(shape, maxshape=maxshape)
    image = image_axes(shape)
    piece, better_piece = (math.prod(chunks[axis] for axis in image) for chunks in (guess, better))
    spans_frames = math.prod(guess[: image.start]) > 1
    if len(image) == 2 and piece < better_piece and (piece < _SMALLEST_GOOD_PIECE or spans_frames):
        warnings.warn(
            f"{library} guessed chunks of {guess}, which cut the images into slivers; nextpix is slower and "
            f"compresses less with those. Pass chunks={better}.",
            stacklevel=1,
        )
