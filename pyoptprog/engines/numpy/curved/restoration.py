"""Finding a point of a curved region where its tangents show no way, or proving it empty."""

import numpy as np

from pyoptprog.engines.numpy.curved.region import NEARLY_FEASIBLE, Curved, Values
from pyoptprog.engines.numpy.newton import EPS, norm
from pyoptprog.engines.solution import Status

_RESTARTS = 12
_MOST_STEPS = 200
# A proof excludes every point up to this many times the variables' sizes.
_EXCLUDED_DISTANCE = 1e7


def restore(region: Curved, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Feasible points, the weights of any proof that there is none, and the statuses."""
    found = y, _, status = _reduce_excess(region, start)
    for attempt in range(1, _RESTARTS + 1):
        if not len(samples := np.flatnonzero(status == Status.STALLED)):
            break
        # Starts about the first one take turns with starts about the outputs' mean.
        other = attempt % 2 * start[samples] + 2 ** (attempt / 2 - 2) * scatter(attempt, y.shape[1])
        for whole, part in zip(found, _reduce_excess(region[samples], other), strict=True):
            whole[samples] = part
    return found


def scatter(attempts: int | np.ndarray, n: int) -> np.ndarray:
    """A move of up to 1 in each variable, which no symmetry of a program shares."""
    places = np.arange(1, n + 1)
    return np.sin(np.multiply.outer(attempts, places * (places + 12.9)))


def _reduce_excess(region: Curved, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimise `Σ (scale excess)²` by Newton's method, damped as by Levenberg and Marquardt."""
    y, terms = start.copy(), region.terms
    scales, first_total = _scales(region, y)
    proofs, empty = np.zeros(scales.shape), np.zeros(len(y), bool)
    damping, idle = np.full(len(y), 1e-2), np.zeros(len(y), int)
    samples = np.arange(len(y))
    for _ in range(_MOST_STEPS):
        own, scale = region[samples], scales[samples]
        values = own.at(y[samples])
        excess = own.excess(values.c)
        weights = proofs[samples] = scale**2 * excess
        gradient, Q = np.vecmat(weights, values.jacobian), np.nan_to_num(own.curvature(weights))
        empty[samples] = _proves_empty(own, y[samples], values, weights, scale, Q)

        rows = values.jacobian * (scale * ((excess != 0) | (own.lower == own.upper)))[..., None]
        curvatures, axes = np.linalg.eigh(np.nan_to_num(Q + rows.mT @ rows))
        total = np.vecdot(weights, excess)
        least = damping[samples] * np.sqrt(total) + EPS * abs(curvatures).max(axis=1)
        step = np.matvec(axes, np.vecmat(gradient, axes) / (abs(curvatures) + least[:, None]))
        after = norm(scale * own.excess(own.at(y[samples] - step).c)) ** 2
        noise = 2 * np.vecdot(abs(weights), values.errors)

        goes_on = ~empty[samples] & (abs(excess) > values.errors).any(axis=1)
        moves = goes_on & (after <= total + noise)
        y[samples[moves]] -= step[moves]
        idle[samples] = np.where(after < total - noise, 0, idle[samples] + moves)
        damping[samples] = np.maximum(damping[samples] * np.where(moves, 1 / 8, 8), EPS**2)
        if len(nearer := samples[moves & (after < first_total[samples] / 100)]):
            scales[nearer], first_total[nearer] = _scales(region[nearer], y[nearer])
        if not len(samples := samples[goes_on & (idle[samples] <= 4) & (damping[samples] < 1e16)]):
            break
    missed = norm(scales * region.excess(region.at(y).c))
    near = missed <= NEARLY_FEASIBLE * (1 + norm(y + terms.origin))
    near &= ~region.is_clearly_outside(y)
    status = np.select([empty, near], [Status.INFEASIBLE, Status.CONVERGED], Status.STALLED)
    return y, proofs / abs(proofs).max(axis=1, keepdims=True), status


def _scales(region: Curved, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors under which the constraints' units do not matter, and the sum of squares with them.

    A curved constraint that is far off counts for less, so that the linear ones keep holding.
    """
    c, _, jacobian = region.at(y)
    excess = region.excess(c)
    sizes = norm(jacobian) + region.bends() + region.terms.curved * abs(excess)
    scales = 1 / np.where(sizes > 0, sizes, 1)
    return scales, norm(scales * excess) ** 2


def _proves_empty(
    region: Curved,
    y: np.ndarray,
    values: Values,
    weights: np.ndarray,
    scales: np.ndarray,
    Q: np.ndarray,
) -> np.ndarray:
    """Whether the quadratic `Σ weights (c - bound)`, which no feasible point makes positive, is so.

    Its Hessian is `Q`. The squares of the linear equalities are added, which can make it convex. It
    may be flat in some directions, so it gets a further curvature that adds at most half the margin
    within `_EXCLUDED_DISTANCE`.
    """
    J, excess = values.jacobian, region.excess(values.c)
    errors = np.maximum(region.upper_error, region.lower_error) + values.errors
    is_plane = ~region.terms.curved & (region.lower == region.upper)
    squares = is_plane * 100 * abs(Q).sum(axis=2).max(axis=1, keepdims=True) * scales**2
    margin = np.vecdot(abs(weights), abs(excess) - 2 * errors) - 2 * np.vecdot(squares, errors**2)
    further = margin / (_EXCLUDED_DISTANCE * (1 + norm(y))) ** 2
    K = Q + J.mT @ (squares[..., None] * J)
    K += np.eye(y.shape[1]) * (64 * EPS * abs(K) + further[:, None, None])
    roots = np.sqrt(abs(np.einsum("sii->si", K)))
    curvatures, axes = np.linalg.eigh(np.nan_to_num(K / roots[:, None] / roots[..., None]))
    gradient = np.vecmat(weights + squares * excess, J)
    fall = (np.vecmat(gradient / roots, axes) ** 2 / curvatures).sum(axis=1)
    return (margin > 0) & (curvatures[:, 0] > 0) & (fall < margin + np.vecdot(squares, excess**2))
