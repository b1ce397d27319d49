"""Diffusion scans, their gradient tables and the folders that hold them."""
