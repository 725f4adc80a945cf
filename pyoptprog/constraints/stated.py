"""Constraints as users state them, and as configs and model files hold them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

from pyoptprog.constraints.parser import separate


class InputConstraint:
    """`lb <= A @ y + E @ x <= ub`, for the outputs `y` and the inputs `x` of each sample.

    `A` has a column for each output and `E` one for each input, and either may be sparse. `lb` and
    `ub` are numbers, or have an entry for each row of `A`. Equal ones make an equality.
    """

    def __init__(self, A: Any, E: Any, lb: Any = -np.inf, ub: Any = np.inf) -> None:
        self.A, self.E = (
            sparse.csr_array(M, dtype=float) if sparse.issparse(M) else np.array(M, float, ndmin=2)
            for M in (A, E)
        )
        if not self.A.ndim == self.E.ndim == 2 or self.A.shape[0] != self.E.shape[0]:
            raise ValueError(
                f"A and E must be matrices with a row for each constraint, not of the shapes "
                f"{self.A.shape} and {self.E.shape}"
            )
        try:
            self.lb, self.ub = (np.full(self.A.shape[0], bound, float) for bound in (lb, ub))
        except ValueError:
            raise ValueError(
                f"lb and ub must be numbers, or have an entry for each of the {self.A.shape[0]} "
                "rows of A. What differs between rows of data goes in x."
            ) from None

    def __repr__(self) -> str:
        (rows, outputs), inputs = self.A.shape, self.E.shape[1]
        return f"<InputConstraint of {rows} rows, on {outputs} outputs and {inputs} inputs>"


class NamedConstraint:
    """`lb <= A @ y <= ub`, where the columns of `A` belong to the targets with these `names`.

    Targets that have no names are taken in that order. `hierarchy` makes such a constraint.
    """

    def __init__(self, A: Any, names: Sequence[str], lb: Any, ub: Any) -> None:
        self.A, self.names = sparse.csr_array(A, dtype=float), tuple(map(str, names))
        self.lb, self.ub = (np.full(self.A.shape[0], bound, float) for bound in (lb, ub))
        if self.A.shape[1:] != (len(self.names),):
            raise ValueError(f"a matrix of the shape {self.A.shape} has {len(names)} names")

    def __repr__(self) -> str:
        return f"<NamedConstraint of {self.A.shape[0]} rows, on {len(self.names)} series>"


Constraint: TypeAlias = str | Bounds | LinearConstraint | InputConstraint | NamedConstraint
Constraints: TypeAlias = Constraint | Sequence[Constraint] | None

_KEYS = ("lower", "upper", "matrix", "inputs", "names")
_MAX_ROWS = 10_000_000
_ARRAYS = ("A", "E", "lb", "ub")
_SPARSE_ARRAYS = ("data", "indices", "indptr", "coords", "offsets")


def listed(constraints: Any) -> list[Constraint]:
    """The rules one by one, with their types and syntax checked. A text may hold one a line."""
    if constraints is None:
        return []
    items = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    found: list[Constraint] = []
    for item in items:
        if not isinstance(item, Constraint):
            raise ValueError(
                "a constraint is text, an InputConstraint, a hierarchy(S), or SciPy's Bounds or "
                f"LinearConstraint, not {item!r}"
            )
        found += separate(item) if isinstance(item, str) else [item]
    return found


def fingerprint(rules: Sequence[Constraint]) -> list[Any]:
    """A copy of the values in `rules`, to tell whether they change, as arrays can in place."""
    return [rule if isinstance(rule, str) else _values(rule) for rule in rules]


def _values(rule: Any) -> list[Any]:
    return [getattr(rule, "names", None), *(_contents(getattr(rule, key, None)) for key in _ARRAYS)]


def _contents(array: Any) -> tuple | None:
    if array is None:
        return None
    if isinstance(array, np.ndarray) or not sparse.issparse(array):
        return np.shape(array), np.asarray(array, float).tobytes()
    # The formats that keep their entries in Python objects have no arrays to read.
    stored = vars(array.tocsr() if array.format in ("lil", "dok") else array)
    parts = [np.asarray(stored[name]).tobytes() for name in _SPARSE_ARRAYS if name in stored]
    return array.format, array.shape, array.dtype, parts


def describe(constraint: Constraint) -> str | dict[str, Any]:
    """The constraint as plain values. JSON has no infinity, so that is written as text."""
    if isinstance(constraint, str):
        return constraint
    described: dict[str, Any] = {
        name: [x if np.isfinite(x) else str(x) for x in np.ravel(bounds).astype(float).tolist()]
        for name, bounds in (("lower", constraint.lb), ("upper", constraint.ub))
    }
    if not isinstance(constraint, Bounds):
        described["matrix"] = _describe_matrix(constraint.A)
    if isinstance(constraint, InputConstraint):
        described["inputs"] = _describe_matrix(constraint.E)
    if isinstance(constraint, NamedConstraint):
        described["names"] = list(constraint.names)
    return described


def build(description: Any) -> Constraint:
    """The constraint that `describe` gave `description` for."""
    if isinstance(description, str):
        return description
    if not isinstance(description, Mapping) or description.keys() - {*_KEYS}:
        raise ValueError(
            f"a constraint is text, or has the keys {', '.join(_KEYS)}, not {description!r}"
        )
    lower = np.array(description.get("lower", -np.inf), float)
    upper = np.array(description.get("upper", np.inf), float)
    if "matrix" not in description:
        if description.keys() & {"inputs", "names"}:
            raise ValueError("a constraint with inputs or names needs a matrix for the outputs")
        return Bounds(lower, upper)
    A = build_matrix(description["matrix"])
    if "names" in description:
        if "inputs" in description:
            raise ValueError(
                "a constraint with inputs takes its outputs in order, and has no names"
            )
        return NamedConstraint(A, description["names"], lower, upper)
    if "inputs" in description:
        return InputConstraint(A, build_matrix(description["inputs"]), lower, upper)
    return LinearConstraint(A, lower, upper)


def _describe_matrix(matrix: Any) -> Any:
    if not sparse.issparse(matrix):
        return np.asarray(matrix, float).tolist()
    entries = sparse.coo_array(matrix, dtype=float)
    parts = {"rows": entries.row, "columns": entries.col, "values": entries.data}
    return {"shape": list(entries.shape), **{name: part.tolist() for name, part in parts.items()}}


def build_matrix(description: Any) -> Any:
    if not isinstance(description, Mapping):
        return np.array(description, float)
    if description.keys() != {"shape", "rows", "columns", "values"}:
        raise ValueError("a sparse matrix has the keys shape, rows, columns and values")
    places = tuple(np.array(description[name], int) for name in ("rows", "columns"))
    values = np.array(description["values"], float)
    matrix = sparse.coo_array((values, places), tuple(description["shape"]))
    if matrix.shape[0] > _MAX_ROWS:
        raise ValueError(f"a constraint has {matrix.shape[0]:,} rows, above {_MAX_ROWS:,}")
    return matrix.tocsr()
