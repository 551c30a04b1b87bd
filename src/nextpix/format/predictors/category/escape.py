"""A value that no candidate gave: its bits from the highest, each judged against four estimates.

A colour is three bytes, and the errors in one correct the estimates for the next.
"""

from nextpix.format.entropy.coder import Coder
from nextpix.format.models.roles.category import COLOURS, ESCAPE, ESCAPE_CUES
from nextpix.format.predictors.category.mixer import NO_ROW, decide, hash_terms
from nextpix.format.predictors.category.state import Mixer
from nextpix.runtime.intrinsics import bit_length
from nextpix.runtime.jit import inline

_ID = 3  # the kind of field that is a whole id; kinds 0 to 2 are a colour's bytes


@inline
def _side(estimate: int, split: int) -> int:
    """How far above or below the split an estimate lies, in sixteen classes."""
    gap = estimate - split
    return min(bit_length(gap), 7) if gap >= 0 else 8 + min(bit_length(~gap), 7)


@inline
def _byte(colour: int, kind: int) -> int:
    return colour >> (16 - 8 * kind) & 255


@inline
def _estimates(kind: int, known: int, neighbours: tuple, largest: int) -> tuple[int, int, int, int]:
    west, north, north_west, north_east, earlier = neighbours
    if kind == _ID:
        return largest + 1, west, north, west + north - north_west
    w, n, nw = _byte(west, kind), _byte(north, kind), _byte(north_west, kind)
    if kind == 0:
        return w + n - nw, w, n, w + _byte(north_east, 0) - n
    last = _byte(known, kind - 1)
    from_west, from_north = last - _byte(west, kind - 1), last - _byte(north, kind - 1)
    gradient = w + n - nw + from_west + from_north - last + _byte(north_west, kind - 1)
    # Anti-aliasing blends two colours, and green has told in what proportion.
    other, span = north, 0
    for colour in (west, north_east, north_west, earlier):
        if abs(_byte(colour, 0) - _byte(north, 0)) > abs(span):
            other, span = colour, _byte(colour, 0) - _byte(north, 0)
    blend = n + from_north
    if span:
        blend = n + (2 * (_byte(known, 0) - _byte(north, 0)) * (_byte(other, kind) - n) + span) // (2 * span)
    return gradient, w + from_west, n + from_north, blend


@inline
def code_escape(coder: Coder, mixer: Mixer, top: int, neighbours: tuple, largest: int, value: int) -> int:
    known = kind = 0
    estimates = (known, known, known, known)
    bits = bit_length(top)
    for bit in range(bits - 1, -1, -1):
        node, split, place = known | 1 << bit, known | 1 << bit, bit
        if top == COLOURS:
            kind, place = 2 - bit // 8, bit % 8
            split = _byte(node, kind)
        else:
            kind = _ID
        if bit == bits - 1 or (kind != _ID and place == 7):
            estimates = _estimates(kind, known, neighbours, largest)
        if node > top:
            continue
        a, b, c, d = estimates
        a, b, c, d = _side(a, split), _side(b, split), _side(c, split), _side(d, split)
        field = 8 * kind + min(place, 7)
        terms = (node, field, neighbours[0], neighbours[1], a, b, c, d)
        cues = (  # five tables, one after another
            ESCAPE_CUES + 16 * field + a,
            ESCAPE_CUES + 512 + 16 * kind + b,
            ESCAPE_CUES + 576 + 16 * kind + c,
            ESCAPE_CUES + 640 + 16 * kind + d,
            ESCAPE_CUES + 704 + field,
        )
        keys = hash_terms(mixer, ESCAPE, terms)
        if decide(coder, mixer, ESCAPE, keys, NO_ROW, cues, value >> bit & 1 == 1):
            known = node
    return known
