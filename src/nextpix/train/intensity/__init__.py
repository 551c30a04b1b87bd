"""Training the intensity predictor."""
