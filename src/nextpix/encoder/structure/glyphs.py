"""Codes a page of text by its letters."""

import numpy as np

from nextpix.encoder.draft import Coded, Draft, Pending, finish_draft
from nextpix.encoder.levels import LEVELS, model_for
from nextpix.encoder.structure.blots import COLUMNS, count_starts, find_blots, sort_blots
from nextpix.format.codes import METHOD_CODES
from nextpix.format.predictors import glyphs
from nextpix.format.predictors.glyphs import Glyphs, Stamps
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import kernel
from nextpix.settings import Settings

_SMALLEST_SIDE = 200  # smaller planes are slices of a volume or single letters
_FEWEST_STAMPS = 150
_LEAST_STAMPED = 0.5  # of the runs of ink, beyond those that the sheet has
_RUNS_IN_A_STAMP, _MOST_RUNS = 10, 1 / 12  # at least; and for each pixel, where dithering has more
_SURE_BYTES = 2  # for each stamp; cheaper pages are so regular that the predictor alone may do better


def finish_page(draft: Draft, settings: Settings) -> Coded:
    """As `finish_draft`, for a draft that may end in a page of text."""
    page = draft[-1]
    if not isinstance(page, Pending) or (page.role, page.top) != ("category", 1):
        return finish_draft(draft, settings)
    if min(page.planes.shape[1:]) < _SMALLEST_SIDE or not (found := _find_glyphs(page.planes)):
        return finish_draft(draft, settings)
    model = model_for("category", settings)
    payload = Coded(
        [bytes([METHOD_CODES["glyphs"]]), glyphs.encode(page.planes, *found, model)], frozenset([model]), 2
    )
    coded = finish_draft([*draft[:-1], payload], settings)
    if payload.size > _SURE_BYTES * len(found[2].glyphs) and not LEVELS[settings.level].tries_close_calls:
        return coded
    return min(finish_draft(draft, settings), coded, key=lambda each: each.size)


def _find_glyphs(planes: np.ndarray) -> tuple[Glyphs, np.ndarray, Stamps] | None:
    if len(planes) > 1 and 2 * np.count_nonzero(planes[0] & planes[1]) > np.count_nonzero(planes[0]):
        return None  # a volume, whose planes foretell each other
    page = planes.reshape(-1, planes.shape[2])
    runs, corners = count_starts(read_only(page, np.uint8), page.shape[1])
    if corners < _FEWEST_STAMPS or not _RUNS_IN_A_STAMP * _FEWEST_STAMPS <= runs <= _MOST_RUNS * page.size:
        return None
    blots = find_blots(page, _FEWEST_STAMPS)
    if not blots or not (found := sort_blots(blots, runs)):
        return None
    canvases, ids = found
    pictures = np.unpackbits(canvases[..., None].view(np.uint8), -1, COLUMNS, "little")
    glyph_runs = np.count_nonzero(pictures[..., 1:] > pictures[..., :-1], (1, 2))
    if not len(pictures) or glyph_runs @ (np.bincount(ids[ids >= 0]) - 1) < _LEAST_STAMPED * runs:
        return None
    (above, heights), (beside, widths) = _extents(pictures.max(2)), _extents(pictures.max(1))
    tops, lefts = blots.tops + above[ids], blots.lefts + beside[ids]
    inside = (np.minimum(tops, lefts) >= 0) & (tops + heights[ids] <= len(page))
    kept = (ids >= 0) & inside & (lefts + widths[ids] <= page.shape[1])
    if np.count_nonzero(kept) < _FEWEST_STAMPS:
        return None
    shapes, stamps = _typeset(ids[kept], tops[kept], lefts[kept], heights, widths)
    if len(stamps.glyphs) > page.size // glyphs.PIXELS_PER_STAMP or not glyphs.fit_page(
        shapes, stamps, page.size
    ):
        return None
    sheet, left = np.zeros(glyphs.sheet_shape(shapes), np.uint8), 0
    for picture, y, x, height, width in zip(pictures, above, beside, heights, widths, strict=True):
        sheet[0, :height, left : left + width] = picture[y : y + height, x : x + width]
        left += width + 1
    return shapes, sheet, stamps


def _extents(inked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the first that is 1, and how many there are up to the last."""
    first = inked.argmax(1)
    return first, inked.shape[1] - inked[:, ::-1].argmax(1) - first


def _typeset(
    ids: np.ndarray, tops: np.ndarray, lefts: np.ndarray, heights: np.ndarray, widths: np.ndarray
) -> tuple[Glyphs, Stamps]:
    """Puts the stamps in the order of reading, and gives each glyph its usual room and drop."""
    order = np.argsort(lefts, kind="stable")
    middles, lines = (tops + heights[ids] / 2)[order], np.empty(len(ids))
    _follow_lines(middles, float(np.median(heights[ids])), lines, np.empty((len(ids), 2)))
    order = order[np.argsort(lines, kind="stable")]
    ids, tops, lefts = ids[order], tops[order], lefts[order]

    rooms = lefts - np.append(0, (lefts + widths[ids])[:-1])
    drops, befores, afters, earlier = -heights, np.zeros_like(widths), np.zeros_like(widths), np.roll(ids, 1)
    for _ in range(3):
        levels = tops - drops[ids]
        around = np.median([np.roll(levels, shift) for shift in (-3, -2, -1, 0, 1, 2, 3)], 0).astype(np.int64)
        drops = _usual(tops - around, ids, len(widths), 0.5)
        afters = _usual(rooms - befores[ids], earlier, len(widths), 0.4)
        befores = _usual(rooms - afters[earlier], ids, len(widths), 0.4)
    rights = rooms - befores[ids] - np.append(0, afters[ids[:-1]])
    stamps = Stamps(ids, np.diff(tops - drops[ids], prepend=0), rights)
    return Glyphs(heights, widths, drops, befores, afters), stamps


def _usual(numbers: np.ndarray, ids: np.ndarray, count: int, quantile: float) -> np.ndarray:
    """For each id. One without numbers gets any."""
    uses = np.bincount(ids, minlength=count)
    places = uses.cumsum() - uses + (quantile * uses).astype(int)
    return numbers[np.lexsort((numbers, ids))].take(places, mode="clip")


@kernel
def _follow_lines(middles: np.ndarray, reach: float, lines: np.ndarray, known: np.ndarray) -> None:
    """Going right, each stamp joins the nearest line. `known` has where each began, and where it is now."""
    count = 0
    for stamp, middle in enumerate(middles):
        nearest, least = count, reach
        for line in range(count):
            if abs(known[line, 1] - middle) < least:
                nearest, least = line, abs(known[line, 1] - middle)
        if nearest == count:
            known[count, 0], known[count, 1] = middle + count / len(middles), middle
            count += 1
        known[nearest, 1] += (middle - known[nearest, 1]) / 4
        lines[stamp] = known[nearest, 0]
