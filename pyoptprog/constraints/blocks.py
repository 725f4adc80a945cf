"""One rule as a block of constraints. Each way in which inputs can enter a rule is a class."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.formulas import Formulas, Result, Value, read, read_error
from pyoptprog.constraints.parser import parse
from pyoptprog.constraints.rounding_errors import BoundErrors, error_of
from pyoptprog.constraints.stated import Constraint, InputConstraint, NamedConstraint
from pyoptprog.constraints.terms import Monomial, Scope
from pyoptprog.names import locate

_NOT_FINITE = "a constraint holds NaN, or an infinite coefficient"
_USE_INPUTS = (
    "For bounds that differ from row to row, put them among the inputs and name them, as in "
    "'0 <= y0 <= x0', or use InputConstraint"
)


class SampleBounds(NamedTuple):
    """Each sample's bounds and varying coefficients, or the gradients in them."""

    lower: np.ndarray
    upper: np.ndarray
    coefficients: np.ndarray


class Block:
    """`lower <= matrix @ y <= upper`, the same for every sample.

    In a subclass, the inputs in `columns` decide some bounds, and the matrix's stored entries at
    `varying`. Such a bound is infinite here, and such an entry is 1. The methods take `inputs` that
    have only those columns, and are called only if there are any. After the targets' columns, the
    matrix has one for the product of each pair of targets in `products`.
    """

    def __init__(self, matrix: sparse.csr_array, lower: np.ndarray, upper: np.ndarray) -> None:
        self.matrix, self.lower, self.upper = matrix, lower, upper
        self.columns: list[int] = []
        self.varying: list[int] = []
        self.products: list[Monomial] = []

    def errors(self) -> BoundErrors:
        """The rounding errors of `lower` and `upper`."""
        return BoundErrors(error_of(self.lower), error_of(self.upper))

    def fill(self, bounds: SampleBounds, inputs: Any) -> None:
        """Write each sample's values into `bounds`."""
        raise NotImplementedError

    def fill_errors(self, errors: BoundErrors, inputs: Any, eps: np.ndarray) -> None:
        """Write the rounding errors of each sample's bounds, for inputs of types with `eps`."""
        raise NotImplementedError

    def pullback(self, d_bounds: SampleBounds, inputs: Any) -> np.ndarray:
        """The gradient in `inputs`."""
        raise NotImplementedError

    def fill_slopes(self, slopes: SampleBounds, place: int) -> None:
        """Write each value's derivative in the input at `place`, or NaN if it is not constant."""
        raise NotImplementedError


class ShiftedBlock(Block):
    """An `InputConstraint`: the bounds of the block `unshifted`, less `E @ x`."""

    def __init__(self, unshifted: Block, given: Any, inputs: Columns) -> None:
        E = canonical(given)
        if inputs.count not in (None, width := E.shape[1]):
            raise ValueError(f"a constraint is on {width} inputs, but there are {inputs.count}")
        if not np.isfinite(E.data).all():
            raise ValueError(_NOT_FINITE)
        shared = np.diff(E.indptr) == 0
        lower = np.where(shared, unshifted.lower, -np.inf)
        upper = np.where(shared, unshifted.upper, np.inf)
        super().__init__(unshifted.matrix, lower, upper)
        self.columns = np.unique(E.indices).tolist()
        self.unshifted, self.E = unshifted, E[:, self.columns]

    def fill(self, bounds: SampleBounds, inputs: Any) -> None:
        shift = dense(inputs @ self.E.T)
        np.subtract(self.unshifted.lower, shift, out=bounds.lower)
        np.subtract(self.unshifted.upper, shift, out=bounds.upper)

    def fill_errors(self, errors: BoundErrors, inputs: Any, eps: np.ndarray) -> None:
        inherited = error_of(dense(inputs), eps) @ abs(self.E).T
        for own, total in zip(self.unshifted.errors(), errors, strict=True):
            np.add(own, inherited, out=total)

    def pullback(self, d_bounds: SampleBounds, inputs: Any) -> np.ndarray:
        return -(d_bounds.lower + d_bounds.upper) @ self.E

    def fill_slopes(self, slopes: SampleBounds, place: int) -> None:
        slope = -self.E[:, [place]].toarray().T
        slopes.lower[:] = slope * np.isfinite(self.unshifted.lower)
        slopes.upper[:] = slope * np.isfinite(self.unshifted.upper)


