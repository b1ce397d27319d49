"""The training loop, its settings and its files. Internal: train through the commands."""
