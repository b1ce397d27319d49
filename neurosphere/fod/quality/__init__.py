"""Checks of a scan: its mask and its gradient table."""
