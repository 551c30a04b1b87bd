"""Training of sweep models."""
