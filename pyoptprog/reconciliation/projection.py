"""The nearest point of each sample's region, checked against that region.

Pivoting needs no engine, and shares its factors among the samples. What it cannot settle, such as
products of series or bounds that conflict by rounding, goes to the engine's exact solver, which
works on dense arrays.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.rounding_errors import DOUBLE, relative_error
from pyoptprog.engines.solution import SOLVED, STATUSES, Failures, Solution, Status
from pyoptprog.reconciliation.covariance import Covariance
from pyoptprog.reconciliation.equations import Equations, equal_rows, equations_for
from pyoptprog.reconciliation.exact import project_exactly
from pyoptprog.reconciliation.pivoting import Rounding, pivot

VALUES_AT_ONCE = 2**17
"""Samples are taken in groups whose arrays have about this many values."""

_MOST_ENGINE_SERIES = 1000
# Up to this many series the engine is quick. It then takes all regions that are thin, and all whose
# coefficients vary, where there is nothing to share.
_FEW_SERIES = 100
_KEPT_EQUATIONS = 4
# A value this many standard deviations from a simple bound goes on it: always, and if it can.
_NEAR_BOUND = (16 * DOUBLE, 1e-10)


class Projector:
    """It measures distance by the inverse of `covariance`. Values are in samples' own units."""

    def __init__(self, covariance: Covariance, engine: str = "auto") -> None:
        self.covariance = covariance
        self.engine = engine
        self._kept: list[tuple[tuple, Equations]] = []

    def project(self, predictions: np.ndarray, regions: Regions) -> tuple[np.ndarray, Failures]:
        """The nearest point to each sample's prediction in its region, or NaN if none is found.

        With known outputs alone, that is the conditional mean of a normal distribution.
        """
        y, failures = np.empty(predictions.shape), Failures()
        step = max(VALUES_AT_ONCE // (len(regions.compiled) + predictions.shape[1]), 1)
        for first in range(0, len(y), step):
            samples = slice(first, first + step)
            with np.errstate(all="ignore"):
                solution = self._project_group(predictions[samples], regions[samples])
            y[samples] = solution.y
            failures = failures.joined(Failures.of(solution))
        return y, failures

    def onto_equalities(
        self, errors: np.ndarray, regions: Regions
    ) -> tuple[np.ndarray, np.ndarray]:
        """What is left of `errors` once the equalities hold, and the squared distance moved.

        Known outputs count as equalities. Those with products or varying coefficients are left out.
        """
        lower, upper, _ = regions.bounds()
        equal = (lower == upper) & ~regions.compiled.curved
        equal[:, regions.compiled.varying_rows] = False
        used = equal.any(axis=0)
        equations = self._equations(regions.compiled, None, used, equal.all(axis=0))
        excess = errors @ equations.matrix.T / equations.lengths * equal[:, used]
        multipliers = equations.solve(equal[:, used], excess)
        return errors - equations.move(multipliers), np.vecdot(multipliers, excess)

    def _project_group(self, predictions: np.ndarray, regions: Regions) -> Solution:
        compiled, bounds = regions.compiled, regions.bounds()
        count, series = predictions.shape
        y, proofs = np.full((count, series), np.nan), np.zeros(bounds.lower.shape)
        status = np.full(count, Status.STALLED)
        if not len(compiled.products) and (series > _FEW_SERIES or not len(compiled.varying)):
            for samples in equal_rows(bounds.coefficients):
                own = SampleBounds(*(array[samples] for array in bounds))
                found = self._pivot(predictions[samples], regions[samples], own)
                y[samples], status[samples], proofs[samples] = found
        if series <= _MOST_ENGINE_SERIES and (left := status == Status.STALLED).any():
            exact = project_exactly(self.covariance, predictions[left], regions[left], self.engine)
            y[left], status[left], proofs[left] = exact.y, exact.status, exact.multipliers
        converged, unknown = np.isin(status, SOLVED), np.full(count, np.inf)
        solution = Solution(y, unknown, np.zeros(count, int), STATUSES[status], converged, unknown)
        return replace(solution, multipliers=proofs, _regions=regions)

    def _pivot(
        self, predictions: np.ndarray, regions: Regions, bounds: SampleBounds
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, statuses and proofs of emptiness, for samples with equal coefficients."""
        compiled = regions.compiled
        # No point meets a bound that is NaN, so its sample is given no constraints.
        undefined = ~((bounds.lower < np.inf) & (bounds.upper > -np.inf))
        defined = ~np.any(undefined, axis=1).reshape(-1, 1)
        lower = np.where(defined, bounds.lower, -np.inf)
        upper = np.where(defined, bounds.upper, np.inf)
        used = np.count_nonzero(np.isfinite(lower) | np.isfinite(upper), axis=0) > 0
        always = np.count_nonzero(lower < upper, axis=0) == 0
        equations = self._equations(compiled, bounds.coefficients[0], used, always)
        lower, upper = lower[:, used], upper[:, used]

        found = pivot(equations, predictions, lower, upper)
        y, closer = self._clipped(found.y, regions, bounds)
        # Under a total of zero, the last part that is free is left with the rounding of the others.
        moved = np.flatnonzero((closer != y).any(axis=1))
        moved = moved[_meets(equations, closer[moved], lower[moved], upper[moved])]
        y[moved] = closer[moved]
        solved = found.settled & _meets(equations, y, lower, upper)

        empty, proofs = ~defined[:, 0], undefined.astype(float)
        if not solved.all():
            rounding, errors = Rounding.at(equations, y), np.maximum(*regions.errors())[:, used]
            allowed = 2 * errors + 16 * rounding.tolerance
            proofs[:, used] += _proofs(equations, found.growth, y, lower, upper, allowed)
            empty |= ~solved & proofs.any(axis=1)
            if y.shape[1] > _FEW_SERIES:
                # A region that is too thin for its margins is met to the rounding of its numbers.
                eps = np.max([np.max(regions.input_eps, initial=0), regions.known_eps])
                allowed += 2 * relative_error(eps) * (rounding.terms + equations.deviations)
                solved |= found.at_rest & _meets(equations, y, lower, upper, allowed)
        y[empty | ~solved] = np.nan
        status = np.select([empty, solved], [Status.INFEASIBLE, Status.CONVERGED], Status.STALLED)
        return y, status, proofs

    def _clipped(self, y: np.ndarray, regions: Regions, bounds: SampleBounds) -> list[np.ndarray]:
        """`y` on its known values and within its simple bounds, for each of `_NEAR_BOUND`."""
        least, most = regions.compiled.simple_bounds(bounds).tightest(y.shape[1])
        known = regions.own_known()
        found = []
        for share in _NEAR_BOUND:
            near = 16 * DOUBLE * abs(y) + share * self.covariance.spread
            clipped = np.where(y <= least + near, least, np.where(y >= most - near, most, y))
            found.append(np.where(np.isnan(known), clipped, known))
        return found

    def _equations(
        self,
        compiled: CompiledConstraints,
        coefficients: np.ndarray | None,
        used: np.ndarray,
        always: np.ndarray,
    ) -> Equations:
        """The equations of the `used` constraints. The last few are kept."""
        matrix = compiled.matrix
        if coefficients is not None and len(coefficients):
            matrix = matrix.copy()
            matrix.data[compiled.varying] = coefficients
        key = compiled, matrix.data[compiled.varying].tobytes(), used.tobytes(), always.tobytes()
        for kept_key, equations in self._kept:
            if kept_key == key:
                return equations
        equations = equations_for(
            matrix[used][:, : len(compiled.mean)], self.covariance, always[used]
        )
        self._kept = [(key, equations), *self._kept][:_KEPT_EQUATIONS]
        return equations


def _meets(
    equations: Equations, y: np.ndarray, lower: np.ndarray, upper: np.ndarray, allowed: Any = None
) -> np.ndarray:
    """Whether each point misses no bound by more than is `allowed`.

    By default an equality must hold to rounding, and an inequality in any order of its terms.
    """
    if allowed is None:
        rounding = Rounding.at(equations, y)
        allowed = np.where(lower == upper, 4 * rounding.tolerance, -rounding.reordering)
    values = y @ equations.matrix.T
    return np.all(np.maximum(lower - values, values - upper) <= allowed, axis=1)


def _proofs(
    equations: Equations,
    growth: np.ndarray,
    y: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    errors: np.ndarray,
) -> np.ndarray:
    """Weights under which a sample's constraints cancel and their bounds do not, or else zeros.

    The bounds must conflict by more than their `errors`. Those of one constraint may also cross.
    """
    sizes = abs(growth) * equations.lengths
    weights = np.where(sizes > 1e-9 * sizes.max(axis=1, keepdims=True, initial=0), growth, 0)
    left = abs(weights @ equations.matrix)
    cancels = (left <= 1e-7 * (abs(weights) @ equations.magnitudes)).all(axis=1)
    edges = np.where(weights > 0, upper, np.where(weights < 0, lower, 0))
    margin = -np.vecdot(weights, edges) - np.vecdot(abs(weights), errors)
    proves = cancels & (margin > 1e3 * np.vecdot(left, abs(y) + equations.covariance.spread))
    crossed = lower - upper > errors
    return np.where(
        crossed.any(axis=1, keepdims=True), crossed, np.where(proves[:, None], weights, 0)
    )
