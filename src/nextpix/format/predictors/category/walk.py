"""The walk over the pixels, in raster order, that the encoder and the decoder share."""

import numpy as np

from nextpix.format.entropy.coder import POSITION, Coder
from nextpix.format.predictors.category.candidates import code_pixel
from nextpix.format.predictors.category.match import FIRST_MATCHED_ROW, update_matches
from nextpix.format.predictors.category.mixer import NO_ROW
from nextpix.format.predictors.category.runs import code_run, start_row
from nextpix.format.predictors.category.state import STRIP, Line, Mixer, Scene
from nextpix.format.predictors.category.survey import describe, find_busy
from nextpix.format.predictors.category.volume import FIRST_ROW, PAD, locate, row_start
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.network_call import run_network
from nextpix.runtime.simd import get, ints, put, store


@kernel
def walk_rows(
    coder: Coder,
    mixer: Mixer,
    scene: Scene,
    handles: np.ndarray,
    height: int,
    first_row: int,
    most_words: int,
) -> int:
    """Code rows from `first_row` until the end, or until the encoder passes `most_words`; return the next."""
    volume, near, memory, _ = scene
    rows, stride = volume.shape
    width = stride - 2 * PAD
    for number in range(first_row, rows):
        if not coder.decoding and get(coder.registers, POSITION) > most_words:
            return number
        z, y = divmod(number - FIRST_ROW, height)
        here = number * stride + PAD
        # A model that watches nothing has no use for flat areas, and takes 0 as every pixel's north.
        above = row_start(stride, height, z, y, 0, -1) if near.first_window else PAD
        line = Line(here, above, z, y)
        store(volume, here - PAD, ints(get(volume, above)))
        start_row(memory.notes)
        locate(near.places, memory.starts, stride, height, z, y)
        if number >= FIRST_MATCHED_ROW and len(near.match_windows):
            update_matches(volume, near.match_windows, memory.sightings, memory.matches, memory.anchors, here)
        for left in range(0, width, STRIP):
            right = min(left + STRIP, width)
            count = find_busy(scene, above, left, right)
            for row in range(count):
                describe(scene, line, mixer.inputs, row)
            if count:
                run_network(handles, count)
            x, done = left, 0
            while x < right:
                north, next_busy = int64(get(volume, above + x)), get(memory.busy, 2 * done)
                row, ends_run = NO_ROW, False
                if x == next_busy:
                    row, done = done, done + 1
                elif get(volume, here + x - 1) == north and get(volume, here + x - 2) == north:
                    x += code_run(coder, mixer, scene, line, x, next_busy - x, north)
                    if x == next_busy:
                        continue
                    ends_run = True
                value = code_pixel(coder, mixer, scene, line, x, row, north, ends_run)
                put(volume, here + x, value)
                x += 1
        store(volume, here - PAD, ints(get(volume, here)))
        store(volume, here + width, ints(get(volume, here + width - 1)))
    return rows
