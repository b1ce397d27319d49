"""Spherical neural operators for brain imaging."""

from neurosphere import _former_names

__version__ = "0.2.0"

_former_names.install()
