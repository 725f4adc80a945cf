"""Programs as plain values, for configs and model files: `{"kind": "TermSum", "terms": 500}`."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyoptprog.constraints import stated as constraints
from pyoptprog.programs import registry
from pyoptprog.programs.base import Program


def describe(program: Program) -> dict[str, Any]:
    """The program's class and options. Options that are None are left out, as TOML has no null."""
    options = program.get_params(deep=False)
    plain = {name: _plain(value) for name, value in options.items() if value is not None}
    return {"kind": type(program).__name__, **plain}


def _plain(value: Any) -> Any:
    if isinstance(value, Program):
        return describe(value)
    if isinstance(value, constraints.Constraint):
        return constraints.describe(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value


def build(description: Mapping[str, Any]) -> Program:
    """The program that `describe` gave `description` for."""
    if not isinstance(description, Mapping):
        raise ValueError(f"a program is a table with a kind, not {description!r}")
    options = dict(description)
    family = registry.find(options.pop("kind", None))
    known = inspect.signature(family).parameters
    for name in options.keys() - known.keys():
        raise ValueError(f"{family.__name__} has no option {name!r}; it has {', '.join(known)}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options:
            raise ValueError(f"{family.__name__} needs the option {name!r}")
    if isinstance(options.get("programs"), list):
        options["programs"] = [build(layer) for layer in options["programs"]]
    if (stated := options.get("constraints")) is not None:
        many = isinstance(stated, list)
        options["constraints"] = [*map(constraints.build, stated if many else [stated])]
    program = family(**options)
    program.check()
    return program
