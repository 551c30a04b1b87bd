"""The predictor for measured values: a linear direct path, a small network, and a mixture of Gaussians."""

from nextpix.predictors.intensity.codec import decode, encode, examples, fitted_weights

__all__ = ["decode", "encode", "examples", "fitted_weights"]
