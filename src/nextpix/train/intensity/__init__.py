"""Training the intensity predictor."""

from nextpix.train.intensity.trainer import fit

__all__ = ["fit"]
