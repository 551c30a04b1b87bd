"""A category model: where the predictor looks, what it hashes, a stack of layers, and a small mixer.

docs/format/category.md says what each tensor means. A place is (planes back, rows down, columns right).
"""

import numpy as np

from nextpix.format.models.graphs import stack
from nextpix.format.models.model import Model

GRAPH = stack

COLOURS = (1 << 24) - 1  # as `top`: the values are green << 16 | red << 8 | blue

LANES = 16  # pixels in a window, and contexts hashed at once
MOST_CONTEXTS = 12  # the other lanes are the keys of the guesses
GUESSES = LANES - MOST_CONTEXTS
NEAR_CANDIDATES = 6
EXTRA_INPUTS = 8
TERMS = 8
MATCHED = -1  # as "planes back": the place is relative to the matched pixel
MOST_ABOVE, MOST_BELOW = 24, 3  # rows

# Families of decision. Each has its own weights and contexts.
FAMILIES = 5
BINARY, FIRST_CANDIDATE, LATER_CANDIDATE, RUN, ESCAPE = 0, 1, 2, 3, 4

# Where each kind of cue starts in the tensor `cues`.
CUES = 5
STATUS_CUES, LEFT_CUES, FAR_LEFT_CUES, AGREEMENT_CUES = 0, 192, 704, 960
GUESS_CUES, CONFIRMED_CUES, RUN_CUES, ESCAPE_CUES, CUE_ROWS = 1216, 1472, 1728, 2480, 3216
CUE_UNIT = 32

LOGIT_STEPS, LOGIT_LIMIT = 64, 12  # the tensor `chances` covers logits from -12 to 12 in steps of 1/64

_INT32 = (-(1 << 31), (1 << 31) - 1)
_LARGEST_FLOAT = 1e4


def check(model: Model) -> None:
    contexts = model.param("contexts", 1, MOST_CONTEXTS)
    model.param("tries", 1, LANES)
    model.param("certain", 0, 1024)

    windows = _check_places(model, "windows", range(1, 65), columns=4)
    if not 1 <= windows[:, 3].min() <= windows[:, 3].max() <= LANES or windows[:, 2].max() > 1:
        raise model.malformed("a window is too wide, or too far to the right")
    _check_places(model, "watched", range(65))
    _check_places(model, "rivals", range(NEAR_CANDIDATES, 65))
    neighbours = _check_places(model, "neighbours", range(65))
    model.tensor("window_bits", np.int32, (2, len(windows) + 1, LANES), 0, 0xFFFF)
    model.tensor("window_factors", np.int32, (len(windows) + 1,), *_INT32)
    model.tensor("neighbour_factors", np.int32, (len(neighbours), LANES), *_INT32)
    model.tensor("term_factors", np.int32, (FAMILIES, TERMS + 1, LANES), *_INT32)
    model.tensor("table_bits", np.int32, (3,), 8, 24)
    model.tensor("count_limits", np.int32, (LANES,), 1, 255)
    for down, right, *keys in model.tensor("match_windows", np.int32, (range(33), 4), -MOST_ABOVE, 0xFFFF):
        if down >= 0 or not -LANES <= right <= 1 or min(keys) < 0:
            raise model.malformed("tensor match_windows has an impossible row")

    units = model.tensor("cues", np.int8, (CUE_ROWS, range(LANES, 257, LANES)), -128, 127).shape[1]
    for name, shape in [
        ("output_scale", (units,)),
        ("output_bias", (units,)),
        ("count_weights", (FAMILIES, contexts, 2, units)),
        ("final_weights", (FAMILIES, units + LANES)),
        ("learning_rates", (FAMILIES, 2)),
    ]:
        model.tensor(name, np.float32, shape, -_LARGEST_FLOAT, _LARGEST_FLOAT)
    model.tensor("chances", np.uint16, (2 * LOGIT_STEPS * LOGIT_LIMIT,), 1, 0xFFFF)
    model.param("shows_hidden", 0, 0)
    stack.check(model, int(windows[:, 3].sum()) + EXTRA_INPUTS, units)


def _check_places(model: Model, name: str, count: range, columns: int = 3) -> np.ndarray:
    places = model.tensor(name, np.int32, (count, columns), -MOST_ABOVE, LANES)
    for back, down, right in places[:, :3]:
        # Only the neighbours are read pixel by pixel, so only they may lie in the row being coded.
        is_known = back != 0 or down < 0 or (name == "neighbours" and down == 0 and right < 0)
        nearest_back = MATCHED if name in ("windows", "watched") else 0
        if not is_known or back < nearest_back or down > MOST_BELOW or right < -LANES:
            raise model.malformed(f"tensor {name} has a place that is out of reach or not yet decoded")
    return places
