"""The nearest point by block principal pivoting (Júdice and Pires, 1994), for many samples at once.

A step goes to the nearest point on the active constraints. It then makes every violated constraint
active, and releases every one whose multiplier has the wrong sign. If that changes nothing, the
next step refines the point. A sample that seems to cycle starts again from the guess of `penalty`.
The method only proposes results, and `projection` checks them.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.constraints.rounding_errors import DOUBLE
from pyoptprog.reconciliation.equations import Equations
from pyoptprog.reconciliation.penalty import guess_sides

_MOST_STEPS = 50
_MOST_REFINEMENTS = 6
# A sample seems to cycle after this many steps in a row that leave no fewer changes to make.
_PATIENCE = 3


class Pivoted(NamedTuple):
    """Each sample's last point. Its active set may be `at_rest`, and it may be `settled` on that.

    Active constraints that conflict make their multipliers grow for ever. So the last `growth` of
    those, in the constraints' own units, may prove the region empty.
    """

    y: np.ndarray
    at_rest: np.ndarray
    settled: np.ndarray
    growth: np.ndarray


class Rounding(NamedTuple):
    """For each constraint, the size of its `terms` at a point, and what rounding leaves of those.

    The method reaches its aim to within `tolerance`. Summing the terms in another order changes the
    value by at most `reordering`. So it aims a `margin` inside, or clips to a simple bound.
    """

    terms: np.ndarray
    tolerance: np.ndarray
    reordering: np.ndarray
    margin: np.ndarray

    @classmethod
    def at(cls, equations: Equations, y: np.ndarray) -> "Rounding":
        terms, counts = abs(y) @ equations.magnitudes.T, equations.counts
        # The deviations serve where all terms should be zero.
        tolerance = DOUBLE * (4 + np.sqrt(counts)) * (terms + equations.deviations)
        reordering = DOUBLE * counts * (counts > 1) * terms
        return cls(terms, tolerance, reordering, (counts > 1) * (reordering + 6 * tolerance))

    def aims(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, moved inward by the margin as far as they leave room."""
        margin = np.minimum(self.margin, np.maximum(upper - lower, 0) / 2)
        return lower + margin, upper - margin


def pivot(equations: Equations, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Pivoted:
    """The point nearest to each row of `start` at which the constraints are within their bounds."""
    found = _pivot_from((lower >= upper).astype(np.int8), equations, start, lower, upper, True)
    if (left := ~found.at_rest).any():
        problem = equations, start[left], lower[left], upper[left]
        sides, is_sure = guess_sides(*problem)
        # Rounding gives dependent constraints multipliers of any sign, so the guess is trusted.
        again = _pivot_from(sides, *problem, False)
        again.at_rest[~is_sure] = again.settled[~is_sure] = False
        for whole, part in zip(found, again, strict=True):
            whole[left] = part
    return found


def _pivot_from(
    sides: np.ndarray,
    equations: Equations,
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    releases: bool,
) -> Pivoted:
    """`sides` has 1 or -1 for a constraint that is active at its upper or lower bound, or 0."""
    matrix, lengths = equations.matrix, equations.lengths
    at_rest, settled = np.zeros((2, len(start)), bool)
    found = Pivoted(start.copy(), at_rest, settled, np.zeros(lower.shape))
    samples = np.arange(len(start))
    y = start
    multipliers = np.zeros(lower.shape)
    fewest = np.full(len(start), np.inf)
    idle, refinements = np.zeros((2, len(start)), int)
    for _ in range(_MOST_STEPS):
        low, high = Rounding.at(equations, y).aims(lower, upper)
        growth = equations.solve(sides != 0, _excess(y @ matrix.T, sides, low, high) / lengths)
        multipliers += growth
        y = y - equations.move(growth)
        wanted, on_target = _review(equations, y, multipliers, sides, lower, upper)

        wanted = wanted if releases else np.where(sides == 0, wanted, sides)
        counts = (wanted != sides).sum(axis=1)
        sides = wanted
        stays = counts == 0
        refinements = np.where(stays, refinements + 1, 0)
        ends = stays & (on_target | (refinements >= _MOST_REFINEMENTS))
        found.y[samples], found.growth[samples] = y, growth / lengths
        at_rest[samples], settled[samples] = ends, stays & on_target
        idle = np.where(stays, idle, np.where(counts < fewest, 0, idle + 1))
        fewest = np.where(stays, fewest, np.minimum(fewest, counts))
        ends |= releases & (idle > _PATIENCE)
        if ends.all():
            break

        # A wrong active set can leave vast multipliers, so a new one begins afresh.
        y = np.where(stays[:, None], y, start[samples])
        multipliers *= stays[:, None]
        state = samples, y, sides, multipliers, fewest, idle, refinements, lower, upper
        samples, y, sides, multipliers, fewest, idle, refinements, lower, upper = (
            array[~ends] for array in state
        )
    return found


def _excess(values: np.ndarray, sides: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """By how much each active constraint misses its aim."""
    return np.where(sides == 0, 0, values - np.where(sides > 0, high, low))


def _review(
    equations: Equations,
    y: np.ndarray,
    multipliers: np.ndarray,
    sides: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The next sides, and whether each sample is on its active constraints."""
    rounding = Rounding.at(equations, y)
    low, high = rounding.aims(lower, upper)
    values = y @ equations.matrix.T
    misses = (abs(_excess(values, sides, low, high)) - rounding.tolerance) / equations.lengths
    miss = misses.max(axis=1, keepdims=True, initial=0)
    # A constraint that depends on the active ones inherits their miss.
    noise = rounding.tolerance + 100 * miss * equations.lengths
    violated = (values > high + noise).astype(np.int8) - (values < low - noise)
    negligible = 1e-12 * abs(multipliers).max(axis=1, keepdims=True, initial=1)
    released = (sides * multipliers < -negligible) & (lower < upper)
    return np.where(sides == 0, violated, sides * ~released), miss[:, 0] == 0
