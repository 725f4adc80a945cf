"""Rounding a point to a narrower type so that it still meets its limits, in NumPy."""

from collections.abc import Callable

import numpy as np

from pyoptprog.constraints.precision import rounded
from pyoptprog.engines.feasibility import box
from pyoptprog.engines.nearest import Sides, inside, is_bound, net
from pyoptprog.engines.newton import EPS, norm

_VALUES_AT_ONCE = 2**18


def round_results(
    y: np.ndarray, eps: float, limits: int, sides_at: Callable[[np.ndarray], tuple]
) -> np.ndarray:
    """Solutions `y` in the type with this `eps`, inside their limits wherever there is room.

    `sides_at(rows)` gives the `normalised_sides` of those samples, which have so many `limits`.
    """
    result = rounded(y.astype(float), eps)
    solved = np.flatnonzero(np.isfinite(result).all(axis=1))
    step = max(_VALUES_AT_ONCE // max(limits * y.shape[1], 1), 1)
    for first in range(0, len(solved) if limits else 0, step):
        rows = solved[first : first + step]
        with np.errstate(all="ignore"):
            sides, lengths, _ = sides_at(rows)
            hard = np.ones(sides.h.shape, bool)
            inner = round_inside(sides, lengths, y[rows].astype(float), hard, eps)
        result[rows] = np.where(np.isnan(inner), result[rows], inner)
    return result


def round_inside(
    sides: Sides, lengths: np.ndarray, y: np.ndarray, hard: np.ndarray, eps: float
) -> np.ndarray:
    """A point near `y` that meets the limits in whatever order they are summed, or NaN.

    Its entries are numbers of the type with this `eps`. A region that is too thin for that is
    met to rounding.
    """
    bounds, seen = is_bound(sides), sides.seen_from(y)
    # A variable that is on a bound goes exactly there, and then all but stays.
    on = bounds & (seen.h <= np.where(hard, rough_tolerance(sides, y), 0))
    least, most = _box(sides, lengths, on)
    y = np.where(most < np.inf, most, np.where(least > -np.inf, least, y))
    freedom = np.where((most < np.inf) | (least > -np.inf), 1e-6, 1)
    terms = np.tile(np.count_nonzero(sides.G, axis=2), 2)
    margins = ~bounds * (eps + (terms + 6) * EPS) * (sides.sizes(y) + sides.blur / (4 * EPS))
    step = freedom * inside(sides.seen_from(y)._replace(G=sides.G * freedom[:, None]), margins)[0]
    step[norm(step) > norm(y) + 1e-8] = 0
    y = y + np.where(abs(step) > 1e-9 * eps * norm(y)[:, None], step, (freedom == 1) * step)
    y[(norm(y) < 1e-22) & (sides.h >= 0).all(axis=1)] = 0

    least, most = _box(sides, lengths, bounds)
    y = np.minimum(rounded(y, eps), rounded(most, eps, np.floor))
    y = np.maximum(y, rounded(least, eps, np.ceil))
    allowed = eps * sides.sizes(y) + 16 * (EPS * (sides.sizes(y) + norm(y)[:, None]) + sides.blur)
    y[~(sides.values(y) - sides.h <= allowed).all(axis=1)] = np.nan
    return y


def _box(sides: Sides, lengths: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that these `bounds` allow each variable."""
    # A limit that was divided by a coefficient has been rounded already.
    divided = np.tile((lengths != 1) & (net(sides.h, 1) > 0), 2)
    edges = np.where(bounds, sides.h - divided * EPS * abs(np.nan_to_num(sides.h)), np.inf)
    return box(sides.G, edges)


def rough_tolerance(sides: Sides, y: np.ndarray) -> np.ndarray:
    """A slack below this may be what rounding left of a step."""
    return 4 * EPS * (sides.sizes(y) + norm(y)[:, None] + 1)
