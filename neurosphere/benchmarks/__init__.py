"""The papers' other experiments. Internal: run them with ``neurosphere-bench``."""
