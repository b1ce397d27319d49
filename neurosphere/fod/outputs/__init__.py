"""The images, sidecars and report of a result."""
