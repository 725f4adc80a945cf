"""The constraints of a program whose outputs are a regressor's standardised targets."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

from pyoptprog.constraints.rows import rows_of
from pyoptprog.constraints.stated import Constraint, build, describe, listed
from pyoptprog.constraints.text import Columns

_EPS = np.finfo(float).eps


class Fitted(list[Constraint]):
    """The `stated` constraints, which bind `mean + scale * y`, and the columns that they name.

    The solver reads those, since standardised limits would not tell what rounding has cost them.
    The items of the list are for users: SciPy's constraints among them, as they bind `y` itself.
    """

    def __init__(
        self,
        items: Iterable[Constraint],
        stated: Sequence[Constraint],
        targets: Columns,
        inputs: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
        tabular: bool = False,
    ) -> None:
        super().__init__(items)
        # Plain values, so that a pickle of this depends on no other class.
        self.stated, self.mean, self.scale, self.tabular = list(stated), mean, scale, tabular
        self._names, self._inputs = (targets.names, inputs.names), inputs.count

    @property
    def targets(self) -> Columns:
        return Columns("y", len(self.mean), self._names[0])

    @property
    def inputs(self) -> Columns:
        return Columns("x", self._inputs, self._names[1])

    @classmethod
    def of(
        cls,
        constraints: Any,
        targets: Columns,
        inputs: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
        tabular: bool,
    ) -> "Fitted":
        if isinstance(constraints, Fitted) and len(constraints) < len(constraints.stated):
            raise ValueError("these constraints belong to a fitted model: use its `program`")
        stated = listed(constraints)
        shared = [each for each in stated if isinstance(each, Bounds | LinearConstraint)]
        items = [_standardised(each, mean, scale) for each in shared]
        return cls(items, stated, targets, inputs, mean, scale, tabular)

    @classmethod
    def recovered(
        cls, items: Any, original: Any, targets: Columns, mean: np.ndarray, scale: np.ndarray
    ) -> "Fitted":
        """From the items, which are all that a model of format 1 holds of its fitted program.

        The `original` constraints of its options serve, unless they were changed after the fit.
        """
        columns = targets, Columns("x", None)
        with suppress(ValueError):
            fitted = cls.of(original, *columns, mean, scale, False)
            if [*map(describe, fitted)] == [*map(describe, items)]:
                return fitted
        stated = []
        for item in items:
            rows, bounds = rows_of(item, *columns), isinstance(item, Bounds)
            matrix = sparse.csr_array(rows.matrix / (1 if bounds else scale))
            limits = (
                x * (scale if bounds else 1) + matrix @ mean for x in (rows.lower, rows.upper)
            )
            stated.append(LinearConstraint(matrix, *limits))
        return cls(items, stated, *columns, mean, scale)

    def to_json(self) -> dict[str, Any]:
        stated = [describe(each) for each in self.stated]
        return {"stated": stated, "inputs": self._names[1] or self._inputs, "tabular": self.tabular}

    @classmethod
    def from_json(
        cls,
        values: Mapping[str, Any],
        items: Sequence[Any],
        targets: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
    ) -> "Fitted":
        inputs, stated = values["inputs"], [build(each) for each in values["stated"]]
        named = isinstance(inputs, list)
        columns = Columns("x", len(inputs), tuple(inputs)) if named else Columns("x", inputs)
        return cls(items, stated, targets, columns, mean, scale, bool(values["tabular"]))


def _standardised(constraint: Any, mean: np.ndarray, scale: np.ndarray) -> Constraint:
    """The constraint on `y` that makes `mean + scale * y` meet this one, rounding included."""
    rows = rows_of(constraint, Columns("y", len(mean)), Columns("x", None))
    shift, size = rows.matrix @ mean, abs(rows.matrix) @ abs(mean)
    share = np.where(rows.lower < rows.upper, (len(mean) + 4) * _EPS, 0)
    lower, upper = (
        limit - shift + sign * share * (size + np.nan_to_num(abs(limit), posinf=0))
        for sign, limit in ((1, rows.lower), (-1, rows.upper))
    )
    if isinstance(constraint, Bounds):
        return Bounds(lower / scale, upper / scale)
    matrix = sparse.csr_array(rows.matrix * scale)
    is_sparse = sparse.issparse(constraint.A)
    return LinearConstraint(matrix if is_sparse else matrix.toarray(), lower, upper)
