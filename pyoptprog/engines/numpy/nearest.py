"""The nearest point of each sample's region, or a proof that the region is empty.

A constraint `lower <= g y <= upper` is two inequalities, `g y <= upper` and `-g y <= -lower`. An
array over the inequalities has all the upper ones first. An equality is two with no room between.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.engines.numpy.newton import EPS, norm, put, take
from pyoptprog.engines.solution import Status

# Unit normals whose Gram matrix has no eigenvalue below this are far from parallel.
_APART = 1e-3


class Inequalities(NamedTuple):
    """`±G y <= h` for each sample, where `h` has the rounding error `error`.

    `shift_error` is the further error from moving the origin. It only excuses a conflict.
    """

    G: np.ndarray
    h: np.ndarray
    error: np.ndarray
    shift_error: np.ndarray

    def values(self, y: np.ndarray) -> np.ndarray:
        values = np.matvec(self.G, y)
        return np.concatenate([values, -values], axis=1)

    def force(self, multipliers: np.ndarray) -> np.ndarray:
        """The sum of the normals, weighted by the `multipliers`."""
        return np.vecmat(net(multipliers), self.G)

    def sizes(self, y: np.ndarray) -> np.ndarray:
        """The size of each inequality's terms. A share of `‖y‖` serves bounds of zero."""
        terms = twice(np.matvec(abs(self.G), abs(y))) + 1e-8 * norm(y)[:, None]
        return terms + np.where(self.h < np.inf, abs(self.h), 0)

    def centred_at(self, y: np.ndarray) -> "Inequalities":
        """The inequalities on a step from `y`, whose `h` are the slacks."""
        return self._replace(h=self.h - self.values(y), error=self.error + EPS * self.sizes(y))

    def normals(self, places: np.ndarray) -> np.ndarray:
        count = self.G.shape[1]
        normals = self.G[np.arange(len(places))[:, None], places % count]
        return np.where(places[..., None] < count, normals, -normals)


class _Search(NamedTuple):
    """The `working` set has independent normals, and no other inequality has a multiplier."""

    y: np.ndarray
    multipliers: np.ndarray
    working: np.ndarray
    applied: np.ndarray


