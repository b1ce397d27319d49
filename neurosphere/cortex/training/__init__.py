"""Training sets, the training run and cross-validation."""
