"""How loops are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function at its first call, to run without the GIL, and keep it in numba's cache."""
    settings: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", **options}

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return njit(cache=True, **settings)(function)
        except RuntimeError:  # nowhere to keep a cache, as in a read-only container without a home
            return njit(**settings)(function)

    return compiled
