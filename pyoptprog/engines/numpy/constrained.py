"""Minimising an energy within each sample's region.

The problem is `min f(y) - τ Σ log s` over the slacks `s` of the *soft* inequalities, subject to the
*hard* ones. Without a barrier all are hard. With one, only those are that leave no room, as an
equality does. Each of Newton's steps minimises the quadratic model subject to the hard ones.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.engines.numpy.energies import Energy, Point
from pyoptprog.engines.numpy.feasibility import NEGLIGIBLE_WEIGHT, Normalised, find_points
from pyoptprog.engines.numpy.nearest import (
    Inequalities,
    inside,
    nearest,
    nearest_on_planes,
    net,
    padded_indices,
    twice,
)
from pyoptprog.engines.numpy.newton import EPS, Outcome, Progress, line_search, norm, put, take
from pyoptprog.engines.numpy.rounding import round_inside, slack_tolerance
from pyoptprog.engines.protocol import Stopping
from pyoptprog.engines.solution import Status

# An inequality with less room than this is hard, since its barrier would be lost to rounding.
THIN = 3e-10
# How far inside the region the barrier starts, and the furthest that it goes to get there.
_MARGIN, _FAR = 0.3, 100.0
# Above this curvature, the barrier fixes a point much as an active hard inequality does.
_STIFF = 1e4


class _Duals(NamedTuple):
    """Each inequality's multiplier, and its slack `s` if it is `soft`, or else 1.

    A slack moves along with `y` and is not computed from it, so a tiny one keeps its digits.
    """

    multipliers: np.ndarray
    s: np.ndarray
    soft: np.ndarray


def minimise_within(
    energy: Energy,
    z: np.ndarray,
    y0: np.ndarray,
    regions: Normalised,
    barrier: float,
    stop: Stopping,
    dtype: np.dtype,
) -> Outcome:
    """Each sample's `y` is of `dtype` and has been checked against its region, or is NaN."""
    stated, lengths, errors = regions
    point, proof, status = find_points(stated, errors)
    proof = net(proof / proof.max(axis=1, keepdims=True))
    involved = (status == Status.INFEASIBLE)[:, None] & (abs(proof) > NEGLIGIBLE_WEIGHT)
    proof = np.where(involved, proof, 0)
    nothing = np.full(len(z), np.nan)
    outcome = Outcome(y0 * np.nan, nothing, 0 * status, status, np.full(len(z), np.inf), proof)
    if len(samples := np.flatnonzero(status == Status.CONVERGED)):
        stated, z, point = take(stated, samples), z[samples], point[samples]
        # The point may be outside by its rounding error, so the region is relaxed to hold it.
        region = stated._replace(h=np.maximum(stated.h, stated.values(point)))
        centre, soft, thin = _centre(region, point, barrier)
        start = _start(energy, z, y0[samples], region, centre, soft)
        progress = Progress(len(samples), stop)
        end, duals = _follow_path(energy, z, start, region, soft, barrier, progress)
        y = round_inside(stated, lengths[samples], end.y, ~soft, eps_of(dtype))
        if (lost := np.isnan(y[:, 0])).any():
            y[lost] = round_inside(stated, lengths[samples], centre, ~soft, eps_of(dtype))[lost]
        bound = progress.bound + norm(y - end.y) + _rounding_error(region, end, duals, thin)
        objective = end.f - barrier * np.log(duals.s).sum(axis=1) + 0 * y[:, 0]
        found = progress.iterations, progress.status, bound, net(duals.multipliers)
        put(outcome, samples, Outcome(y, objective, *found))
    return outcome._replace(multipliers=outcome.multipliers / lengths)


def _centre(region: Inequalities, y: np.ndarray, barrier: float) -> tuple[np.ndarray, ...]:
    """A point near `y` strictly inside the soft inequalities, their mask, and the others' room."""
    if barrier == 0:
        return y, np.zeros(region.h.shape, bool), np.zeros(region.h.shape)
    centred = region.centred_at(y)
    step, max_slack = inside(centred, np.full(region.h.shape, _MARGIN))
    hard = max_slack <= THIN + 128 * (centred.error + centred.shift_error)
    # Between nearly parallel constraints a margin lies far away.
    centre = y + step * np.minimum(_FAR / norm(step), 1)[:, None]
    return centre, ~hard & (region.h < np.inf), np.where(hard, np.maximum(max_slack, 0), 0)


