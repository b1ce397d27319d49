"""Spherical neural operators for brain imaging."""

__version__ = "0.3.0"
