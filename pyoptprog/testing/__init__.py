"""Checks for programs and fitted models, to call in tests. pytest loads `plugin` by itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyoptprog.testing.checks import check_feasible, check_gradients, check_optimal
    from pyoptprog.testing.monotone import check_monotone

__all__ = ["check_feasible", "check_gradients", "check_monotone", "check_optimal"]


# pytest imports this package in every run, so NumPy and the rest wait until a check is named.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "monotone" if name == "check_monotone" else "checks"
    return getattr(import_module(f"{__name__}.{module}"), name)
