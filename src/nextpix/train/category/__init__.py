"""Training the category predictor's network and mixer."""
