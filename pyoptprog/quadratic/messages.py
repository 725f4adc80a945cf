"""The errors and warnings of `solve_qp`. They name a sample by its place in the batch."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.engines.julia.requests import Named
from pyoptprog.engines.solution import Status
from pyoptprog.quadratic.matrices import dense_matrices

_MOST_EIGENVALUES = 2_000
"""Finding more for a message would take seconds."""


def describe_fault(found: Named, data: Named, batch: Sequence[int]) -> str:
    """The message for the argument whose values Julia has refused, among a request's `data`."""
    fault, array = found["fault"], data[found["argument"]]
    message = f"{found['argument']} {fault}"
    if len(array) > 1:
        message += f" in {_sample_name(found['sample'], batch)}"
    n = data["q"].shape[-1]
    if "definite" in fault and n <= _MOST_EIGENVALUES:
        P = array[found["sample"] % len(array)]
        coordinates = data.get("P_coordinates")
        if coordinates is not None and coordinates.shape[-1]:
            (P,) = dense_matrices(P, coordinates[found["sample"] % len(coordinates)], (n, n))
        least, most = np.linalg.eigvalsh(P / 2 + P.T / 2)[[0, -1]]
        message += f": its eigenvalues run from {least:.3g} to {most:.3g}"
    if "triangle" in fault:
        message += ". From a triangle T, as OSQP takes it, that is T + T.T - diag(diag(T))"
    return message


def _sample_name(index: int, batch: Sequence[int]) -> str:
    return f"row {tuple(map(int, np.unravel_index(index, batch))) if len(batch) > 1 else index}"


def warn_unsolved(found: Named, batch: Sequence[int]) -> None:
    """One warning for each kind of failure, which names its first sample."""
    infeasible = found["status"] == Status.INFEASIBLE
    unbounded = found["status"] == Status.UNBOUNDED
    failed = ~(found["converged"] | infeasible | unbounded)
    for chosen, problem in (
        (infeasible, "are infeasible, so their outputs are NaN"),
        (unbounded, "are unbounded, so their outputs are NaN"),
        (failed, "did not converge, so their outputs and gradients may be wrong"),
    ):
        if not chosen.any():
            continue
        first = int(chosen.argmax())
        message = f"{chosen.sum():,} of {len(chosen):,} rows {problem}. "
        message += f"The first is {_sample_name(first, batch)}"
        if chosen is infeasible:
            conflict = np.flatnonzero(found["multipliers"][first])
            listed = ", ".join(map(str, conflict[:10])) + (", ..." if len(conflict) > 10 else "")
            message += f", where no point meets the bounds of these rows of A: {listed}"
        category = ConvergenceWarning if chosen is failed else UserWarning
        warnings.warn(message, category, stacklevel=4)
