from .monitor import FrequencyMonitor
from .relu import relu_coefficients
from .shallow import ShallowReluNetwork

__all__ = ["FrequencyMonitor", "ShallowReluNetwork", "relu_coefficients"]