def _start(
    energy: Energy,
    z: np.ndarray,
    y0: np.ndarray,
    region: Inequalities,
    centre: np.ndarray,
    soft: np.ndarray,
) -> Point:
    """The centre, or as near to a given `y0` as the region allows."""
    point = energy.at(z, centre.copy())
    if y0.any():
        y, _, status = nearest(y0, region)
        room = region.h - region.values(centre)
        share = _longest_step(np.where(soft, room, 1), soft * region.values(centre - y), 0)
        warm = energy.at(z, centre + np.where(share < 1, 0.9 * share, 1)[:, None] * (y - centre))
        better = y0.any(axis=1) & (status == Status.CONVERGED) & np.isfinite(warm.f)
        put(point, better, take(warm, better))
    return point


def _follow_path(
    energy: Energy,
    z: np.ndarray,
    point: Point,
    region: Inequalities,
    soft: np.ndarray,
    barrier: float,
    progress: Progress,
) -> tuple[Point, _Duals]:
    """Take steps until each sample stops.

    A path along the boundary takes a step for each constraint. So the barrier's weight `t` starts
    high enough to keep the path away, and falls to the program's own.
    """
    centred = region.centred_at(point.y)
    s = np.where(soft, np.maximum(centred.h, centred.error + 1e-8 * EPS), 1)
    t = np.maximum(barrier, 0.1 * _MARGIN * norm(point.gradient) * soft.any(axis=1))
    duals = _Duals(soft * t[:, None] / s, s, soft)
    fell = np.zeros(len(z), bool)
    now, own_duals, own_region = point, duals, region
    while progress.goes_on(now.f, _error_bound(own_region, now, own_duals, barrier), fell):
        samples = progress.samples
        now, own_duals, own_region = (take(whole, samples) for whole in (point, duals, region))
        fell, length = _step(energy, z[samples], now, own_duals, own_region, t[samples, None])
        put(point, samples, now)
        put(duals, samples, own_duals)
        lowered = (t[samples] > barrier) & ((length > 0.5) | ~fell)
        t[samples[lowered]] = np.maximum(t[samples[lowered]] / 10, barrier)
        progress.least[samples[lowered]] = np.inf
    return point, duals


