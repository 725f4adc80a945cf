"""Constraints on a program's outputs: their checks, their units, and the form that Julia reads."""

import functools
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog

Constraint: TypeAlias = Bounds | LinearConstraint
Constraints: TypeAlias = Constraint | Sequence[Constraint] | None

_EPS = np.finfo(float).eps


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


def for_julia(constraints: Sequence[Constraint], outputs: int, hidden: int) -> list[Any]:
    """The fields `G`, `h`, `Q` and `centre` of Julia's `Constrained`, or ValueError."""
    return _for_julia(pickle.dumps(constraints), outputs, hidden)


# SciPy's constraints are mutable and have no hash, so their bytes are the key.
@functools.lru_cache(maxsize=32)
def _for_julia(constraints: bytes, outputs: int, hidden: int) -> list[Any]:
    rows = Rows.joined(pickle.loads(constraints), outputs)
    equal, empty = rows.lower == rows.upper, np.diff(rows.matrix.indptr) == 0
    if (empty & ((rows.lower > 0) | (rows.upper < 0))).any():
        raise ValueError("the constraints are infeasible: a row of zeros has limits that exclude 0")
    above, below = (np.isfinite(limit) & ~equal & ~empty for limit in (rows.upper, rows.lower))
    G = sparse.vstack([rows.matrix[above], -rows.matrix[below]], format="csr")
    h = np.concatenate([rows.upper[above], -rows.lower[below]])
    basis, nearest = _solve_equalities(rows.matrix[equal].toarray(), rows.lower[equal])
    centre = nearest + _shift_inside(G, h - G @ nearest, basis) if len(h) else nearest
    if not (h - G @ centre > 1e-13 * (abs(G) @ abs(centre) + abs(h))).all():
        raise ValueError(
            "the constraints leave no interior: no point meets the equalities and lies strictly "
            "inside every other limit. State a limit that can only hold exactly as an equality."
        )
    offsets, indices = G.indptr.astype(np.int64), G.indices.astype(np.int32)
    return [
        [outputs + hidden, offsets, indices, G.data],
        h,
        np.ascontiguousarray(np.pad(basis, [(0, 0), (0, hidden)])),
        np.pad(centre, (0, hidden)),
    ]


def _solve_equalities(E: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span those of `E`, and the shortest solution of `E y = e`."""
    if not len(e):
        return E, np.zeros(E.shape[1])
    U, singular, V = np.linalg.svd(E, full_matrices=False)
    kept = singular > 1e-11 * singular.max()
    nearest = (e @ U[:, kept] / singular[kept]) @ V[kept]
    if abs(E @ nearest - e).max() > 1e-10 * abs(nearest).max(initial=0):
        raise ValueError("the constraints are infeasible: the equalities contradict each other")
    return V[kept], nearest


def _shift_inside(G: Any, h: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """A short `y` with `basis @ y = 0` that is as far inside `G y <= h` as it needs to be."""
    n, zeros = G.shape[1], np.zeros(len(basis))
    # HiGHS's tolerances are absolute, so a small region is enlarged first.
    unit = np.clip(abs(h).max(), 1e-6, 1)
    h = h / unit
    widest = linprog(
        np.r_[np.zeros(n), -1],
        sparse.hstack([G, np.ones((len(h), 1))]),
        h,
        np.c_[basis, zeros],
        zeros,
        bounds=[(None, None)] * n + [(None, 2)],
    )
    if not widest.success or (room := widest.x[-1]) < -1e-7:
        raise ValueError("the constraints are infeasible: no point meets them all")
    shortest = linprog(
        np.ones(2 * n), sparse.hstack([G, -G]), h - room / 2, np.c_[basis, -basis], zeros
    )
    shift = shortest.x[:n] - shortest.x[n:] if shortest.success and room > 1e-5 else widest.x[:n]
    return unit * (shift - basis.T @ (basis @ shift))
