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


# For loops that allocate nothing, where counting references to arrays would cost as much as the arithmetic.
_BARE: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
bare_kernel = kernel(**_BARE)
#: Only compiled code can call these two.
subroutine: Callable[..., Any] = njit(no_cpython_wrapper=True, **_BARE)  # type: ignore[call-overload]
inline: Callable[..., Any] = njit(forceinline=True, no_cpython_wrapper=True, **_BARE)  # type: ignore[call-overload]
