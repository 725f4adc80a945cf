"""Rounding a point into a curved region, and the check of the constraints as they were stated."""

import numpy as np

from pyoptprog.engines.numpy.curved.region import Curved
from pyoptprog.engines.numpy.feasibility import find_points
from pyoptprog.engines.numpy.nearest import nearest, net
from pyoptprog.engines.numpy.newton import take
from pyoptprog.engines.numpy.rounding import round_exact
from pyoptprog.engines.solution import Status

# An inequality is aimed this many rounding errors inside its bound, and must end two inside. A
# region that is too thin gets no margin. Its tangents may vanish in the limit, as those of a disc
# of radius zero do, and each round then only halves the distance.
_MARGINS_AND_ROUNDS = ((4, 8), (0, 80))


def round_curved(region: Curved, start: np.ndarray, eps: float) -> np.ndarray:
    """Points near `start` that meet the constraints, in the type with this `eps`, or NaN.

    A point is projected on the tangents again and again, which squares its miss each time.
    """
    result = np.full(start.shape, np.nan)
    for margin, rounds in _MARGINS_AND_ROUNDS:
        samples = np.flatnonzero(np.isnan(result[:, 0]) & np.isfinite(start).all(axis=1))
        y = start[samples]
        for _ in range(rounds):
            if not len(samples):
                break
            own = region[samples]
            y, relaxed = _round_on_tangents(own, y, margin, eps)
            met = _meets(own, y, margin, eps, relaxed)
            result[samples[met]] = y[met]
            goes_on = ~met & np.isfinite(y).all(axis=1)
            samples, y = samples[goes_on], y[goes_on]
    return result


def _round_on_tangents(
    region: Curved, y: np.ndarray, margin: float, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rounded points, and how far each tangent gave way to a conflict within rounding."""
    tangents, lengths, errors = region.tangents(y, margin)
    stated = tangents.h.copy()
    found = find_points(tangents, errors)[2] == Status.CONVERGED
    relaxed = net(np.nan_to_num(abs(tangents.h - stated)), 1) * lengths
    nearest_points, _, status = nearest(y, tangents)
    found &= status == Status.CONVERGED
    rounded = np.full(y.shape, np.nan)
    if found.any():
        part = take(tangents, found), lengths[found], errors[found]
        rounded[found] = round_exact(part, nearest_points[found], eps)
    return rounded, relaxed


def _meets(
    region: Curved, y: np.ndarray, margin: float, eps: float, relaxed: np.ndarray
) -> np.ndarray:
    """Whether the curved constraints hold. The others were checked along with the tangents."""
    c, errors, jacobian = region.at(y)
    allowed = 2 * errors + eps * np.matvec(abs(jacobian), abs(y)) + relaxed
    if margin:
        allowed = np.where(region.upper - region.lower > 8 * margin * allowed, -2 * errors, allowed)
    missed = np.maximum(c - region.upper, region.lower - c)
    return (missed <= allowed)[:, region.terms.curved].all(axis=1)
