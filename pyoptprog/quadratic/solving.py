"""`solve_qp` for NumPy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse

from pyoptprog.constraints.rounding_errors import DOUBLE, eps_of
from pyoptprog.engines.solution import STATUSES, Solution
from pyoptprog.quadratic import batches, limits
from pyoptprog.quadratic.matrices import StoredMatrix, stored_matrix
from pyoptprog.quadratic.passes import QuadraticPasses, check_smoothing


@dataclass(frozen=True, eq=False, kw_only=True)
class QuadraticSolution(Solution):
    """A `Solution` with each sample's certificate. Every field begins with the batch's axes.

    `primal_residual` is the most by which `A y` passes a bound, and `dual_residual` the largest
    entry of `P y + q + A'multipliers`. `gap` sums each multiplier's size times the distance to its
    bound. `ray` is zero, but in an unbounded sample a direction in which the objective only falls.
    """

    primal_residual: np.ndarray
    dual_residual: np.ndarray
    gap: np.ndarray
    ray: np.ndarray = field(repr=False)


def solve_qp(
    P: Any, q: Any, A: Any, lower: Any, upper: Any, *, smoothing: float = 0.0
) -> QuadraticSolution:
    """Minimise `y'P y / 2 + q'y` subject to `lower <= A y <= upper`.

    `P` is positive semi-definite. Any argument is shared or has leading batch axes, which
    broadcast. A bound may be one number, infinite, or equal to the other. A sample that is
    infeasible or unbounded has NaN for `y`, and changes no other.

    `P` and `A` may be SciPy's sparse arrays, and stay sparse. With `smoothing`, the bounds act
    through a logarithmic barrier of that weight.
    """
    pairs = zip(batches.ARGUMENTS, (P, q, A, lower, upper), strict=True)
    given = [as_argument(*pair) for pair in pairs]
    arrays, batch = batches.flatten(np, given, np.asarray)
    argument_eps = [eps_of(array.dtype) for array in given]
    passes = QuadraticPasses(check_smoothing(smoothing), argument_eps, DOUBLE, batch)
    found = passes.forward(arrays, whole=True)
    del found["state"]
    found["status"] = STATUSES.take(found["status"])
    found["error_bound"] = np.full_like(found["objective"], np.inf)
    return QuadraticSolution(**{k: a.reshape(batch + a.shape[1:]) for k, a in found.items()})


def as_argument(name: str, value: Any) -> np.ndarray | StoredMatrix:
    """`as_floats`, but a sparse `P` or `A` stays sparse."""
    if not (issparse(value) and batches.AXES[name] == 2 and value.ndim >= 2):
        return as_floats(name, value)
    limits.check_program_size(name, value.shape[-1], value.shape[-2], value.nnz)
    entries = value.tocoo(copy=value.ndim > 2)
    if value.ndim > 2:
        entries.sum_duplicates()
    return stored_matrix(np, entries.coords, as_floats(name, entries.data), value.shape)


def as_floats(name: str, value: Any) -> np.ndarray:
    """`value` as a dense array of float64, unless it is of a narrower float type."""
    if issparse(value):
        limits.check_dense_size(name, value.shape)
        value = value.toarray()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array if eps_of(array.dtype) > DOUBLE else array.astype(float, copy=False)
