"""A sweep model's weights, laid out as images."""

import numpy as np

from nextpix.errors import ModelError
from nextpix.models import Model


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
