"""The two passes of `solve_qp` on flat NumPy arrays, with their errors and warnings."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.constraints.rounding_errors import SINGLE, BoundErrors, error_of
from pyoptprog.engines.julia import quadratic
from pyoptprog.engines.julia.quadratic import Options
from pyoptprog.engines.julia.requests import Named, OpenMP
from pyoptprog.engines.numpy.feasibility import normalised
from pyoptprog.engines.numpy.rounding import round_results
from pyoptprog.engines.solution import Status
from pyoptprog.programs import validation


def check_smoothing(smoothing: float) -> float:
    if type(smoothing) is not float or smoothing:
        validation.check_number("smoothing", smoothing, zero=True)
    return float(smoothing)


def forward(
    arrays: Sequence[np.ndarray],
    batch: Sequence[int],
    options: Options,
    threads: OpenMP | None = None,
    all_fields: bool = False,
) -> Named:
    """`y`, the number of each `status`, the `state`, and with `all_fields` the rest of a solution.

    Messages name a sample by its place in `batch`.
    """
    found = quadratic.solve(arrays, options, threads, all_fields)
    if "fault" in found:
        raise ValueError(_describe_fault(found, arrays, batch))
    if np.count_nonzero(found["converged"]) < len(found["y"]):
        _warn(found, batch)
    if options.result_eps > SINGLE:
        found["y"] = _in_half_precision(found["y"], arrays, options)
    return found


def _describe_fault(found: Named, arrays: Sequence[np.ndarray], batch: Sequence[int]) -> str:
    """The message for an argument whose values Julia has refused."""
    name, fault = found["argument"], found["fault"]
    array = arrays[list(quadratic.AXES).index(name)]
    array = array if array.ndim > quadratic.AXES[name] else array[None]
    message = f"{name} {fault}"
    if len(array) > 1:
        message += f" in {_sample_name(found['row'], batch)}"
    if "definite" in fault:
        P = array[found["row"] % len(array)].astype(float)
        least, most = np.linalg.eigvalsh(P / 2 + P.T / 2)[[0, -1]]
        message += f": its eigenvalues run from {least:.3g} to {most:.3g}"
    if "triangle" in fault:
        message += ". From a triangle T, as OSQP takes it, that is T + T.T - diag(diag(T))"
    return message


def _in_half_precision(y: np.ndarray, arrays: Sequence[np.ndarray], options: Options) -> np.ndarray:
    """Julia rounds a solution into its region in float32 only."""
    count, (m, n) = len(y), arrays[2].shape[-2:]
    A = np.broadcast_to(arrays[2], (count, m, n))
    bounds = [np.broadcast_to(array, (count, m)) for array in arrays[3:]]

    def regions_of(samples: np.ndarray) -> tuple:
        lower, upper = (array[samples].astype(float) for array in bounds)
        errors = BoundErrors(*map(error_of, (lower, upper), options.argument_eps[3:]))
        return normalised(A[samples].astype(float), lower, upper, errors, np.zeros(n))

    return round_results(y, options.result_eps, m, regions_of)


def backward(
    arrays: Sequence[np.ndarray],
    state: np.ndarray,
    dY: np.ndarray,
    wanted: Sequence[bool],
    options: Options,
    threads: OpenMP | None = None,
) -> list[np.ndarray]:
    """The gradients of the `wanted` arrays, each in its own type."""
    asked = dict(itertools.compress(zip(quadratic.AXES, arrays, strict=True), wanted))
    gradients = {name: np.empty(array.shape) for name, array in asked.items()}
    quadratic.pullback(arrays, options, threads, state, dY, gradients)
    return [gradients[name].astype(array.dtype, copy=False) for name, array in asked.items()]


def _sample_name(index: int, batch: Sequence[int]) -> str:
    return f"row {tuple(map(int, np.unravel_index(index, batch))) if len(batch) > 1 else index}"


def _warn(found: Named, batch: Sequence[int]) -> None:
    status = found["status"]
    infeasible = status == Status.INFEASIBLE
    unbounded = status == Status.UNBOUNDED

    def share(chosen: np.ndarray) -> str:
        return f"{chosen.sum():,} of {len(chosen):,} rows"

    def first(chosen: np.ndarray) -> str:
        return f"The first is {_sample_name(int(chosen.argmax()), batch)}"

    if infeasible.any():
        conflict = np.flatnonzero(found["multipliers"][infeasible.argmax()])
        listed = ", ".join(map(str, conflict[:10])) + ", ..." * (len(conflict) > 10)
        warnings.warn(
            f"{share(infeasible)} are infeasible, so their outputs are NaN. {first(infeasible)}, "
            f"where no point meets the limits of these rows of A: {listed}",
            stacklevel=4,
        )
    if unbounded.any():
        warnings.warn(
            f"{share(unbounded)} are unbounded, so their outputs are NaN. {first(unbounded)}",
            stacklevel=4,
        )
    if (failed := ~(found["converged"] | infeasible | unbounded)).any():
        warnings.warn(
            f"{share(failed)} did not converge, so their outputs and gradients may be wrong. "
            f"{first(failed)}",
            ConvergenceWarning,
            stacklevel=4,
        )
