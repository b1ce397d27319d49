"""Running either pipeline over a whole study, on one machine or on Slurm. Internal: use ``bids``."""
