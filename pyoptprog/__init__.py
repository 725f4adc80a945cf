"""Models that predict by solving an optimization program, `F(x) = argmin_y f(x, y)`."""

import sys
from importlib import import_module
from typing import Any

from pyoptprog._version import __version__ as __version__

# Names load on first use: pytest imports this package in every run, for its plugin. The families
# of programs are not listed, since their classes register them.
_MODULES = {
    "ConstrainedRegressor": "estimators.constrained",
    "InputConstraint": "constraints.stated",
    "PolicyClassifier": "estimators.policy",
    "ProgramClassifier": "estimators.classifier",
    "ProgramRegressor": "estimators.regressor",
    "Reconciler": "estimators.reconciler",
    "Solution": "engines.solution",
    "Status": "engines.solution",
    "hierarchy": "constraints.hierarchy",
    "load": "storage",
    "load_mnist": "data.read.idx",
    "plot_planes": "report.planes",
    "reproduce": "experiments.runner",
    "solve_qp": "quadratic.solving",
    "tabulate": "programs.tabulate",
}


class _MovedModuleFinder:
    """Python asks this last, for a missing module. A pickle of an earlier release may name it."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name.startswith(f"{__name__}."):
            return import_module(f"{__name__}.storage.moved").find_spec(name)
        return None


sys.meta_path.append(_MovedModuleFinder())


def _families() -> dict[str, Any]:
    return import_module(f"{__name__}.programs.registry").built_in()


def __getattr__(name: str) -> Any:
    if name == "__all__":
        value: Any = sorted([*_MODULES, *_families()])
    elif name in _MODULES:
        value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    elif name[:1].isupper() and name in _families():
        value = _families()[name]
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
