"""Training of sweep models."""

from nextpix.train.sweep.fitting import fit
from nextpix.train.sweep.options import shipped_start

__all__ = ["fit", "shipped_start"]
