"""Training sets and the training run."""
