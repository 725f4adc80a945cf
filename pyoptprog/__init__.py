"""Models that predict by solving an optimization program, `F(x) = argmin_y f(x, y)`."""

from importlib import import_module
from typing import Any

from pyoptprog._version import __version__ as __version__

# Names load on first use: pytest imports this package in every run, for its plugin.
_MODULES = {
    "CoordinateCycling": "programs.cycling",
    "Dense": "programs.dense",
    "FluxProgram": "programs.flux",
    "LinearProgram": "programs.piecewise",
    "LogSumExp": "programs.smooth",
    "PolicyClassifier": "estimators.policy",
    "ProgramClassifier": "estimators.classifier",
    "ProgramRegressor": "estimators.regressor",
    "QuadraticProgram": "programs.piecewise",
    "Solution": "programs.solution",
    "Stack": "programs.stack",
    "Status": "programs.solution",
    "TermSum": "programs.smooth",
    "UnrolledDescent": "programs.descent",
    "load": "storage",
    "load_mnist": "data.idx",
    "plot_planes": "report.planes",
    "reproduce": "experiments.runner",
    "tabulate": "programs.tabulate",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
