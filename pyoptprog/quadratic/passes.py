"""The two passes of `solve_qp` on flat NumPy arrays, with their errors and warnings."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.constraints.precision import SINGLE, LimitErrors, error_of
from pyoptprog.engines import quadratic
from pyoptprog.engines.feasibility import normalised_sides
from pyoptprog.engines.julia import Named, OpenMP
from pyoptprog.engines.quadratic import Options
from pyoptprog.engines.rounding import round_results
from pyoptprog.engines.solution import Status
from pyoptprog.programs import limits


def check_smoothing(smoothing: float) -> float:
    if type(smoothing) is not float or smoothing:
        limits.check_number("smoothing", smoothing, zero=True)
    return float(smoothing)


def forward(
    arrays: Sequence[np.ndarray],
    batch: Sequence[int],
    options: Options,
    lent: OpenMP | None = None,
    whole: bool = False,
) -> Named:
    """`y`, the number of each `status`, the `state`, and if `whole` all fields of the solution.

    Messages name a row by its place in `batch`.
    """
    found = quadratic.solve(arrays, options, lent, whole)
    if "fault" in found:
        array = dict(zip(quadratic.AXES, arrays, strict=True))[found["argument"]]
        array = array if array.ndim > quadratic.AXES[found["argument"]] else array[None]
        message = f"{found['argument']} {found['fault']}"
        if len(array) > 1:
            message += f" in {_row(found['row'], batch)}"
        if "definite" in found["fault"]:
            P = array[found["row"] % len(array)].astype(float)
            least, most = np.linalg.eigvalsh(P / 2 + P.T / 2)[[0, -1]]
            message += f": its eigenvalues run from {least:.3g} to {most:.3g}"
        if "triangle" in found["fault"]:
            message += ". From a triangle T, as OSQP takes it, that is T + T.T - diag(diag(T))"
        raise ValueError(message)
    if np.count_nonzero(found["converged"]) < len(found["y"]):
        _warn(found, batch)
    if options.result_eps > SINGLE:
        found["y"] = _in_half_precision(found["y"], arrays, options)
    return found


def _in_half_precision(y: np.ndarray, arrays: Sequence[np.ndarray], options: Options) -> np.ndarray:
    """Julia rounds a solution into its region in float32 only."""
    count, (m, n) = len(y), arrays[2].shape[-2:]
    A = np.broadcast_to(arrays[2], (count, m, n))
    limits = [np.broadcast_to(array, (count, m)) for array in arrays[3:]]

    def sides_at(rows: np.ndarray) -> tuple:
        lower, upper = (array[rows].astype(float) for array in limits)
        errors = LimitErrors(*map(error_of, (lower, upper), options.argument_eps[3:]))
        return normalised_sides(A[rows].astype(float), lower, upper, errors, np.zeros(n))

    return round_results(y, options.result_eps, m, sides_at)


def backward(
    arrays: Sequence[np.ndarray],
    state: np.ndarray,
    dY: np.ndarray,
    wanted: Sequence[bool],
    options: Options,
    lent: OpenMP | None = None,
) -> list[np.ndarray]:
    """The gradients of the `wanted` arrays, each in its own type."""
    asked = dict(itertools.compress(zip(quadratic.AXES, arrays, strict=True), wanted))
    gradients = {name: np.empty(array.shape) for name, array in asked.items()}
    quadratic.pullback(arrays, options, lent, state, dY, gradients)
    return [gradients[name].astype(array.dtype, copy=False) for name, array in asked.items()]


def _row(row: int, batch: Sequence[int]) -> str:
    return f"row {tuple(map(int, np.unravel_index(row, batch))) if len(batch) > 1 else row}"


def _warn(found: Named, batch: Sequence[int]) -> None:
    status = found["status"]
    empty, endless = status == Status.INFEASIBLE, status == Status.UNBOUNDED

    def share(rows: np.ndarray) -> str:
        return f"{rows.sum():,} of {len(rows):,} rows"

    def first(rows: np.ndarray) -> str:
        return f"The first is {_row(int(rows.argmax()), batch)}"

    if empty.any():
        conflict = np.flatnonzero(found["multipliers"][empty.argmax()])
        listed = ", ".join(map(str, conflict[:10])) + ", ..." * (len(conflict) > 10)
        warnings.warn(
            f"{share(empty)} are infeasible, so their outputs are NaN. {first(empty)}, where no "
            f"point meets the limits of these rows of A: {listed}",
            stacklevel=4,
        )
    if endless.any():
        warnings.warn(
            f"{share(endless)} are unbounded, so their outputs are NaN. {first(endless)}",
            stacklevel=4,
        )
    if (failed := ~(found["converged"] | empty | endless)).any():
        warnings.warn(
            f"{share(failed)} did not converge, so their outputs and gradients may be wrong. "
            f"{first(failed)}",
            ConvergenceWarning,
            stacklevel=4,
        )