def _step(
    energy: Energy, z: np.ndarray, point: Point, duals: _Duals, region: Inequalities, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One primal-dual step, in place. Returns where the objective fell, and the step's length."""
    multipliers, s, soft = duals
    centred = region.centred_at(point.y)
    curvature = soft * multipliers / s
    tolerance = slack_tolerance(region, point.y)
    drift = np.where(soft & (abs(centred.h - s) > 16 * tolerance), centred.h - s, 0)
    change = soft * (t / s - multipliers) - curvature * drift

    # In the variables u, where the step is W u, the model is the squared distance from `free`.
    W = _whitening(energy, point, region.G, net(curvature, 1))
    free = -np.vecmat(point.gradient + region.force(multipliers) + region.force(change), W)
    room = np.where(soft, np.inf, np.where(abs(centred.h) > centred.error, centred.h, 0))
    hard = Inequalities(region.G @ W, room, centred.error, tolerance)
    u, hard_multipliers, status = nearest_on_planes(free, hard, ~soft * multipliers)
    found = (status == Status.CONVERGED)[:, None]
    step = np.where(found, np.matvec(W, u), 0)
    moves = region.values(step)
    ds = soft * (drift - moves)
    change += curvature * moves
    wanted = np.where(soft, multipliers + change, np.where(found, hard_multipliers, 0))
    work = np.vecdot(wanted, moves + ds)

    def barrier_and_work(samples: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the multipliers' work, the step descends even where it mends a violation."""
        rates = ds[samples] / s[samples]
        growth = length[:, None] * rates
        rise = length * work[samples] - (t[samples] * np.log1p(growth)).sum(axis=1)
        return rise, work[samples] - (t[samples] * rates / (1 + growth)).sum(axis=1)

    length = _longest_step(s, ds)
    fell = line_search(energy, z, point, step, length, barrier_and_work)
    s += np.where(length[:, None] > 0, length[:, None] * ds, 0)
    moved = multipliers + _longest_step(multipliers, change)[:, None] * change
    # Multipliers far from t / s would make the model useless.
    multipliers[:] = np.where(soft, np.clip(moved, 1e-10 * t / s, 1e10 * t / s), wanted)
    return fell, length


def _whitening(energy: Energy, point: Point, G: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """`W` with `W' (H + G' diag(curvature) G) W = I`. The sum itself would lose `H` to rounding."""
    H = energy.hessian(point.weights)
    values, axes = np.linalg.eigh(H if np.isfinite(H).all() else np.nan_to_num(H))
    roots = np.sqrt(np.maximum(values, energy.least_curvature))[..., None] * axes.mT
    R = np.linalg.qr(np.hstack([np.sqrt(curvature)[..., None] * G, roots]), mode="r")
    return np.linalg.inv(R)


def _error_bound(region: Inequalities, point: Point, duals: _Duals, barrier: float) -> np.ndarray:
    """The `e` for which `e² = e ‖∇f + G'λ‖ + Σ (√(λ s) - √τ)²`, with `τ = 0` where hard."""
    multipliers, s, soft = duals
    slack = region.h - region.values(point.y)
    tolerance = slack_tolerance(region, point.y)
    s = np.where(soft, s, np.where((slack > tolerance) & (multipliers > 0), slack, 0))
    gap = ((np.sqrt(multipliers * s) - soft * barrier**0.5) ** 2).sum(axis=1)
    size = norm(point.gradient + region.force(multipliers))
    outside = (-slack - tolerance).max(axis=1, initial=0)
    return (size + np.hypot(size, 2 * np.sqrt(gap))) / 2 + outside


def _rounding_error(
    region: Inequalities, point: Point, duals: _Duals, thin: np.ndarray
) -> np.ndarray:
    """About how far the minimiser moves when each bound moves by its rounding error."""
    multipliers, s, soft = duals
    centred = region.centred_at(point.y)
    curvature = soft * multipliers / s
    tolerance = slack_tolerance(region, point.y)
    on = ~soft & (centred.h <= tolerance + thin)
    drift = np.where(soft, abs(centred.h - s), np.where(on, abs(centred.h), 0))
    uncertainty = centred.error + thin + drift

    def shift_if_active(active: np.ndarray) -> np.ndarray:
        """Active inequalities take the point along, further the more nearly parallel they are."""
        places, used = padded_indices(active)
        inverse = np.linalg.pinv(region.normals(places) * used[..., None], rtol=16 * EPS)
        shift = norm(np.matvec(abs(inverse), np.take_along_axis(uncertainty, places, 1)))
        by_barrier = norm(np.sqrt(curvature) * ~active * (uncertainty + shift[:, None])) / 2
        return 2 * shift + by_barrier

    forces = EPS * (norm(point.gradient) + 2 * abs(net(multipliers)).sum(axis=1))
    # An inequality that others leave no room has lost its barrier, which would have moved `y`.
    pinched = (thin > tolerance) & (twice(net(region.h, 1)) > THIN)
    unbarred = norm(np.sqrt(curvature)) * (pinched * thin).max(axis=1) / 2
    shift = shift_if_active(on)
    if (stiff := curvature > _STIFF).any():
        shift = np.minimum(shift, shift_if_active(on | stiff))
    return shift + forces + unbarred


def _longest_step(x: np.ndarray, change: np.ndarray, left: float = 0.01) -> np.ndarray:
    """The longest step, up to 1, that leaves the share `left` of each entry of `x`."""
    return np.where(change < 0, (left - 1) * x / change, 1).min(axis=1, initial=1)
