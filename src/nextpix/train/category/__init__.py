"""Training the category predictor's network and mixer."""

from nextpix.train.category.fitting import fit, shipped_start

__all__ = ["fit", "shipped_start"]
