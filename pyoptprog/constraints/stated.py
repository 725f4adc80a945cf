"""Constraints as users state them, and as configs and model files hold them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

Constraint: TypeAlias = Bounds | LinearConstraint
Constraints: TypeAlias = Constraint | Sequence[Constraint] | None


def listed(constraints: Any) -> list[Constraint]:
    if constraints is None:
        return []
    items = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    for item in items:
        if not isinstance(item, Constraint):
            raise ValueError(f"a constraint is SciPy's Bounds or LinearConstraint, not {item!r}")
    return items


def describe(constraint: Constraint) -> dict[str, Any]:
    """The constraint as plain values. JSON has no infinity, so that is written as text."""
    described: dict[str, Any] = {
        name: [x if np.isfinite(x) else str(x) for x in np.ravel(limits).astype(float).tolist()]
        for name, limits in (("lower", constraint.lb), ("upper", constraint.ub))
    }
    if isinstance(constraint, LinearConstraint):
        described["matrix"] = sparse.csr_array(constraint.A).toarray().tolist()
    return described


def build(description: Any) -> Constraint:
    """The constraint that `describe` gave `description` for."""
    if not isinstance(description, Mapping) or description.keys() - {"lower", "upper", "matrix"}:
        raise ValueError(f"a constraint has the keys lower, upper and matrix, not {description!r}")
    lower = np.array(description.get("lower", -np.inf), float)
    upper = np.array(description.get("upper", np.inf), float)
    if "matrix" in description:
        return LinearConstraint(np.array(description["matrix"], float), lower, upper)
    return Bounds(lower, upper)
