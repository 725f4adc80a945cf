"""Minimising an energy within each row's limits, in NumPy.

The problem is `min f(y) - τ Σ log s` over the slacks `s` of the *soft* sides, subject to the *hard*
ones. Without a barrier every side is hard. With one, only those are that leave no room, as an
equality does. Each of Newton's steps minimises the quadratic model subject to the hard sides.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.constraints.precision import eps_of
from pyoptprog.constraints.regions import Regions
from pyoptprog.engines.energies import Energy, Point
from pyoptprog.engines.feasibility import FAINT_WEIGHT, find_points, sides_of
from pyoptprog.engines.nearest import Sides, inside, listed, nearest, net
from pyoptprog.engines.newton import EPS, Outcome, Progress, norm, put, search, take
from pyoptprog.engines.rounding import rough_tolerance, round_inside
from pyoptprog.engines.solution import Status

# The barrier's force is lost to rounding where a slack is below this, so such a side is hard.
_THIN = 3e-10
# How far inside the limits the barrier starts, and the furthest that it goes to get there.
_MARGIN, _FAR = 0.3, 100.0
# Above this curvature, the barrier holds a point to its side much as a hard side does.
_STIFF = 1e4


class _Duals(NamedTuple):
    """Each side's multiplier, and its slack `s` if it is `soft`, or else 1.

    A slack moves along with `y` and is not computed from it, so a tiny one keeps its digits.
    """

    multipliers: np.ndarray
    s: np.ndarray
    soft: np.ndarray


def minimise_within(
    energy: Energy,
    z: np.ndarray,
    y0: np.ndarray,
    regions: Regions,
    barrier: float,
    tol: float,
    max_iter: int,
    dtype: np.dtype,
) -> Outcome:
    """Each row's `y` is a number of `dtype` that has been checked against its limits, or is NaN."""
    stated, lengths, errors = sides_of(regions, y0.shape[1])
    point, proof, status = find_points(stated, errors)
    proof = net(proof / proof.max(axis=1, keepdims=True))
    proof = np.where((status == Status.INFEASIBLE)[:, None] & (abs(proof) > FAINT_WEIGHT), proof, 0)
    nothing = np.full(len(z), np.nan)
    outcome = Outcome(y0 * np.nan, nothing, 0 * status, status, np.full(len(z), np.inf), proof)
    if len(rows := np.flatnonzero(status == Status.CONVERGED)):
        stated, z, point = take(stated, rows), z[rows], point[rows]
        # The search itself gives way by its own rounding.
        sides = stated._replace(h=np.maximum(stated.h, stated.values(point)))
        centre, soft, thin = _centre(sides, point, barrier)
        start = _start(energy, z, y0[rows], sides, centre, soft)
        progress = Progress(len(rows), tol, max_iter)
        end, duals = _follow(energy, z, start, sides, soft, barrier, progress)
        y = round_inside(stated, lengths[rows], end.y, ~soft, eps_of(dtype))
        if (lost := np.isnan(y[:, 0])).any():
            y[lost] = round_inside(stated, lengths[rows], centre, ~soft, eps_of(dtype))[lost]
        bound = progress.bound + norm(y - end.y) + _rounding_error(sides, end, duals, thin)
        objective = end.f - barrier * np.log(duals.s).sum(axis=1) + 0 * y[:, 0]
        found = progress.iterations, progress.status, bound, net(duals.multipliers)
        put(outcome, rows, Outcome(y, objective, *found))
    return outcome._replace(multipliers=outcome.multipliers / lengths)


def _centre(sides: Sides, y: np.ndarray, barrier: float) -> tuple[np.ndarray, ...]:
    """A point near `y` that is inside the soft sides, which those are, and the others' room."""
    if barrier == 0:
        return y, np.zeros(sides.h.shape, bool), np.zeros(sides.h.shape)
    seen = sides.seen_from(y)
    step, reach = inside(seen, np.full(sides.h.shape, _MARGIN))
    hard = reach <= _THIN + 128 * (seen.noise + seen.blur)
    # Between nearly parallel limits a margin lies far away.
    centre = y + step * np.minimum(_FAR / norm(step), 1)[:, None]
    return centre, ~hard & (sides.h < np.inf), np.where(hard, np.maximum(reach, 0), 0)


