"""The nearest point of each row's region, or a proof that there is none, in NumPy.

A limit `lower <= g y <= upper` has two sides, `g y <= upper` and `-g y <= -lower`. An array over
the sides has all the upper ones first. An equality is two sides with no room between them.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.engines.newton import EPS, norm, put, take
from pyoptprog.engines.solution import Status


class Sides(NamedTuple):
    """`±G y <= h` for each row. Rounding may have moved `h` by `noise`.

    Sides that conflict by no more than their further `blur` give way.
    """

    G: np.ndarray
    h: np.ndarray
    noise: np.ndarray
    blur: np.ndarray

    def values(self, y: np.ndarray) -> np.ndarray:
        values = np.matvec(self.G, y)
        return np.hstack([values, -values])

    def force(self, multipliers: np.ndarray) -> np.ndarray:
        """The sum of the normals, so weighted."""
        return np.vecmat(net(multipliers), self.G)

    def sizes(self, y: np.ndarray) -> np.ndarray:
        """Those of the terms of each side. The share of `‖y‖` serves limits of zero."""
        terms = np.tile(np.matvec(abs(self.G), abs(y)), 2) + 1e-8 * norm(y)[:, None]
        return terms + np.where(self.h < np.inf, abs(self.h), 0)

    def seen_from(self, y: np.ndarray) -> "Sides":
        """The sides for a step from `y`, whose `h` are the slacks."""
        return self._replace(h=self.h - self.values(y), noise=self.noise + EPS * self.sizes(y))

    def normals(self, places: np.ndarray) -> np.ndarray:
        count = self.G.shape[1]
        rows = self.G[np.arange(len(places))[:, None], places % count]
        return np.where(places[..., None] < count, rows, -rows)


class _Search(NamedTuple):
    """The `working` sides have independent normals, and no other side has a multiplier."""

    y: np.ndarray
    multipliers: np.ndarray
    working: np.ndarray
    applied: np.ndarray


def nearest(
    start: np.ndarray, sides: Sides, applied: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points nearest to `start`, their multipliers and their statuses.

    This is the dual active-set method of Goldfarb and Idnani (1983). An `INFEASIBLE` row has, for
    multipliers, weights under which its sides cancel.

    With multipliers that are `applied` already, the point to be near is `start + G' applied`. The
    method then begins from them, and loses no digits to their size.
    """
    lengths = norm(sides.G)
    lengths[lengths == 0] = 1
    both = np.tile(lengths, 2)
    sides = Sides(sides.G / lengths[..., None], *(array / both for array in sides[1:]))
    applied = np.zeros(both.shape) if applied is None else applied * both
    working, cold = applied > 0, np.flatnonzero(~applied.any(axis=1))
    working[cold] = _broken_bounds(start[cold], take(sides, cold))
    found = _Search(start.copy(), applied.copy(), working, applied)
    status, rows = np.full(len(start), Status.MAX_ITER), np.arange(len(start))
    usual = 10 + 3 * sum(sides.G.shape[1:])
    for count in range(4 * usual):
        own, search = take(sides, rows), take(found, rows)
        # Rounding can make the method cycle, until it is allowed more.
        status[rows] = _exchange(start[rows], own, search, 4 * EPS * (count // usual))
        sides.h[rows] = own.h
        put(found, rows, search)
        if not len(rows := rows[status[rows] == Status.MAX_ITER]):
            break
    status[rows] = Status.STALLED
    return found.y, found.multipliers / both, status


def _broken_bounds(start: np.ndarray, sides: Sides) -> np.ndarray:
    """For each variable, the bound on it that `start` breaks most: a head start on the method."""
    over = np.where(is_bound(sides), sides.values(start) - sides.h, 0)
    own = np.arange(len(over))[:, None], np.tile(abs(sides.G).argmax(axis=2), 2)
    worst, rank = np.zeros(start.shape, int), over.argsort(axis=1).argsort(axis=1)
    np.maximum.at(worst, own, rank)
    return (over > sides.noise) & (rank == worst[own])


def _exchange(start: np.ndarray, sides: Sides, search: _Search, leeway: float) -> np.ndarray:
    """Let a side go from the working ones, or let one join. `MAX_ITER` means to go on."""
    (y, multipliers, working, applied), each = search, np.arange(len(start))
    places, used = listed(working)
    N, h = sides.normals(places) * used[..., None], np.take_along_axis(sides.h, places, 1)
    Q, R = np.linalg.qr(N.mT)
    diagonal = np.einsum("rii->ri", R)
    diagonal[diagonal == 0] = 1
    Q, inverse = Q * used[:, None], np.linalg.inv(R)

    def spread(values: np.ndarray) -> np.ndarray:
        full = np.zeros(working.shape)
        np.put_along_axis(full, places, values * used, 1)
        return full

    # The nearest point on the working sides. The later rounds mend the rounding of the first.
    start = start + sides.force(applied * ~working)
    y[:], pushes = start, np.zeros(h.shape)
    for _ in range(3):
        push = np.vecmat(np.where(used, np.matvec(N, y) - h, 0), inverse)
        y -= np.matvec(Q, push)
        pushes += push
    wanted = applied * working + spread(np.matvec(inverse, pushes))
    pulls = (wanted < 0).any(axis=1)
    _advance(search, pulls, wanted - multipliers)
    multipliers[~pulls] = wanted[~pulls]

    over = sides.values(y) - sides.h
    noise = sides.noise + EPS * sides.sizes(y) + (leeway * norm(y) + EPS**2 * norm(start))[:, None]
    over = np.where((over > noise) & ~working & ~pulls[:, None], over, 0)
    worst, over = over.argmax(axis=1), over.max(axis=1)

    # With these weights the normals of the worst side and of the working ones sum to `left`.
    left, shares = sides.normals(worst[:, None])[:, 0], np.zeros(h.shape)
    for _ in range(2):
        share = np.matvec(inverse, np.vecmat(left, Q))
        left, shares = left - np.vecmat(share, N), shares + share
    faint = 16 * EPS * (1 + abs(shares).sum(axis=1))
    dependent = (norm(left) <= faint) | (used.sum(axis=1) == y.shape[1])
    weights = spread(np.where(abs(shares) > 2 * faint[:, None] * norm(inverse), -shares, 0))
    weights[each, worst] = 1

    # If rounding explains the excess, the sides that cause it share it.
    give = np.where(weights > 0, noise + dependent[:, None] * sides.blur, 0)
    needed = over / np.vecdot(weights, give)
    yields = (over > 0) & (needed <= np.where(dependent, 12, 4))
    enters = (over > 0) & ~yields
    sides.h[yields] += ((needed[:, None] + 0.5) * give)[yields]
    empty = enters & dependent & (weights >= 0).all(axis=1)
    _advance(search, enters & dependent & ~empty, weights)
    working[each[enters], worst[enters]] = True
    multipliers[empty] = weights[empty]
    return np.select(
        [~np.isfinite(norm(y)), empty, pulls | (over > 0)],
        [Status.NON_FINITE, Status.INFEASIBLE, Status.MAX_ITER],
        Status.CONVERGED,
    )


def _advance(search: _Search, rows: np.ndarray, direction: np.ndarray) -> None:
    """Move the multipliers of `rows` until one reaches zero, and let its side go."""
    multipliers, direction = search.multipliers[rows], direction[rows]
    reach = np.where(direction < 0, multipliers / -direction, np.inf)
    length = reach.min(axis=1, keepdims=True)
    stays = reach > length
    search.multipliers[rows] = stays * np.maximum(multipliers + length * direction, 0)
    search.working[rows] &= stays


def inside(sides: Sides, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shortest step to `margins` inside the sides, and a bound on the slack that each can have.

    Where margins conflict, a weighted sum of their sides' slacks is the same at every point. That
    bounds each of the slacks, and the margins are cut to fit. A row that fails has no step.
    """
    reach = sides.h + np.roll(sides.h, sides.G.shape[1], axis=1)
    margins = np.clip(reach / 4, 0, margins)
    steps, rows = np.zeros(sides.G.shape[::2]), np.arange(len(reach))
    for _ in range(10 + reach.shape[1]):
        own = take(sides, rows)
        step, weights, status = nearest(steps[rows], own._replace(h=own.h - margins[rows]))
        found, empty = status == Status.CONVERGED, status == Status.INFEASIBLE
        steps[rows[found]] = step[found]
        rows, own, weights = rows[empty], take(own.seen_from(step), empty), weights[empty]
        if not len(rows):
            break
        involved = weights > 0
        room = np.vecdot(weights, np.where(involved, own.h, 0))[:, None]
        doubt = np.vecdot(weights, own.noise + own.blur)[:, None]
        doubt += EPS * weights.max(axis=1, keepdims=True) * margins[rows].max(axis=1, keepdims=True)
        most = np.where(involved, np.maximum(room, doubt) / weights, np.inf)
        reach[rows] = np.minimum(reach[rows], most)
        margins[rows] = np.minimum(margins[rows], most / (2 * involved.sum(axis=1, keepdims=True)))
    return steps, reach


def net(by_side: np.ndarray, sign: int = -1) -> np.ndarray:
    """For each limit, the entry of its upper side plus `sign` times that of its lower one."""
    upper, lower = np.hsplit(by_side, 2)
    return upper + sign * lower


def is_bound(sides: Sides) -> np.ndarray:
    """Whether each side limits a single variable."""
    return np.tile(np.count_nonzero(sides.G, axis=2) == 1, 2)


def listed(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's `chosen` sides, padded to one length, and which are not padding."""
    places = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(axis=1).max(initial=1)]
    return places, np.take_along_axis(chosen, places, 1)
