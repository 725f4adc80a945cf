"""One constraint as checked rows of a matrix, with what each row of data changes in them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds

from pyoptprog.constraints import text
from pyoptprog.constraints.formulas import Formulas, Result, Value, read, read_error
from pyoptprog.constraints.precision import LimitErrors, error_of
from pyoptprog.constraints.stated import Constraint, InputConstraint
from pyoptprog.constraints.text import Columns

_FOLLOWING = (
    "For limits that differ from row to row, put them among the inputs and name them, as in "
    "'0 <= y0 <= x0', or use InputConstraint"
)


class RowLimits(NamedTuple):
    """What each row of data has of its own, in a row of each array, or the gradients of that."""

    lower: np.ndarray
    upper: np.ndarray
    coefficients: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """`lower <= matrix @ y <= upper`, the same for every row of data.

    In a subclass, the inputs of `columns` change the limits and the stored entries at `varying`.
    There a limit is infinite, and an entry is 1.
    """

    matrix: sparse.csr_array
    lower: np.ndarray
    upper: np.ndarray

    @property
    def columns(self) -> list[int]:
        return []

    @property
    def varying(self) -> list[int]:
        return []

    def errors(self) -> LimitErrors:
        """The errors of `lower` and `upper`."""
        return LimitErrors(error_of(self.lower), error_of(self.upper))

    def fill(self, limits: RowLimits, inputs: Any) -> None:
        """Write what differs from `lower` and `upper`, for `inputs` that have the `columns`."""

    def fill_errors(self, errors: LimitErrors, inputs: Any, eps: np.ndarray) -> None:
        """Write the errors of the limits that `fill` writes, for inputs with this `eps`."""

    def pull(self, d_limits: RowLimits, inputs: Any) -> np.ndarray:
        """The gradient in `inputs`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ShiftedRows(Rows):
    """`lb <= matrix @ y + E @ x <= ub`, where `E` has only the columns that are `used`."""

    E: sparse.csr_array
    used: list[int]
    lb: np.ndarray
    ub: np.ndarray

    @property
    def columns(self) -> list[int]:
        return self.used

    def fill(self, limits: RowLimits, inputs: Any) -> None:
        shift = _dense(inputs @ self.E.T)
        np.subtract(self.lb, shift, limits.lower)
        np.subtract(self.ub, shift, limits.upper)

    def fill_errors(self, errors: LimitErrors, inputs: Any, eps: np.ndarray) -> None:
        carried = error_of(_dense(inputs), eps) @ abs(self.E).T
        np.add(error_of(self.lb), carried, errors.lower)
        np.add(error_of(self.ub), carried, errors.upper)

    def pull(self, d_limits: RowLimits, inputs: Any) -> np.ndarray:
        return -(d_limits.lower + d_limits.upper) @ self.E


@dataclass(frozen=True, eq=False)
class TextRows(Rows):
    """`values` are laid out like `RowLimits`, but have every stored entry."""

    formulas: Formulas
    values: tuple[list[Value], list[Value], list[Value]]

    @property
    def columns(self) -> list[int]:
        return self.formulas.columns

    @property
    def varying(self) -> list[int]:
        return [place for place, value in enumerate(self.values[2]) if isinstance(value, Result)]

    def _pairs(self, limits: RowLimits) -> list[tuple[Value, np.ndarray]]:
        own = *self.values[:2], [self.values[2][place] for place in self.varying]
        arrays = zip(own, limits, strict=True)
        return [pair for values, array in arrays for pair in zip(values, array.T, strict=True)]

    def fill(self, limits: RowLimits, inputs: Any) -> None:
        results = self.formulas.run(_dense(inputs))
        for value, column in self._pairs(limits):
            column[:] = read(value, results)

    def errors(self) -> LimitErrors:
        def shared(values: list[Value]) -> np.ndarray:
            return np.array(
                [0 if isinstance(x, Result) else read_error(x, []) for x in values], float
            )

        return LimitErrors(shared(self.values[0]), shared(self.values[1]))

    def fill_errors(self, errors: LimitErrors, inputs: Any, eps: np.ndarray) -> None:
        found = self.formulas.errors(_dense(inputs), eps)
        for values, array in zip(self.values, errors, strict=False):
            for value, column in zip(values, array.T, strict=True):
                column[:] = read_error(value, found)

    def pull(self, d_limits: RowLimits, inputs: Any) -> np.ndarray:
        return self.formulas.reverse(_dense(inputs), self._pairs(d_limits))


