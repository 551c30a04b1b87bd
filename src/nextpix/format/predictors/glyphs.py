"""Pages on which the same shapes recur: each shape once, where it stands, and the page given that guide.

The category predictor sees the guide as the plane before the page, and so knows what lies ahead.
"""

from typing import NamedTuple

import numpy as np

from nextpix.format.fields import Reader, damaged, read_number, section, varint
from nextpix.format.models import Model
from nextpix.format.predictors import category
from nextpix.format.values.lists import read_list, write_list
from nextpix.grid import Shape
from nextpix.runtime.jit import kernel
from nextpix.runtime.simd import LANES, get, put

NARROWEST_PAGE = LANES
MOST_COVER = 4  # of the page, by all stamps together
PIXELS_PER_STAMP = 16  # of the page, at least


class Glyphs(NamedTuple):
    """An array over the glyphs in each field. Stamps follow one another as letters do."""

    heights: np.ndarray
    widths: np.ndarray
    drops: np.ndarray  # from the line down to the top
    befores: np.ndarray  # the usual room to the left
    afters: np.ndarray  # and to the right


class Stamps(NamedTuple):
    glyphs: np.ndarray
    downs: np.ndarray  # how far the line moves
    rights: np.ndarray  # the room beyond the usual


def sheet_shape(glyphs: Glyphs) -> Shape:
    """The sheet has the glyphs side by side at its top, each with a column behind it."""
    return 1, int(glyphs.heights.max()), int(glyphs.widths.sum()) + len(glyphs.widths)


def encode(planes: np.ndarray, glyphs: Glyphs, sheet: np.ndarray, stamps: Stamps, model: Model) -> bytes:
    page = planes.reshape(-1, planes.shape[2])
    fields = [varint(len(glyphs.widths), len(stamps.glyphs)), *map(write_list, (*glyphs, *stamps))]
    guided = category.encode_guided(page, _guide(glyphs, sheet, stamps, page.shape), model)
    return b"".join([*fields, section(category.encode(sheet, 1, model)), guided])


def decode(payload: bytes | memoryview, shape: Shape, top: int, model: Model) -> np.ndarray:
    reader, height, width = Reader(payload), shape[0] * shape[1], shape[2]
    glyph_count = read_number(reader, 1, height * width // PIXELS_PER_STAMP, "count of glyphs")
    stamp_count = read_number(reader, 1, height * width // PIXELS_PER_STAMP, "count of stamps")
    glyphs = Glyphs(*(read_list(reader, glyph_count) for _ in Glyphs._fields))
    stamps = Stamps(*(read_list(reader, stamp_count) for _ in Stamps._fields))
    if top != 1 or width < NARROWEST_PAGE or not fit_page(glyphs, stamps, height * width):
        raise damaged("its glyphs do not fit its page")
    sheet = category.decode(reader.section(), sheet_shape(glyphs), 1, model)
    guide = _guide(glyphs, sheet, stamps, (height, width))
    return category.decode_guided(reader.rest(), guide, model).reshape(shape)


def fit_page(glyphs: Glyphs, stamps: Stamps, size: int) -> bool:
    sides = np.concatenate([glyphs.heights, glyphs.widths])
    if sides.min() < 1 or sides.max() > 255:
        return False
    if stamps.glyphs.min() < 0 or stamps.glyphs.max() >= len(glyphs.widths):
        return False
    _, height, width = sheet_shape(glyphs)
    covered = int((glyphs.heights * glyphs.widths)[stamps.glyphs].sum())
    return height * width <= size and covered <= MOST_COVER * size


def _guide(glyphs: Glyphs, sheet: np.ndarray, stamps: Stamps, shape: Shape) -> np.ndarray:
    ids = stamps.glyphs
    advances = (glyphs.widths + glyphs.afters)[ids]
    lefts = (stamps.rights + glyphs.befores[ids] + advances).cumsum() - advances
    tops = stamps.downs.cumsum() + glyphs.drops[ids]
    heights, widths = glyphs.heights[ids], glyphs.widths[ids]
    if ((tops < 0) | (tops > shape[0] - heights) | (lefts < 0) | (lefts > shape[1] - widths)).any():
        raise damaged("a glyph lies outside its page")
    columns = (glyphs.widths + 1).cumsum() - glyphs.widths - 1
    guide = np.zeros(shape, np.uint8)
    _stamp(guide, sheet[0], tops * shape[1] + lefts, columns[ids], heights, widths)
    return guide


@kernel
def _stamp(
    guide: np.ndarray,
    sheet: np.ndarray,
    targets: np.ndarray,
    sources: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
) -> None:
    for number in range(len(targets)):
        for y in range(heights[number]):
            target, source = targets[number] + y * guide.shape[1], sources[number] + y * sheet.shape[1]
            for x in range(widths[number]):
                put(guide, target + x, get(guide, target + x) | get(sheet, source + x))