class TextBlock(Block):
    """A rule in text. `values` has its bounds and its varying entries, as `SampleBounds` does."""

    def __init__(self, text: str, targets: Columns, inputs: Columns) -> None:
        self.formulas = Formulas()
        constraints = parse(text).constraints(Scope(targets, inputs, self.formulas))
        weights, lower, upper = zip(*constraints, strict=True)
        n = targets.count or 0
        kept = [[pair for pair in row.items() if pair[1] != 0] for row in weights]
        products = sorted({term for row in kept for term, _ in row if len(term) == 2})
        places = {term: n + place for place, term in enumerate(products)}
        rows = [sorted((places.get(term, term[0]), x) for term, x in row) for row in kept]
        entries = [weight for row in rows for _, weight in row]
        indices = np.array([column for row in rows for column, _ in row], int)
        offsets = np.cumsum([0, *map(len, rows)])
        shape = len(rows), n + len(products)
        matrix = sparse.csr_array((_shared(entries, 1), indices, offsets), shape)
        super().__init__(matrix, _shared(lower, -np.inf), _shared(upper, np.inf))
        self.columns, self.products = self.formulas.columns, products
        self.varying = [place for place, entry in enumerate(entries) if isinstance(entry, Result)]
        self.values = lower, upper, tuple(entries[place] for place in self.varying)

    def _paired(self, arrays: SampleBounds | BoundErrors) -> list[tuple[Value, np.ndarray]]:
        """Each of the `values`, with its column of `arrays`."""
        groups = zip(self.values, arrays, strict=False)
        return [pair for values, array in groups for pair in zip(values, array.T, strict=True)]

    def errors(self) -> BoundErrors:
        def shared(bounds: tuple[Value, ...]) -> np.ndarray:
            return np.array([0.0 if isinstance(x, Result) else read_error(x, []) for x in bounds])

        return BoundErrors(shared(self.values[0]), shared(self.values[1]))

    def fill(self, bounds: SampleBounds, inputs: Any) -> None:
        results = self.formulas.run(dense(inputs))
        for value, column in self._paired(bounds):
            column[:] = read(value, results)

    def fill_errors(self, errors: BoundErrors, inputs: Any, eps: np.ndarray) -> None:
        found = self.formulas.errors(dense(inputs), eps)
        for value, column in self._paired(errors):
            column[:] = read_error(value, found)

    def pullback(self, d_bounds: SampleBounds, inputs: Any) -> np.ndarray:
        return self.formulas.pullback(dense(inputs), self._paired(d_bounds))

    def fill_slopes(self, slopes: SampleBounds, place: int) -> None:
        found = self.formulas.constant_slopes(place)
        for value, column in self._paired(slopes):
            column[:] = found[value.step] if isinstance(value, Result) else 0


def block_of(rule: Constraint, targets: Columns, inputs: Columns) -> Block:
    """The block of one rule, or ValueError if the rule is malformed or contradicts itself."""
    block = (
        TextBlock(rule, targets, inputs) if isinstance(rule, str) else _array_block(rule, targets)
    )
    lower, upper = block.lower, block.upper
    if not np.isfinite(block.matrix.data).all() or np.isnan([lower, upper]).any():
        raise ValueError(_NOT_FINITE)
    empty = (lower > upper + sum(block.errors())) | (lower == np.inf) | (upper == -np.inf)
    if empty.any():
        raise ValueError(
            f"the constraints are infeasible: no value lies between the lower bound "
            f"{lower[empty][0]:g} and the upper bound {upper[empty][0]:g}"
        )
    return ShiftedBlock(block, rule.E, inputs) if isinstance(rule, InputConstraint) else block


def _array_block(rule: Any, targets: Columns) -> Block:
    outputs = targets.count or 0
    if isinstance(rule, Bounds):
        shape = np.broadcast_shapes(np.shape(rule.lb), np.shape(rule.ub))
        if (width := math.prod(shape)) not in (1, outputs):
            problem = f"a constraint is on {width} outputs, but there are {outputs}"
            if len(shape) > 1:
                problem = f"Bounds are the same for every row, and these have the shape {shape}"
            raise ValueError(f"{problem}. {_USE_INPUTS}")
        matrix = canonical(sparse.identity(outputs))
    elif isinstance(rule, NamedConstraint) and targets.names:
        places = np.array(locate(rule.names, targets.names, "the table of series"))
        entries = rule.A.data, places[rule.A.indices], rule.A.indptr
        matrix = canonical(sparse.csr_array(entries, (rule.A.shape[0], outputs)))
    elif rule.A.shape[1] == outputs:
        matrix = canonical(rule.A)
    else:
        raise ValueError(f"a constraint is on {rule.A.shape[1]} outputs, but there are {outputs}")
    lower = np.broadcast_to(np.ravel(rule.lb).astype(float), matrix.shape[:1])
    upper = np.broadcast_to(np.ravel(rule.ub).astype(float), matrix.shape[:1])
    return Block(matrix, lower, upper)


def _shared(values: Any, placeholder: float) -> np.ndarray:
    """The `values` that all samples share, with a `placeholder` for each of the others."""
    return np.array([placeholder if isinstance(x, Result) else x for x in values], float)


def canonical(given: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(given, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else array
