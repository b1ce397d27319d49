"""Surfaces, their vertex maps and their labels."""
