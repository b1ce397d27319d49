"""Regional morphometry, and scores against a reference."""
