"""The sweep model of Gregor and LeCun, for stacks of aligned images. See docs/format/sweep.md."""

from nextpix.predictors.sweep.codec import accepts, decode, encode, sample
from nextpix.predictors.sweep.filters import filters

__all__ = ["accepts", "decode", "encode", "filters", "sample"]
