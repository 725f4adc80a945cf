"""Constraints as checked rows of a matrix, and their change of units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

from pyoptprog.constraints.stated import Constraint

_EPS = np.finfo(float).eps


@dataclass(frozen=True)
class Rows:
    """`lower <= matrix @ y <= upper`"""

    matrix: Any
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, constraint: Constraint, outputs: int) -> "Rows":
        bounds = isinstance(constraint, Bounds)
        matrix = sparse.csr_array(sparse.identity(outputs) if bounds else constraint.A, dtype=float)
        width = max(np.size(constraint.lb), np.size(constraint.ub)) if bounds else matrix.shape[1]
        if width != outputs and not (bounds and width == 1):
            raise ValueError(f"a constraint is on {width} outputs, but there are {outputs}")
        lower, upper = (
            np.broadcast_to(np.ravel(limits).astype(float), matrix.shape[:1])
            for limits in (constraint.lb, constraint.ub)
        )
        if not np.isfinite(matrix.data).all() or np.isnan([lower, upper]).any():
            raise ValueError("a constraint holds NaN, or an infinite coefficient")
        for row in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
            raise ValueError(
                f"the constraints are infeasible: no value lies between the lower limit "
                f"{lower[row]:g} and the upper limit {upper[row]:g}"
            )
        return cls(matrix, lower, upper)

    @classmethod
    def joined(cls, constraints: Sequence[Constraint], outputs: int) -> "Rows":
        """All the constraints, scaled so that each row has length one, or is zero."""
        parts = [cls.of(constraint, outputs) for constraint in constraints]
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        matrix.eliminate_zeros()
        lengths = np.sqrt(matrix.power(2).sum(axis=1))
        lengths[lengths == 0] = 1
        return cls(
            sparse.csr_array(matrix / lengths[:, None]),
            np.concatenate([part.lower for part in parts]) / lengths,
            np.concatenate([part.upper for part in parts]) / lengths,
        )


def standardised(constraint: Constraint, mean: np.ndarray, scale: np.ndarray) -> Constraint:
    """The constraint on `y` that makes `mean + scale * y` meet this one, rounding included."""
    rows = Rows.of(constraint, len(mean))
    shift, size = rows.matrix @ mean, abs(rows.matrix) @ abs(mean)
    share = np.where(rows.lower < rows.upper, (len(mean) + 4) * _EPS, 0)
    lower, upper = (
        limit - shift + sign * share * (size + np.nan_to_num(abs(limit), posinf=0))
        for sign, limit in ((1, rows.lower), (-1, rows.upper))
    )
    if isinstance(constraint, Bounds):
        return Bounds(lower / scale, upper / scale)
    return LinearConstraint(rows.matrix.toarray() * scale, lower, upper)


def share_outside(constraints: Sequence[Constraint], y: np.ndarray, distance: float) -> float:
    """The share of the rows of `y` that lie more than `distance` beyond some limit."""
    rows = Rows.joined(constraints, y.shape[1])
    values = y @ rows.matrix.T
    return float((np.maximum(rows.lower - values, values - rows.upper) > distance).any(1).mean())
