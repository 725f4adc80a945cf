"""Newton's method in NumPy, for many rows at once. Each row steps and stops by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.engines.energies import Energy, Point
from pyoptprog.engines.solution import Status

EPS = np.finfo(float).eps
MOST_FACTORED = 96
"""With more variables than this, conjugate gradients find the step, and no Hessian is formed."""

Extra = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]
"""For some rows and their steps' lengths: what is added to the change in `f`, and its slope."""


class Outcome(NamedTuple):
    """A layer's part of a `Solution`. `y` has the hidden variables too."""

    y: np.ndarray
    objective: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    error_bound: np.ndarray
    multipliers: np.ndarray


class Progress:
    """The `rows` that still take steps, and why each of the others stopped."""

    def __init__(self, count: int, tol: float, max_iter: int) -> None:
        self.tol, self.max_iter, self.rows = tol, max_iter, np.arange(count)
        self.status, self.iterations, self.idle = np.zeros((3, count), int)
        self.bound, self.least = np.full((2, count), np.inf)

    def goes_on(self, f: np.ndarray, bound: np.ndarray, fell: Any) -> bool:
        """Judge the `rows` by their error `bound`, and by whether their objective `fell`."""
        rows = self.rows
        self.idle[rows] = np.where(fell | (bound < 0.9 * self.least[rows]), 0, self.idle[rows] + 1)
        self.bound[rows], self.least[rows] = bound, np.minimum(bound, self.least[rows])
        self.status[rows] = status = np.select(
            [~np.isfinite(f + bound), bound <= self.tol, self.idle[rows] >= 4],
            [Status.NON_FINITE, Status.CONVERGED, Status.STALLED],
            Status.MAX_ITER,
        )
        self.rows = rows[(status == Status.MAX_ITER) & (self.iterations[rows] < self.max_iter)]
        self.iterations[self.rows] += 1
        return len(self.rows) > 0


def minimise(energy: Energy, z: np.ndarray, y: np.ndarray, tol: float, max_iter: int) -> Outcome:
    """From `y`, until `‖∇f‖ <= tol`. No curvature is below 1, so `‖∇f‖` bounds the error."""
    point, progress = energy.at(z, y.copy()), Progress(len(y), tol, max_iter)
    lost = ~np.isfinite(point.f)
    put(point, lost, energy.at(z[lost], np.zeros_like(y[lost])))
    now, fell = point, np.zeros(len(y), bool)
    while progress.goes_on(now.f, norm(now.gradient), fell):
        rows = progress.rows
        now = take(point, rows)
        if y.shape[1] <= MOST_FACTORED:
            step = np.linalg.solve(energy.hessian(now.weights), -now.gradient[..., None])[..., 0]
        else:
            step = _conjugate_gradients(energy, now)
        fell = search(energy, z[rows], now, step, np.ones(len(rows)))
        put(point, rows, now)
    return Outcome(point.y, point.f, progress.iterations, progress.status, progress.bound, y[:, :0])


def search(
    energy: Energy,
    z: np.ndarray,
    point: Point,
    step: np.ndarray,
    length: np.ndarray,
    extra: Extra = lambda rows, length: (0, 0),
) -> np.ndarray:
    """Halve `length` until the objective falls, and move `point`. Returns where it clearly fell."""
    rows, fell = np.arange(len(z)), np.zeros(len(z), bool)
    descent = -np.vecdot(point.gradient, step) - extra(rows, 0 * length)[1]
    size = 1 + abs(point.f)
    for _ in range(60):
        trial = energy.at(z[rows], point.y[rows] + length[rows, None] * step[rows])
        rise, slope = extra(rows, length[rows])
        rise, slope = rise + trial.f - point.f[rows], slope + np.vecdot(trial.gradient, step[rows])
        rounding = 8 * EPS * size[rows]
        good = rise <= rounding - 1e-4 * length[rows] * descent[rows]
        # Near the minimiser the fall is lost to rounding, and only the slopes show it.
        good |= (rise <= EPS**0.5 * size[rows]) & (slope <= descent[rows] / 2)
        put(point, rows[good], trial if good.all() else take(trial, good))
        fell[rows] = good & (rise < -rounding)
        if not len(rows := rows[~good]):
            break
        length[rows] /= 2
    length[rows] = 0
    return fell


def _conjugate_gradients(energy: Energy, point: Point) -> np.ndarray:
    """Solve `H step = -∇f`, the more closely the smaller `∇f` is."""
    size = norm(point.gradient)[:, None]
    residual = -point.gradient / size
    step, direction, square = np.zeros_like(residual), residual, np.ones_like(size)
    for _ in range(10 * step.shape[1]):
        if not (going := square > np.minimum(size, 0.01)).any():
            break
        curved = energy.curve(point.weights, direction[:, None])[:, 0]
        length = np.where(going, square / np.vecdot(direction, curved)[:, None], 0)
        step, residual = step + length * direction, residual - length * curved
        before, square = square, np.vecdot(residual, residual)[:, None]
        direction = residual + np.where(going, square / before, 0) * direction
    return step * size


def norm(vectors: np.ndarray) -> np.ndarray:
    """The length of each, even if its square overflows or vanishes."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    extreme = (lengths < 1e-150) | (lengths > 1e150)
    lengths[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return lengths


def take(arrays: Any, rows: np.ndarray) -> Any:
    """A copy of some rows of each array in a named tuple."""
    return arrays._make(array[rows] for array in arrays)


def put(arrays: Any, rows: np.ndarray, values: Any) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[rows] = value
