"""Diffusion scans of made-up tissue whose fibres are known."""
