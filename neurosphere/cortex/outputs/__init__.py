"""The labels, tables and report of a result."""
