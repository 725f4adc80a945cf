"""The two passes of `solve_qp` on flat NumPy arrays, with their errors and warnings."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.engines import quadratic
from pyoptprog.engines.julia import Named, OpenMP
from pyoptprog.engines.solution import Status
from pyoptprog.programs import limits


def check_smoothing(smoothing: float) -> float:
    if type(smoothing) is not float or smoothing:
        limits.check_number("smoothing", smoothing, zero=True)
    return float(smoothing)


def forward(
    arrays: Sequence[np.ndarray],
    batch: Sequence[int],
    smoothing: float,
    lent: OpenMP | None = None,
    whole: bool = False,
) -> Named:
    """`y`, the number of each `status`, the `state`, and if `whole` all fields of the solution.

    Messages name a row by its place in `batch`.
    """
    found = quadratic.solve(arrays, smoothing, lent, whole)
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
        raise ValueError(message)
    if np.count_nonzero(found["converged"]) < len(found["y"]):
        _warn(found, batch)
    return found


def backward(
    arrays: Sequence[np.ndarray],
    state: np.ndarray,
    dY: np.ndarray,
    wanted: Sequence[bool],
    smoothing: float,
    lent: OpenMP | None = None,
) -> list[np.ndarray]:
    """The gradients of the `wanted` arrays, each in its own type."""
    asked = dict(itertools.compress(zip(quadratic.AXES, arrays, strict=True), wanted))
    gradients = {name: np.empty(array.shape) for name, array in asked.items()}
    quadratic.pullback(arrays, smoothing, lent, state, dY, gradients)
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
            f"{first(failed)}. Scale the variables to similar sizes.",
            ConvergenceWarning,
            stacklevel=4,
        )