def rows_of(constraint: Constraint, targets: Columns, inputs: Columns) -> Rows:
    if isinstance(constraint, str):
        rows = _text_rows(constraint, targets, inputs)
    else:
        rows = _array_rows(constraint, targets.count or 0)
    lower, upper = rows.lower, rows.upper
    if not np.isfinite(rows.matrix.data).all() or np.isnan([lower, upper]).any():
        raise ValueError("a constraint holds NaN, or an infinite coefficient")
    crossed = lower > upper + sum(rows.errors())
    for row in np.flatnonzero(crossed | (lower == np.inf) | (upper == -np.inf))[:1]:
        raise ValueError(
            f"the constraints are infeasible: no value lies between the lower limit "
            f"{lower[row]:g} and the upper limit {upper[row]:g}"
        )
    return _shifted(rows, constraint.E, inputs) if isinstance(constraint, InputConstraint) else rows


def _array_rows(constraint: Any, outputs: int) -> Rows:
    bounds = isinstance(constraint, Bounds)
    shape = np.broadcast_shapes(np.shape(constraint.lb), np.shape(constraint.ub))
    if bounds and len(shape) > 1 and math.prod(shape) not in (1, outputs):
        raise ValueError(
            f"Bounds are the same for every row, and these have the shape {shape}. {_FOLLOWING}"
        )
    width = math.prod(shape) if bounds else constraint.A.shape[1]
    if width != outputs and not (bounds and width == 1):
        hint = f". {_FOLLOWING}" if bounds else ""
        raise ValueError(f"a constraint is on {width} outputs, but there are {outputs}{hint}")
    matrix = _tidy(sparse.identity(outputs) if bounds else constraint.A)
    lower, upper = (
        np.broadcast_to(np.ravel(limits).astype(float), matrix.shape[:1])
        for limits in (constraint.lb, constraint.ub)
    )
    return Rows(matrix, lower, upper)


def _shifted(rows: Rows, given: Any, inputs: Columns) -> ShiftedRows:
    E = _tidy(given)
    if inputs.count not in (None, E.shape[1]):
        raise ValueError(f"a constraint is on {E.shape[1]} inputs, but there are {inputs.count}")
    if not np.isfinite(E.data).all():
        raise ValueError("a constraint holds NaN, or an infinite coefficient")
    used, shared = np.unique(E.indices), np.diff(E.indptr) == 0
    limits = np.where(shared, rows.lower, -np.inf), np.where(shared, rows.upper, np.inf)
    return ShiftedRows(rows.matrix, *limits, E[:, used], used.tolist(), rows.lower, rows.upper)


def _text_rows(constraint: str, targets: Columns, inputs: Columns) -> Rows:
    limits, formulas = text.parse(constraint, targets, inputs)
    rows = [sorted(pair for pair in limit.weights.items() if pair[1] != 0) for limit in limits]
    entries = [weight for row in rows for _, weight in row]
    places = np.array([target for row in rows for target, _ in row], int)
    lower, upper = [limit.lower for limit in limits], [limit.upper for limit in limits]

    def fixed(values: list[Value], otherwise: float) -> np.ndarray:
        return np.array([otherwise if isinstance(x, Result) else x for x in values], float)

    offsets = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((fixed(entries, 1), places, offsets), (len(rows), targets.count))
    shared = matrix, fixed(lower, -np.inf), fixed(upper, np.inf)
    return TextRows(*shared, formulas, (lower, upper, entries))


def _tidy(given: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(given, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else array
