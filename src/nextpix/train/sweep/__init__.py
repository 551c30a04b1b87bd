"""Training of sweep models."""

from nextpix.train.sweep.fitting import fit, shipped_start

__all__ = ["fit", "shipped_start"]
