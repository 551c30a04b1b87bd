"""The entropy coder and the distributions that it codes with. Knows nothing of images."""
