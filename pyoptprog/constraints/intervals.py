"""Regions that are an interval for each target, and the clipping of predictions to them.

A bound on one target survives any rising map of the outputs, such as a link or the sorting of
quantiles. Clipping is the exact projection onto such a region, and keeps predictions in order.
"""

import numpy as np

from pyoptprog.constraints.audit import describe_conflict, label_of
from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import CompiledConstraints, Regions


def refuse_joined(compiled: CompiledConstraints, reason: str) -> None:
    """Raise ValueError, which ends with `reason`, unless each constraint bounds one target."""
    if compiled.curved.any():
        label = label_of(compiled, int(compiled.curved.argmax()))
        raise ValueError(f"the constraint {label!r} multiplies targets, {reason}")
    if len(joined := np.flatnonzero(np.diff(compiled.matrix.indptr) > 1)):
        label = label_of(compiled, joined[0])
        raise ValueError(f"the constraint {label!r} joins several targets, {reason}")


def check_intervals(compiled: CompiledConstraints, n_inputs: int, floor: float, loss: str) -> None:
    """Refuse rules that are no intervals, or that leave the named `loss` no value above `floor`."""
    reason = f"and with the {loss} only bounds on single targets can hold"
    refuse_joined(compiled, f"{reason}: use the squared or the absolute error")
    compiled.check(n_inputs)
    # Only what all samples share counts here: a bound that reads inputs is infinite, and a
    # coefficient that does is zero.
    coefficients = np.zeros((1, len(compiled.varying)))
    shared = SampleBounds(compiled.lower[None], compiled.upper[None], coefficients)
    high = compiled.simple_bounds(shared).high[0]
    if (high <= floor).any():
        label = label_of(compiled, compiled.simple[high.argmin()])
        raise ValueError(
            f"the constraints are infeasible: with the {loss} predictions are above {floor:g}, "
            f"which {label!r} does not allow"
        )


class Intervals:
    """The `least` and the `most` that each target of each sample may be, and none below `floor`.

    No constraint of the `regions` may join targets. A sample is `empty` if its bounds conflict by
    more than their rounding errors. Predictions have a column for each target, or any number of
    columns for a single one.
    """

    def __init__(self, regions: Regions, floor: float = -np.inf) -> None:
        self.regions = regions
        compiled, bounds, errors = regions.compiled, regions.bounds(), regions.errors()
        n_targets = len(compiled.mean)
        self._simple = compiled.simple_bounds(bounds)
        least, self.most = self._simple.tightest(n_targets)
        self.least = np.maximum(least, floor)

        widened = bounds._replace(
            lower=bounds.lower - errors.lower, upper=bounds.upper + errors.upper
        )
        least, most = compiled.simple_bounds(widened).tightest(n_targets)
        self._crossed = (np.maximum(least, floor) > most) | (least == np.inf) | (most == -np.inf)
        # A constraint without a coefficient holds for every value of the targets, or for none.
        has_weight = np.zeros(bounds.lower.shape, bool)
        has_weight[:, compiled.simple] = self._simple.weights != 0
        self._broken = ~has_weight & ((widened.lower > 0) | (widened.upper < 0))
        self._broken |= np.isnan(bounds.lower) | np.isnan(bounds.upper)
        self.empty = self._crossed.any(axis=1) | self._broken.any(axis=1)

    def clip(self, predicted: np.ndarray) -> np.ndarray:
        """The nearest allowed predictions, which are NaN in an empty sample."""
        clipped = np.maximum(np.minimum(predicted, self.most), self.least)
        if (known := self.regions.known) is not None:
            clipped = np.where(np.isnan(known), clipped, known)
        return np.where(self.empty[:, None], np.nan, clipped)

    def multipliers(self, predicted: np.ndarray) -> np.ndarray:
        """Those of the projection of `predicted`. In an empty sample they mark the conflict."""
        shape = len(predicted), self.least.shape[1], -1
        above = np.maximum(predicted - self.most, 0).reshape(shape).sum(axis=2)
        below = np.minimum(predicted - self.least, 0).reshape(shape).sum(axis=2)
        empty = self.empty[:, None]
        above = np.where(empty, self._crossed, above)
        below = np.where(empty, -1.0 * self._crossed, below)
        lower, upper = self._to_constraints(below, above)
        found = self._broken.astype(float)
        # The two sides of one constraint may conflict, and must then not cancel.
        found[:, self.regions.compiled.simple] += np.where(empty & (upper != 0), 0, lower) + upper
        return found

    def pullback(self, predicted: np.ndarray, k: int) -> np.ndarray:
        """The gradient in `regions.inputs` of the clipped prediction `k`, through its bounds."""
        compiled, simple = self.regions.compiled, self._simple
        own = np.arange(self.least.shape[1]) == k % self.least.shape[1]
        value = predicted[:, [k]]
        below, above = own & (value < self.least), own & (value > self.most)
        at_least, at_most = self._to_constraints(below, above & ~below)
        # An end of an interval is a bound over a weight, and a negative weight swaps the sides.
        d_lower, d_upper = np.zeros((2, len(predicted), len(compiled)))
        d_lower[:, compiled.simple] = np.where(simple.weights > 0, at_least, at_most)
        d_upper[:, compiled.simple] = np.where(simple.weights > 0, at_most, at_least)
        end = np.nan_to_num(self.clip(predicted)[:, [k]])
        d_coefficients = -end * (d_lower + d_upper)[:, compiled.varying_rows]
        return self.regions.pullback(SampleBounds(d_lower, d_upper, d_coefficients))[0]

    def _to_constraints(self, at_least: np.ndarray, at_most: np.ndarray) -> np.ndarray:
        """Each end's values, given to the first simple bound that sets it, over its weight."""
        targets, weights, low, high = self._simple
        found = np.zeros((2, *weights.shape))
        sides = (at_least, self.least, low), (at_most, self.most, high)
        for given, (values, ends, own_ends) in zip(found, sides, strict=True):
            left = np.array(values, float)
            for place, target in enumerate(targets):
                sets_end = (own_ends[:, place] == ends[:, target]) & (weights[:, place] != 0)
                given[sets_end, place] = left[sets_end, target] / weights[sets_end, place]
                left[sets_end, target] = 0
        return found

    def first_conflict(self) -> str:
        """Why the first empty sample is so, in words. It is "" if there is none."""
        if not self.empty.any():
            return ""
        sample = int(self.empty.argmax())
        multipliers = self.multipliers(np.zeros(self.least.shape))
        return describe_conflict(self.regions, sample, multipliers[sample])