def _start(
    energy: Energy,
    z: np.ndarray,
    y0: np.ndarray,
    sides: Sides,
    centre: np.ndarray,
    soft: np.ndarray,
) -> Point:
    """The centre, or as near to a given `y0` as the sides allow."""
    point = energy.at(z, centre.copy())
    if y0.any():
        y, _, status = nearest(y0, sides)
        room = sides.h - sides.values(centre)
        share = _longest(np.where(soft, room, 1), soft * sides.values(centre - y), 0)
        warm = energy.at(z, centre + np.where(share < 1, 0.9 * share, 1)[:, None] * (y - centre))
        better = y0.any(axis=1) & (status == Status.CONVERGED) & np.isfinite(warm.f)
        put(point, better, take(warm, better))
    return point


def _follow(
    energy: Energy,
    z: np.ndarray,
    point: Point,
    sides: Sides,
    soft: np.ndarray,
    barrier: float,
    progress: Progress,
) -> tuple[Point, _Duals]:
    """Take steps until each row stops.

    A path along the limits takes a step for each of them. So the barrier's weight `t` starts high
    enough to keep the path away, and falls to the program's own.
    """
    seen = sides.seen_from(point.y)
    s = np.where(soft, np.maximum(seen.h, seen.noise + 1e-8 * EPS), 1)
    t = np.maximum(barrier, 0.1 * _MARGIN * norm(point.gradient) * soft.any(axis=1))
    duals, fell = _Duals(soft * t[:, None] / s, s, soft), np.zeros(len(z), bool)
    now, own, limits = point, duals, sides
    while progress.goes_on(now.f, _error_bound(limits, now, own, barrier), fell):
        rows = progress.rows
        now, own, limits = take(point, rows), take(duals, rows), take(sides, rows)
        fell, length = _step(energy, z[rows], now, own, limits, t[rows, None])
        put(point, rows, now)
        put(duals, rows, own)
        lowered = (t[rows] > barrier) & ((length > 0.5) | ~fell)
        t[rows[lowered]] = np.maximum(t[rows[lowered]] / 10, barrier)
        progress.least[rows[lowered]] = np.inf
    return point, duals


