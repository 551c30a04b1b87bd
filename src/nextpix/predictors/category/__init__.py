"""The category predictor: bool arrays, labels, graphics and exception maps, as binary decisions.

Row by row, `survey` finds the busy pixels and shows the network what lies above each. `walk` then codes the
row from left to right: flat stretches by `runs`, the rest by `candidates`, and new values by `escape`.
Every decision goes through `mixer`, which joins the network's view with adaptive counts.
"""

from nextpix.models.roles.category import COLOURS
from nextpix.predictors.category.codec import decode, encode

__all__ = ["COLOURS", "decode", "encode"]
