"""The run that the command, the BIDS app and the estimator share."""
