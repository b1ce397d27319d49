"""The BIDS app: its tasks, and its participant and group levels."""
