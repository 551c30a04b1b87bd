"""Training the intensity predictor."""

from nextpix.train.intensity.fitting import fit

__all__ = ["fit"]
