"""A sweep model as pictures: its weights, and samples from it."""

import math
from pathlib import Path

import numpy as np

from nextpix.errors import ModelError, NextpixError, SettingsError
from nextpix.format.entropy.coder import new_decoder
from nextpix.format.fields import section
from nextpix.format.models import Model
from nextpix.format.predictors.sweep.walk import walk_tiles

_BORDER_SHADE = 0.25


def filters(model: Model, weights: str, count: int) -> np.ndarray:
    """(count, height, width): U or V of the strongest hidden units, or R of evenly spaced steps.

    V and R show a model's first output: the logit of the pixel, or of the first Gaussian's weight.
    """
    if model.role != "sweep":
        raise ModelError(f"only sweep models have filters to draw; {model} has the role {model.role!r}")
    tensors, pixels = model.tensors, len(model.tensors["order"])
    if weights == "R":
        steps = np.linspace(0, pixels - 1, min(count, pixels)).astype(int)
        by_step = np.zeros((len(steps), tensors["means"].size))
        np.put_along_axis(by_step, tensors["neighbours"][steps], tensors["R"][steps, :, 0], 1)
    else:
        paths = {"U": tensors["U"].astype(float), "V": tensors["V"][:, :, 0] * tensors["output_scale"][:, :1]}
        strength = np.linalg.norm(paths["U"], axis=0) * np.linalg.norm(paths["V"], axis=0)
        by_step = paths[weights].T[np.argsort(-strength)[:count]]
    return by_step[:, np.argsort(tensors["order"])].reshape(-1, model.params["height"], model.params["width"])


def sample(model: Model, n: int, seed: int) -> np.ndarray:
    """(n, height, width). Decoding random bits draws each pixel from the model's own distribution."""
    if not all(isinstance(number, (int, np.integer)) and number >= 0 for number in (n, seed)):
        raise SettingsError(f"n and seed must be whole numbers, zero or more, not {n!r} and {seed!r}")
    top, (lowest, step, _) = model.params["top"], model.tensors["units"].tolist()
    planes = np.zeros((n, model.params["height"], model.params["width"]), np.int32)
    # Far more words than the images can be expected to need, then a state with its top bit set.
    words = math.ceil(planes.size * (top.bit_length() + 1) / 32) + 64
    noise = section(b"") + np.random.default_rng(seed).bytes(4 * words + 4) + b"\xff"
    walk_tiles(new_decoder(noise), planes, None, top, lowest, step, model, drawing=True)
    if not model.params["components"]:
        return planes.astype(bool)
    values = lowest + step * planes
    if step == 1 and lowest.is_integer() and abs(lowest) < 1 << 52:
        return values.astype(np.result_type(*(np.min_scalar_type(int(lowest) + end) for end in (0, top))))
    return values


def write_sheet(path: Path, images: np.ndarray) -> None:
    """`images` is (count, height, width), from 0 for black to 1 for white."""
    from PIL import Image

    columns = math.ceil(math.sqrt(len(images)))
    cells = np.pad(images, [(0, -len(images) % columns), (1, 1), (1, 1)], constant_values=_BORDER_SHADE)
    sheet = np.block([list(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])
    try:
        Image.fromarray(np.rint(255 * sheet).astype(np.uint8)).save(path)
    except (OSError, ValueError) as error:
        raise NextpixError(f"cannot write the picture {path}: {error}") from error
