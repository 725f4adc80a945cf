"""Rounding a point to a narrower type so that it still meets its constraints."""

from collections.abc import Callable

import numpy as np

from pyoptprog.constraints.rounding_errors import rounded
from pyoptprog.engines.numpy.feasibility import Normalised, box
from pyoptprog.engines.numpy.nearest import Inequalities, inside, is_bound, net, twice
from pyoptprog.engines.numpy.newton import EPS, norm

_VALUES_AT_ONCE = 2**18


def round_results(
    y: np.ndarray, eps: float, n_constraints: int, round_part: Callable[..., np.ndarray]
) -> np.ndarray:
    """Solutions `y` in the type with this `eps`, inside their regions wherever there is room.

    `round_part(samples, points, eps)` rounds some of them into their regions, or gives NaN.
    """
    result = rounded(y.astype(float), eps)
    solved = np.flatnonzero(np.isfinite(result).all(axis=1))
    step = max(_VALUES_AT_ONCE // max(n_constraints * y.shape[1], 1), 1)
    for first in range(0, len(solved) if n_constraints else 0, step):
        samples = solved[first : first + step]
        with np.errstate(all="ignore"):
            inner = round_part(samples, y[samples].astype(float), eps)
        result[samples] = np.where(np.isnan(inner), result[samples], inner)
    return result


def round_exact(regions: Normalised, y: np.ndarray, eps: float) -> np.ndarray:
    """`round_inside`, where no inequality has a barrier."""
    region, lengths, _ = regions
    return round_inside(region, lengths, y, np.ones(region.h.shape, bool), eps)


def round_inside(
    region: Inequalities, lengths: np.ndarray, y: np.ndarray, hard: np.ndarray, eps: float
) -> np.ndarray:
    """A point near `y` that is feasible in whatever order the terms are summed, or NaN.

    Its entries are numbers of the type with this `eps`. A region that is too thin for that is
    met to rounding.
    """
    bounds, centred = is_bound(region), region.centred_at(y)
    # A variable that is on a bound goes exactly there, and then all but stays.
    on = bounds & (centred.h <= np.where(hard, slack_tolerance(region, y), 0))
    least, most = _box(region, lengths, on)
    y = np.where(most < np.inf, most, np.where(least > -np.inf, least, y))
    freedom = np.where((most < np.inf) | (least > -np.inf), 1e-6, 1)
    terms = twice(np.count_nonzero(region.G, axis=2))
    sizes = region.sizes(y) + region.shift_error / (4 * EPS)
    margins = ~bounds * (eps + (terms + 6) * EPS) * sizes
    weighted = region.centred_at(y)._replace(G=region.G * freedom[:, None])
    step = freedom * inside(weighted, margins)[0]
    step[norm(step) > norm(y) + 1e-8] = 0
    y = y + np.where(abs(step) > 1e-9 * eps * norm(y)[:, None], step, (freedom == 1) * step)
    y[(norm(y) < 1e-22) & (region.h >= 0).all(axis=1)] = 0

    least, most = _box(region, lengths, bounds)
    y = np.minimum(rounded(y, eps), rounded(most, eps, np.floor))
    y = np.maximum(y, rounded(least, eps, np.ceil))
    sizes = region.sizes(y)
    allowed = eps * sizes + 16 * (EPS * (sizes + norm(y)[:, None]) + region.shift_error)
    y[~(region.values(y) - region.h <= allowed).all(axis=1)] = np.nan
    return y


def _box(
    region: Inequalities, lengths: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that these `bounds` allow each variable."""
    # A bound that was divided by a coefficient has been rounded already.
    divided = twice((lengths != 1) & (net(region.h, 1) > 0))
    edges = np.where(bounds, region.h - divided * EPS * abs(np.nan_to_num(region.h)), np.inf)
    return box(region.G, edges)


def slack_tolerance(region: Inequalities, y: np.ndarray) -> np.ndarray:
    """A slack below this may be what rounding left of a step."""
    return 4 * EPS * (region.sizes(y) + norm(y)[:, None] + 1)
