"""Peaks of FODs, and scores against a reference."""
