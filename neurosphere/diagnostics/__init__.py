"""Which degrees a network learns first."""

from .monitor import FrequencyMonitor

__all__ = ["FrequencyMonitor"]
