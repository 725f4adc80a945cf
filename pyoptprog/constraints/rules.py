"""All of a program's constraints as one matrix, in the units in which they were stated."""

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pyoptprog.constraints.feasible import reconciled, refuse_infeasible
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.precision import LimitErrors
from pyoptprog.constraints.rows import Rows, rows_of
from pyoptprog.constraints.stated import Constraint, Constraints, listed
from pyoptprog.constraints.text import Columns, quoted

_MOST_TERMS_SHOWN = 6


@dataclass(frozen=True)
class Part:
    """One constraint, and where its rows, its varying entries and its inputs are among all."""

    stated: Constraint | None
    rows: Rows
    limits: slice
    coefficients: slice
    places: np.ndarray


class Rules:
    """`lower <= matrix @ (mean + scale * y) <= upper`, for a program's outputs `y`.

    The inputs of `columns` change the limits, and the stored entries at `varying`. If they are
    `tabular`, they come from a raw table and not from the program's input. With `known`, the last
    rows are those of the identity, whose limits can fix any output.
    """

    def __init__(self, fitted: Fitted, known: bool) -> None:
        self.targets, self.inputs, self.tabular = fitted.targets, fitted.inputs, fitted.tabular
        self.mean, self.scale, self.known = fitted.mean, fitted.scale, known
        self.stated, n = fitted.stated, len(self.mean)
        each: list[tuple[Constraint | None, Rows]] = [
            (stated, rows_of(stated, self.targets, self.inputs)) for stated in fitted.stated
        ]
        if known:
            free = np.full(n, np.inf)
            each.append((None, Rows(sparse.eye_array(n, format="csr"), -free, free)))
        self.columns = np.array(sorted({c for _, rows in each for c in rows.columns}), int)
        self.parts, varying, first, stored = [], list[int](), 0, 0
        for stated, rows in each:
            limits = slice(first, first := first + len(rows.lower))
            coefficients = slice(len(varying), len(varying) + len(rows.varying))
            places = np.searchsorted(self.columns, rows.columns)
            self.parts.append(Part(stated, rows, limits, coefficients, places))
            varying += [stored + place for place in rows.varying]
            stored += rows.matrix.nnz
        self.varying = np.array(varying, np.int64)
        self.matrix = sparse.vstack([rows.matrix for _, rows in each], format="csr")
        self.lower = np.concatenate([rows.lower for _, rows in each])
        self.upper = np.concatenate([rows.upper for _, rows in each])
        self.scaled = self.matrix.copy()
        self.scaled.data *= self.scale[self.matrix.indices]
        self.origin = self.mean / self.scale
        self.varying_rows = np.searchsorted(self.matrix.indptr, self.varying, "right") - 1
        self._shared = np.isfinite(self.lower) | np.isfinite(self.upper)
        self._shared[self.varying_rows] = False
        equal = self._shared & (self.lower == self.upper)
        self.lower[equal] = self.upper[equal] = reconciled(self.scaled[equal], self.lower[equal])

    def __len__(self) -> int:
        return len(self.lower)

    @functools.cached_property
    def errors(self) -> LimitErrors:
        """How far rounding may have moved `lower` and `upper`."""
        errors = zip(*(part.rows.errors() for part in self.parts), strict=True)
        return LimitErrors(*map(np.concatenate, errors))

    @property
    def follow_rows(self) -> bool:
        return self.known or len(self.columns) > 0

    def refuse_infeasible(self) -> None:
        """Raise ValueError if the limits that all rows share leave no point."""
        rows = self._shared
        errors = LimitErrors(self.errors.lower[rows], self.errors.upper[rows])
        refuse_infeasible(
            self.scaled[rows], self.lower[rows], self.upper[rows], errors, self.origin
        )

    def label(self, row: int) -> str:
        """A row of the matrix, as a user would know it."""
        index, part = next(pair for pair in enumerate(self.parts) if row < pair[1].limits.stop)
        place = row - part.limits.start
        if part.stated is None:
            return f"the known value of {quoted(self.targets.name(place))}"
        if isinstance(part.stated, str):
            return part.stated
        entries = self.matrix[[row]]
        if part.rows.columns or not 0 < entries.nnz <= _MOST_TERMS_SHOWN:
            return f"row {place} of constraint {index}"
        total = " + ".join(
            f"{weight:g} * " * bool(weight != 1) + quoted(self.targets.name(target))
            for weight, target in zip(entries.data, entries.indices, strict=True)
        ).replace("+ -", "- ")
        lower, upper = self.lower[row], self.upper[row]
        if lower == upper:
            return f"{total} == {upper:g}"
        if upper == np.inf:
            return f"{total} >= {lower:g}"
        return f"{lower:g} <= " * bool(lower > -np.inf) + f"{total} <= {upper:g}"


def rules_of(
    constraints: Constraints, outputs: int, known: bool = False, inputs: int | None = None
) -> Rules | None:
    """The rules, if there are any. Given `inputs`, they are checked in full."""
    if not (known or stated(constraints)):
        return None
    return _rules(pickle.dumps(constraints), outputs, known, inputs)


def stated(constraints: Constraints) -> Sequence[Constraint]:
    return constraints.stated if isinstance(constraints, Fitted) else listed(constraints)


# SciPy's constraints are mutable and have no hash, so their bytes are the key.
@functools.lru_cache(maxsize=32)
def _rules(pickled: bytes, outputs: int, known: bool, inputs: int | None) -> Rules:
    fitted: Any = pickle.loads(pickled)
    if not isinstance(fitted, Fitted):
        columns = Columns("y", outputs), Columns("x", inputs)
        fitted = Fitted((), listed(fitted), *columns, np.zeros(outputs), np.ones(outputs))
    if len(fitted.mean) != outputs:
        raise ValueError(f"a constraint is on {len(fitted.mean)} outputs, but there are {outputs}")
    rules = Rules(fitted, known)
    if inputs is not None:
        if not rules.tabular and (rules.columns >= inputs).any():
            raise ValueError(f"a constraint is on more inputs than the {inputs} that there are")
        rules.refuse_infeasible()
    return rules