def _step(
    energy: Energy, z: np.ndarray, point: Point, duals: _Duals, sides: Sides, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One primal-dual step, in place. Returns where the objective fell, and the step's length."""
    (multipliers, s, soft), seen = duals, sides.seen_from(point.y)
    curvature = soft * multipliers / s
    drift = np.where(soft & (abs(seen.h - s) > 16 * rough_tolerance(sides, point.y)), seen.h - s, 0)
    change = soft * (t / s - multipliers) - curvature * drift

    # In the variables u, where the step is W u, the model is the squared distance from `free`.
    W = _whitening(energy.hessian(point.weights), sides.G, net(curvature, 1))
    free = -np.vecmat(point.gradient + sides.force(multipliers) + sides.force(change), W)
    room = np.where(soft, np.inf, np.where(abs(seen.h) > seen.noise, seen.h, 0))
    hard = Sides(sides.G @ W, room, seen.noise, rough_tolerance(sides, point.y))
    u, held, status = nearest(free, hard, ~soft * multipliers)
    found = (status == Status.CONVERGED)[:, None]
    step = np.where(found, np.matvec(W, u), 0)
    moves = sides.values(step)
    ds = soft * (drift - moves)
    change += curvature * moves
    wanted = np.where(soft, multipliers + change, np.where(found, held, 0))
    work = np.vecdot(wanted, moves + ds)

    def barrier_and_work(rows: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the multipliers' work, the step descends even where it mends a broken side."""
        rates = ds[rows] / s[rows]
        growth = length[:, None] * rates
        rise = length * work[rows] - (t[rows] * np.log1p(growth)).sum(axis=1)
        return rise, work[rows] - (t[rows] * rates / (1 + growth)).sum(axis=1)

    length = _longest(s, ds)
    fell = search(energy, z, point, step, length, barrier_and_work)
    s += np.where(length[:, None] > 0, length[:, None] * ds, 0)
    moved = multipliers + _longest(multipliers, change)[:, None] * change
    # Multipliers far from t / s would make the model useless.
    multipliers[:] = np.where(soft, np.clip(moved, 1e-10 * t / s, 1e10 * t / s), wanted)
    return fell, length


def _whitening(H: np.ndarray, G: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """`W` with `W' (H + G' diag(curvature) G) W = I`. The sum itself would lose `H` to rounding."""
    values, axes = np.linalg.eigh(np.nan_to_num(H))
    roots = np.sqrt(np.maximum(values, 1))[..., None] * axes.mT
    R = np.linalg.qr(np.hstack([np.sqrt(curvature)[..., None] * G, roots]), mode="r")
    return np.linalg.inv(R)


def _error_bound(sides: Sides, point: Point, duals: _Duals, barrier: float) -> np.ndarray:
    """The `e` for which `e² = e ‖∇f + G'λ‖ + Σ (√(λ s) - √τ)²`, where a hard side has `τ = 0`."""
    (multipliers, s, soft), slack = duals, sides.h - sides.values(point.y)
    rough = rough_tolerance(sides, point.y)
    s = np.where(soft, s, np.where((slack > rough) & (multipliers > 0), slack, 0))
    gap = ((np.sqrt(multipliers * s) - soft * barrier**0.5) ** 2).sum(axis=1)
    size = norm(point.gradient + sides.force(multipliers))
    outside = (-slack - rough).max(axis=1, initial=0)
    return (size + np.hypot(size, 2 * np.sqrt(gap))) / 2 + outside


def _rounding_error(sides: Sides, point: Point, duals: _Duals, thin: np.ndarray) -> np.ndarray:
    """About how far the minimiser moves when each limit moves by what is doubtful of it."""
    (multipliers, s, soft), seen = duals, sides.seen_from(point.y)
    curvature, rough = soft * multipliers / s, rough_tolerance(sides, point.y)
    stiff, on = curvature > _STIFF, ~soft & (seen.h <= rough + thin)
    doubt = seen.noise + thin + np.where(soft, abs(seen.h - s), np.where(on, abs(seen.h), 0))

    def if_holding(tight: np.ndarray) -> np.ndarray:
        """These sides take the point along, the further the more nearly parallel they are."""
        places, used = listed(tight)
        inverse = np.linalg.pinv(sides.normals(places) * used[..., None], rtol=16 * EPS)
        shift = norm(np.matvec(abs(inverse), np.take_along_axis(doubt, places, 1)))
        return 2 * shift + norm(np.sqrt(curvature) * ~tight * (doubt + shift[:, None])) / 2

    forces = EPS * (norm(point.gradient) + 2 * abs(net(multipliers)).sum(axis=1))
    # A side that other limits pinch has lost its barrier, which would have pushed on them.
    pinched = (thin > rough) & (np.tile(net(sides.h, 1), 2) > _THIN)
    unbarred = norm(np.sqrt(curvature)) * (pinched * thin).max(axis=1) / 2
    return np.minimum(if_holding(on), if_holding(on | stiff)) + forces + unbarred


def _longest(x: np.ndarray, change: np.ndarray, left: float = 0.01) -> np.ndarray:
    """The longest step, up to 1, that leaves the share `left` of each entry of `x`."""
    return np.where(change < 0, (left - 1) * x / change, 1).min(axis=1, initial=1)
