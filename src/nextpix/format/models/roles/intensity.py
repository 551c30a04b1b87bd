"""What an intensity model holds.

The predictor keeps several channels for each pixel. A *cell* names one channel of a nearby pixel:
(channel, planes back, rows down, columns right). A *contrast* is one cell minus another.
"""

import numpy as np

from nextpix.format.models.graphs import stack
from nextpix.format.models.model import Model

GRAPH = stack

# The channels. DIRECT, PREDICTION and SCALE exist only at the pixel in hand. Trails are running averages.
ZERO, VALUE, RESIDUAL, MAGNITUDE, UNKNOWN, DIRECT, PREDICTION, SCALE, FIRST_TRAIL = 0, 1, 2, 3, 4, 5, 6, 7, 8
DEPTHS = 3  # a plane has none, one, or two and more before it
REACH = 4  # rows up, and columns to either side
PLANE_LAG = 5  # fronts by which a plane follows the one before
FIXED_INPUTS = 6
OUTPUTS = 4  # mean, log scale, tail and skew
MOST_TAPS = 64


def fronts_back(cells: np.ndarray) -> np.ndarray:
    """How many fronts before the pixel in hand each cell is coded."""
    _, planes, rows, columns = np.moveaxis(cells.astype(np.int32), -1, 0)
    return PLANE_LAG * planes - 2 * rows - columns


def check(model: Model) -> None:
    trails = len(model.tensor("trail_sources", np.int8, (range(17),), VALUE, UNKNOWN))
    model.tensor("trail_rates", np.float32, (trails,), 0, 1)
    _cells(model, "trail_parents", (trails, 2), trails)
    direct = _cells(model, "direct_taps", (DEPTHS, range(1, MOST_TAPS + 1), 2), trails)
    if (direct[..., 0] != VALUE).any() or (direct[..., 1].max((1, 2)) > np.arange(DEPTHS)).any():
        raise model.malformed("the direct path reads only values, of planes that exist")
    taps = direct.shape[1]
    model.tensor("direct_weights", np.float32, (DEPTHS, taps), -16, 16)
    _cells(model, "local_taps", (DEPTHS, range(MOST_TAPS + 1), 2), trails, last_ready=DIRECT)
    model.tensor("local_rates", np.float32, (3,), 2**-10, 2**10)
    terms = _cells(model, "scale_cells", (DEPTHS, range(1, 65)), trails).shape[1]
    model.tensor("scale_weights", np.float32, (DEPTHS, terms), 0, 1)
    model.tensor("scale_floor", np.float32, (1,), 2**-10, 1)
    contrasts = len(_cells(model, "contrasts", (range(250), 2), trails, last_ready=SCALE))
    inputs = FIXED_INPUTS + contrasts + len(_cells(model, "flags", (range(17),), trails))
    if inputs % 16:
        raise model.malformed("its count of inputs must be a multiple of 16")

    stack.check(model, inputs, OUTPUTS)
    model.tensor("output_scale", np.float32, (OUTPUTS,), 0, 1)
    model.tensor("output_bias", np.float32, (OUTPUTS,), -64, 64)
    model.param("shows_hidden", 1, 1)
    hidden = len(model.tensors["output_weights"])
    if hidden not in range(16, 257, 16):
        raise model.malformed("its last hidden layer must be a multiple of 16 wide, and at most 256")
    model.tensor("learning_priors", np.float32, (range(hidden, hidden + inputs + 1, 16),), 0, 1)
    model.param("learning_stride", 1, 1024)
    model.tensor("learning_rates", np.float32, (3,), 0, 4)

    model.param("fit_stride", 1, 256)
    model.param("phase_effort", 0, 2)
    model.param("front_pixels", 1, 1024)
    model.param("least_strip_rows", 1, 512)
    shapes = model.param("tails", 1, 16) * model.param("skews", 1, 7)
    model.param("unit_level", 0, 64)
    model.tensor("scales", np.float32, (range(8, 73),), 2**-10, 32)
    components = model.tensor("components", np.float32, (shapes, range(1, 9), 3), -64, 64)
    if (components[..., 0] < 0).any() or (components[..., 2] < 2**-10).any():
        raise model.malformed("its Gaussians need positive weights and widths")
    if (np.diff(model.tensor("normal_cdf", np.float32, (range(2, 8193),), 0, 1)) < 0).any():
        raise model.malformed("tensor normal_cdf must not fall")


def _cells(model: Model, name: str, shape: tuple, trails: int, last_ready: int = UNKNOWN) -> np.ndarray:
    cells = model.tensor(name, np.int8, (*shape, 4), -REACH, max(FIRST_TRAIL + trails - 1, REACH))
    channel, planes, rows, columns = np.moveaxis(cells, -1, 0)
    near = (channel >= 0) & (planes >= 0) & (planes < DEPTHS) & (rows <= np.minimum(planes, 1))
    near &= columns <= np.where(rows > 0, REACH - 2, REACH)
    here = (channel >= DIRECT) & (channel < FIRST_TRAIL)
    known = np.where(
        here, (channel <= last_ready) & ~cells[..., 1:].any(-1), (fronts_back(cells) > 0) | (channel == ZERO)
    )
    if not (near & known).all():
        raise model.malformed(f"tensor {name} names a pixel that is out of reach, or not yet decoded")
    return cells
