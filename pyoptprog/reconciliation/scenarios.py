"""Scenarios: predictions plus held-out residuals, moved into their feasible regions.

Equalities and known outputs tell of the other series, so they act in the metric of the covariance.
A scenario that then breaks an inequality is moved in the metric of the variances alone. With the
correlations, lifting each negative series to zero would lift all the others, and their total most.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.solution import Failures
from pyoptprog.reconciliation.projection import VALUES_AT_ONCE, Projector
from pyoptprog.reconciliation.residuals import Residuals

MAX_VALUES = 10**9


@dataclass(frozen=True, eq=False)
class Scenarios:
    """The distribution of each sample's outcome, around its row of `predictions`.

    Under a log link, each error is a residual times its prediction to the power `exponent`.
    The predictions and the residuals are in the own units of the `regions`.
    `order` indexes the series as the caller wants them.
    """

    predictions: np.ndarray
    regions: Regions
    residuals: Residuals
    projector: Projector
    order: Any
    exponent: float | None = None

    def draw(self, count: int, random_state: Any) -> np.ndarray:
        """`count` scenarios of each sample, as `(rows, count, series)`."""
        _check_count(count, self.predictions.size)
        drawn = np.full((len(self.predictions), count, *self._series_shape), np.nan)
        for samples, scenarios in self._groups(count, random_state):
            drawn[samples] = scenarios
        return drawn

    def quantiles(self, levels: Sequence[float], count: int, random_state: Any) -> np.ndarray:
        """The quantiles of what `draw` gives, as `(rows, levels, series)`, in far less memory."""
        _check_count(count, self.predictions.shape[1])
        found = np.full((len(self.predictions), len(levels), *self._series_shape), np.nan)
        for samples, scenarios in self._groups(count, random_state):
            found[samples] = np.quantile(scenarios, levels, axis=1).swapaxes(0, 1)
        return found

    @property
    def _series_shape(self) -> tuple[int, ...]:
        return np.shape(self.predictions[0, self.order])

    @functools.cached_property
    def _clipper(self) -> Projector:
        return Projector(self.projector.covariance.uncorrelated(), self.projector.engine)

    def _groups(self, count: int, random_state: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scenarios of a few samples at a time. Infeasible samples get only a warning."""
        rng = np.random.default_rng(random_state)
        order = rng.permutation(len(self.residuals.weights))
        rows, series = self.predictions.shape
        at_once = max(VALUES_AT_ONCE // (len(self.regions.compiled) + series), 1)
        step = max(at_once // count, 1)
        of_centres = of_scenarios = Failures()
        for first in range(0, rows, step):
            samples = np.arange(first, min(first + step, rows))
            drawn = order[_systematic(self.residuals.weights[order], len(samples), count, rng)]
            centres, failed = self._centres(samples)
            of_centres = of_centres.joined(failed)
            if not len(feasible := np.flatnonzero(~np.isnan(centres[:, 0]))):
                continue
            owners, drawn = np.repeat(feasible, count), drawn[feasible].ravel()
            scenarios = np.empty((len(owners), series))
            for start in range(0, len(owners), at_once):
                part = slice(start, start + at_once)
                regions = self.regions[samples[owners[part]]]
                outcomes = self._outcomes(centres[owners[part]], regions, drawn[part])
                moved, failed = self._clipper.project(outcomes, regions)
                scenarios[part] = regions.to_stated_units(moved)
                of_scenarios = of_scenarios.joined(failed)
            yield samples[feasible], scenarios.reshape(-1, count, series)[..., self.order]
        of_centres.warn(stacklevel=5)
        of_scenarios.warn(stacklevel=5)

    def _centres(self, samples: np.ndarray) -> tuple[np.ndarray, Failures]:
        """The points to which errors are added: the reconciled predictions, or NaN.

        One that a bound holds back is put as far beyond it as it would have gone, so that its
        scenarios leave the bound only by an error of that size.
        """
        predictions, regions = self.predictions[samples], self.regions[samples]
        centres, failures = self.projector.project(predictions, regions)
        if len(found := np.flatnonzero(~np.isnan(centres[:, 0]))):
            moves, regions = (predictions - centres)[found], regions[found]
            unbounded = centres[found] + self.projector.onto_equalities(moves, regions)[0]
            centres[found] += np.nan_to_num(
                unbounded - self._clipper.project(unbounded, regions)[0]
            )
        return centres, failures

    def _outcomes(self, centres: np.ndarray, regions: Regions, drawn: np.ndarray) -> np.ndarray:
        """Each centre plus the row of residuals that was `drawn` for it, within the equalities."""
        errors = self.residuals.rows[drawn]
        if self.exponent is not None:
            return centres + errors * np.maximum(centres, 0) ** self.exponent
        # The covariance was fitted to these rows, so it removes more of them than of a new error.
        # By Sherman and Morrison's formula, this is the error with the drawn row left out of it.
        errors, distances = self.projector.onto_equalities(errors, regions)
        leverages = self.residuals.strength * self.residuals.weights[drawn] * distances
        return centres + errors / (1 - leverages[:, None])


def _systematic(weights: np.ndarray, rows: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` shuffled indices a row. Each comes as often as its weight says, to within one."""
    uniform = rng.random((rows, count + 1))
    positions = (uniform[:, 1:].argsort(axis=1) + uniform[:, :1]) / count
    return np.searchsorted(weights.cumsum()[:-1], positions * weights.sum(), "right")


def _check_count(count: Any, values_each: int) -> None:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
        raise ValueError(f"the number of scenarios must be a whole number above 0, not {count!r}")
    if (values := int(count) * values_each) > MAX_VALUES:
        raise ValueError(
            f"{count:,} scenarios would take {values:,} values, above the limit of "
            f"{MAX_VALUES:,}: draw fewer, or for fewer rows at a time"
        )