def nearest(
    start: np.ndarray, region: Inequalities, applied: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points nearest to `start`, their multipliers and their statuses.

    This is the dual active-set method of Goldfarb and Idnani (1983). In an `INFEASIBLE` sample, the
    multipliers are weights under which the normals in conflict cancel.

    With multipliers that are `applied` already, the point to be near is `start + G' applied`. The
    method then begins from them, and loses no digits to their size.
    """
    lengths = norm(region.G)
    lengths[lengths == 0] = 1
    both = twice(lengths)
    region = Inequalities(region.G / lengths[..., None], *(array / both for array in region[1:]))
    applied = np.zeros(both.shape) if applied is None else applied * both
    working = applied > 0
    if len(cold := np.flatnonzero(~applied.any(axis=1))):
        working[cold] = _broken_bounds(start[cold], take(region, cold))
    found = _Search(start.copy(), applied.copy(), working, applied)
    status = np.full(len(start), Status.MAX_ITER)
    samples = np.arange(len(start))
    usual = 10 + 3 * sum(region.G.shape[1:])
    for count in range(4 * usual):
        own, search = take(region, samples), take(found, samples)
        # Rounding can make the method cycle, until it is allowed more.
        status[samples] = _exchange(start[samples], own, search, 4 * EPS * (count // usual))
        region.h[samples] = own.h
        put(found, samples, search)
        if not len(samples := samples[status[samples] == Status.MAX_ITER]):
            break
    status[samples] = Status.STALLED
    return found.y, found.multipliers / both, status


def nearest_on_planes(
    start: np.ndarray, region: Inequalities, applied: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`nearest`, without a search in the samples that have only equalities, far from parallel."""
    count = region.G.shape[1]
    upper, is_finite = region.h[:, :count], region.h < np.inf
    is_plane = is_finite[:, :count] & (net(region.h, 1) == 0)
    used = is_plane.any(axis=0)
    lengths = norm(region.G[:, used])
    N = np.where(is_plane[:, used, None], region.G[:, used] / lengths[..., None], 0)
    targets = np.where(is_plane[:, used], upper[:, used] / lengths, 0)
    N[~np.isfinite(N)] = 0
    gram = N @ N.mT + ~is_plane[:, used, None] * np.eye(N.shape[1])
    curvatures, axes = np.linalg.eigh(gram)
    is_direct = (is_finite == twice(is_plane)).all(axis=1) & (curvatures > _APART).all(axis=1)

    y, change = start.copy(), np.zeros(targets.shape)
    # The second round mends the rounding of the first.
    for _ in range(2):
        weights = np.matvec(axes, np.vecmat(np.matvec(N, y) - targets, axes) / curvatures)
        y -= np.vecmat(weights, N)
        change += weights
    total = net(applied)
    total[:, used] += np.where(is_plane[:, used], change / lengths, 0)
    multipliers = np.maximum(np.concatenate([total, -total], axis=1), 0)
    found = y, multipliers, np.full(len(y), Status.CONVERGED)
    if len(others := np.flatnonzero(~(is_direct & np.isfinite(y).all(axis=1)))):
        searched = nearest(start[others], take(region, others), applied[others])
        for whole, part in zip(found, searched, strict=True):
            whole[others] = part
    return found


def _broken_bounds(start: np.ndarray, region: Inequalities) -> np.ndarray:
    """For each variable, the bound on it that `start` breaks most: a head start on the method."""
    excess = np.where(is_bound(region), region.values(start) - region.h, 0)
    own = np.arange(len(excess))[:, None], twice(abs(region.G).argmax(axis=2))
    worst = np.zeros(start.shape, int)
    rank = excess.argsort(axis=1).argsort(axis=1)
    np.maximum.at(worst, own, rank)
    return (excess > region.error) & (rank == worst[own])


def _exchange(
    start: np.ndarray, region: Inequalities, search: _Search, leeway: float
) -> np.ndarray:
    """Drop an inequality from the working set, or add one. `MAX_ITER` means to go on."""
    y, multipliers, working, applied = search
    each = np.arange(len(start))
    places, used = padded_indices(working)
    N = region.normals(places) * used[..., None]
    h = np.take_along_axis(region.h, places, 1)
    Q, R = np.linalg.qr(N.mT)
    diagonal = np.einsum("rii->ri", R)
    diagonal[diagonal == 0] = 1
    Q = Q * used[:, None]
    inverse = np.linalg.inv(R)

    def spread(values: np.ndarray) -> np.ndarray:
        full = np.zeros(working.shape)
        np.put_along_axis(full, places, values * used, 1)
        return full

    # The nearest point on the working set. The later rounds mend the rounding of the first.
    start = start + region.force(applied * ~working)
    y[:], total = start, np.zeros(h.shape)
    for _ in range(3):
        correction = np.vecmat(np.where(used, np.matvec(N, y) - h, 0), inverse)
        y -= np.matvec(Q, correction)
        total += correction
    wanted = applied * working + spread(np.matvec(inverse, total))
    drops = (wanted < 0).any(axis=1)
    if drops.any():
        _advance(search, drops, wanted - multipliers)
    multipliers[~drops] = wanted[~drops]

    excess = region.values(y) - region.h
    error = region.error + EPS * region.sizes(y)
    error += (leeway * norm(y) + EPS**2 * norm(start))[:, None]
    excess = np.where((excess > error) & ~working & ~drops[:, None], excess, 0)
    worst, excess = excess.argmax(axis=1), excess.max(axis=1)
    status = np.where(drops | (excess > 0), Status.MAX_ITER, Status.CONVERGED)
    status[~np.isfinite(norm(y))] = Status.NON_FINITE
    if not (excess > 0).any():
        return status

    # Under these weights, the worst inequality's normal and the working ones sum to `left`.
    left = region.normals(worst[:, None])[:, 0]
    shares = np.zeros(h.shape)
    for _ in range(2):
        share = np.matvec(inverse, np.vecmat(left, Q))
        left = left - np.vecmat(share, N)
        shares = shares + share
    negligible = 16 * EPS * (1 + abs(shares).sum(axis=1))
    dependent = (norm(left) <= negligible) | (used.sum(axis=1) == y.shape[1])
    weights = spread(np.where(abs(shares) > 2 * negligible[:, None] * norm(inverse), -shares, 0))
    weights[each, worst] = 1

    # If rounding explains the excess, the inequalities that cause it are relaxed to share it.
    allowance = np.where(weights > 0, error + dependent[:, None] * region.shift_error, 0)
    needed = excess / np.vecdot(weights, allowance)
    relaxes = (excess > 0) & (needed <= np.where(dependent, 12, 4))
    enters = (excess > 0) & ~relaxes
    region.h[relaxes] += ((needed[:, None] + 0.5) * allowance)[relaxes]
    empty = enters & dependent & (weights >= 0).all(axis=1)
    _advance(search, enters & dependent & ~empty, weights)
    working[each[enters], worst[enters]] = True
    multipliers[empty] = weights[empty]
    status[empty & (status == Status.MAX_ITER)] = Status.INFEASIBLE
    return status


def _advance(search: _Search, samples: np.ndarray, direction: np.ndarray) -> None:
    """Move the multipliers of `samples` until one reaches zero, and drop its inequality."""
    multipliers, direction = search.multipliers[samples], direction[samples]
    ratios = np.where(direction < 0, multipliers / -direction, np.inf)
    length = ratios.min(axis=1, keepdims=True)
    stays = ratios > length
    search.multipliers[samples] = stays * np.maximum(multipliers + length * direction, 0)
    search.working[samples] &= stays


def inside(region: Inequalities, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shortest step to `margins` inside the region, and the most slack of each inequality.

    Where margins conflict, a weighted sum of their slacks is the same at every point. That
    bounds each of the slacks, and the margins are cut to fit. A sample that fails has no step.
    """
    max_slack = twice(net(region.h, 1))
    margins = np.clip(max_slack / 4, 0, margins)
    steps = np.zeros(region.G.shape[::2])
    samples = np.arange(len(max_slack))
    for _ in range(10 + max_slack.shape[1]):
        own = take(region, samples)
        step, weights, status = nearest(steps[samples], own._replace(h=own.h - margins[samples]))
        found, empty = status == Status.CONVERGED, status == Status.INFEASIBLE
        steps[samples[found]] = step[found]
        if not len(samples := samples[empty]):
            break
        own, weights = take(own.centred_at(step), empty), weights[empty]
        involved = weights > 0
        room = np.vecdot(weights, np.where(involved, own.h, 0))[:, None]
        uncertainty = np.vecdot(weights, own.error + own.shift_error)[:, None]
        uncertainty += (EPS * weights.max(axis=1) * margins[samples].max(axis=1))[:, None]
        most = np.where(involved, np.maximum(room, uncertainty) / weights, np.inf)
        max_slack[samples] = np.minimum(max_slack[samples], most)
        sharing = involved.sum(axis=1, keepdims=True)
        margins[samples] = np.minimum(margins[samples], most / (2 * sharing))
    return steps, max_slack


def net(values: np.ndarray, sign: int = -1) -> np.ndarray:
    """For each constraint, its upper inequality's entry plus `sign` times its lower one's."""
    count = values.shape[1] // 2
    return values[:, :count] + sign * values[:, count:]


def twice(values: np.ndarray) -> np.ndarray:
    """Each constraint's entry, for both of its inequalities."""
    return np.concatenate([values, values], axis=-1)


def is_bound(region: Inequalities) -> np.ndarray:
    """Whether each inequality is on a single variable."""
    return twice(np.count_nonzero(region.G, axis=2) == 1)


def padded_indices(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of what is `chosen`, padded to one length, and which are not padding."""
    places = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max(initial=1)]
    return places, np.take_along_axis(chosen, places, 1)
