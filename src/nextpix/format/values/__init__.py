"""Between samples of any dtype and the planes of small integers that a predictor codes."""
