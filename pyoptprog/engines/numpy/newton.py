"""Newton's method in NumPy, for many samples at once. Each sample steps and stops by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.engines.numpy.energies import Energy, Point
from pyoptprog.engines.protocol import Stopping
from pyoptprog.engines.solution import Status

EPS = np.finfo(float).eps
MAX_FACTORED = 96
"""With more variables than this, conjugate gradients find the step, and no Hessian is formed."""

Extra = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]
"""From some samples and their step lengths, a term to add to the change in `f`, and its slope."""


class Outcome(NamedTuple):
    """A layer's part of a `Solution`. `y` has the hidden variables too."""

    y: np.ndarray
    objective: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    error_bound: np.ndarray
    multipliers: np.ndarray


class Progress:
    """The `samples` that still take steps, and why each of the others stopped."""

    def __init__(self, count: int, stop: Stopping) -> None:
        self.tol, self.max_iter = stop
        self.samples = np.arange(count)
        self.status, self.iterations, self.idle = np.zeros((3, count), int)
        self.bound, self.least = np.full((2, count), np.inf)

    def goes_on(self, f: np.ndarray, bound: np.ndarray, fell: Any) -> bool:
        """Stop the samples whose error `bound` is met or has stalled. Returns whether any go on."""
        samples = self.samples
        improved = fell | (bound < 0.9 * self.least[samples])
        self.idle[samples] = np.where(improved, 0, self.idle[samples] + 1)
        self.bound[samples] = bound
        self.least[samples] = np.minimum(bound, self.least[samples])
        status = np.where(self.idle[samples] >= 4, Status.STALLED, Status.MAX_ITER)
        status[bound <= self.tol] = Status.CONVERGED
        status[~np.isfinite(f + bound)] = Status.NON_FINITE
        self.status[samples] = status
        unfinished = (status == Status.MAX_ITER) & (self.iterations[samples] < self.max_iter)
        self.samples = samples[unfinished]
        self.iterations[self.samples] += 1
        return len(self.samples) > 0


def minimise(energy: Energy, z: np.ndarray, y: np.ndarray, stop: Stopping) -> Outcome:
    """From `y`, until `‖∇f‖ <= tol`. No curvature is below 1, so `‖∇f‖` bounds the error."""
    point = energy.at(z, y.copy())
    progress = Progress(len(y), stop)
    overflowed = ~np.isfinite(point.f)
    put(point, overflowed, energy.at(z[overflowed], np.zeros_like(y[overflowed])))
    now, fell = point, np.zeros(len(y), bool)
    while progress.goes_on(now.f, norm(now.gradient), fell):
        samples = progress.samples
        now = take(point, samples)
        if y.shape[1] <= MAX_FACTORED:
            step = np.linalg.solve(energy.hessian(now.weights), -now.gradient[..., None])[..., 0]
        else:
            step = _conjugate_gradients(energy, now)
        fell = line_search(energy, z[samples], now, step, np.ones(len(samples)))
        put(point, samples, now)
    return Outcome(point.y, point.f, progress.iterations, progress.status, progress.bound, y[:, :0])


def line_search(
    energy: Energy,
    z: np.ndarray,
    point: Point,
    step: np.ndarray,
    length: np.ndarray,
    extra: Extra = lambda samples, length: (0, 0),
) -> np.ndarray:
    """Backtrack `length` and move `point`, in place. Returns where the objective clearly fell."""
    samples, fell = np.arange(len(z)), np.zeros(len(z), bool)
    descent = -np.vecdot(point.gradient, step) - extra(samples, 0 * length)[1]
    size = 1 + abs(point.f)
    for _ in range(60):
        trial = energy.at(z[samples], point.y[samples] + length[samples, None] * step[samples])
        rise, slope = extra(samples, length[samples])
        rise = rise + trial.f - point.f[samples]
        slope = slope + np.vecdot(trial.gradient, step[samples])
        rounding = 8 * EPS * size[samples]
        good = rise <= rounding - 1e-4 * length[samples] * descent[samples]
        # Near the minimiser the fall is lost to rounding, and only the slopes show it.
        good |= (rise <= EPS**0.5 * size[samples]) & (slope <= descent[samples] / 2)
        put(point, samples[good], trial if good.all() else take(trial, good))
        fell[samples] = good & (rise < -rounding)
        if not len(samples := samples[~good]):
            break
        length[samples] /= 2
    length[samples] = 0
    return fell


def _conjugate_gradients(energy: Energy, point: Point) -> np.ndarray:
    """Solve `H step = -∇f`, the more closely the smaller `∇f` is."""
    size = norm(point.gradient)[:, None]
    residual = -point.gradient / size
    step, direction, square = np.zeros_like(residual), residual, np.ones_like(size)
    for _ in range(10 * step.shape[1]):
        if not (going := square > np.minimum(size, 0.01)).any():
            break
        curved = energy.hessian_product(point.weights, direction[:, None])[:, 0]
        length = np.where(going, square / np.vecdot(direction, curved)[:, None], 0)
        step, residual = step + length * direction, residual - length * curved
        before, square = square, np.vecdot(residual, residual)[:, None]
        direction = residual + np.where(going, square / before, 0) * direction
    return step * size


def norm(vectors: np.ndarray) -> np.ndarray:
    """The length of each vector, even if its square overflows or vanishes."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    extreme = (lengths < 1e-150) | (lengths > 1e150)
    if np.count_nonzero(extreme):
        lengths[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return lengths


def take(arrays: Any, samples: np.ndarray) -> Any:
    """A named tuple of arrays, cut down to a copy of some samples. `put` writes them back."""
    return arrays._make(array[samples] for array in arrays)


def put(arrays: Any, samples: np.ndarray, values: Any) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[samples] = value
