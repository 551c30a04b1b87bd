"""Training autoencoders: the textbook's network, or overlapping blocks and the predictor of their latents."""

from nextpix.train.autoencoder.fitting import fit, shipped_start

__all__ = ["fit", "shipped_start"]
