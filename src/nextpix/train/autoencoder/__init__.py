"""Training autoencoders: the textbook's network, or overlapping blocks and the predictor of their latents."""
