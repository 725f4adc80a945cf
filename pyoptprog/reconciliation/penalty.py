"""A guess at the active constraints that cannot cycle, for the samples on which pivoting does.

The equalities hold, and breaking an inequality by `v` standard deviations adds `v² / softness` to
the squared distance. That sum is convex and piecewise quadratic, so Newton's method with a line
search minimises it. As the softness falls, the broken inequalities become the active ones.
"""

import numpy as np

from pyoptprog.reconciliation.equations import Equations

_FIRST_SOFTNESS = 1.0
_LAST_SOFTNESS = 5e-10
_SOFTNESS_RATIO = 0.1
_MOST_STEPS = 300
_BISECTIONS = 30


def guess_sides(
    equations: Equations, start: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each constraint's active side, as 1, -1 or 0, and whether each sample reached the end."""
    # Each constraint is measured from its value at the start.
    at_start = start @ equations.matrix.T
    lower, upper = ((bound - at_start) / equations.lengths for bound in (lower, upper))
    sides = (lower >= upper).astype(np.int8)
    values, multipliers = np.zeros((2, *lower.shape))
    softness = np.full((len(start), 1), _FIRST_SOFTNESS)
    samples = np.arange(len(start))
    for step in range(_MOST_STEPS):
        low, high, own = lower[samples], upper[samples], sides[samples]
        excess = -np.where(own == 0, 0, np.where(own > 0, high, low))
        aimed = equations.solve(own != 0, excess, softness[samples] * (low < high))
        change = -equations.move(aimed) @ equations.matrix.T / equations.lengths - values[samples]
        forces = multipliers[samples], aimed - multipliers[samples]
        length = _line_search(values[samples], change, forces, low, high, softness[samples])
        # Only a whole first step meets the equalities.
        length = length if step else np.ones_like(length)
        values[samples] += length * change
        multipliers[samples] += length * forces[1]

        sides[samples] = _broken(values[samples], low, high, own)
        softness[samples[(sides[samples] == own).all(axis=1)]] *= _SOFTNESS_RATIO
        if not len(samples := samples[softness[samples, 0] >= _LAST_SOFTNESS]):
            break
    return sides, softness[:, 0] < _LAST_SOFTNESS


def _broken(values: np.ndarray, low: np.ndarray, high: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The side that each value breaks. One that is on a bound but for rounding stays as it was."""
    noise = 1e-13 * abs(values).max(axis=1, keepdims=True, initial=1)
    above = values > high + np.where(sides > 0, -noise, noise)
    below = values < low - np.where(sides < 0, -noise, noise)
    return np.where(low >= high, 1, above.astype(np.int8) - below)


def _line_search(
    values: np.ndarray,
    change: np.ndarray,
    forces: tuple[np.ndarray, np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    softness: np.ndarray,
) -> np.ndarray:
    """The share of the step at which the slope is zero, or 1 if it stays negative.

    `forces` are the multipliers and their change, which give the slope of the squared distance.
    """
    change = change * (low < high)
    slope, curvature = (-np.vecdot(each, change)[:, None] for each in forces)
    short, long = np.zeros(softness.shape), np.ones(softness.shape)
    for _ in range(_BISECTIONS):
        length = (short + long) / 2
        moved = values + length * change
        penalty = np.vecdot(moved - moved.clip(low, high), change)[:, None] / softness
        falls = slope + length * curvature + penalty < 0
        short, long = np.where(falls, length, short), np.where(falls, long, length)
    return long
