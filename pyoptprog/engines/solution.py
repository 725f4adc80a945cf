"""What solving a program returns."""

import warnings
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog import storage
from pyoptprog.constraints.audit import describe_conflict
from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.intervals import Intervals


class Status(IntEnum):
    """Why a solver stopped on a sample."""

    CONVERGED = 0
    """The solver's test of optimality passed."""
    MAX_ITER = 1
    """`max_iter` came first."""
    STALLED = 2
    """Progress stopped before `tol` was reached. Outputs are NaN if no point was feasible."""
    NON_FINITE = 3
    """The energy or its gradient overflowed."""
    DEGENERATE = 4
    """A true minimiser, at which the derivative is not unique."""
    COMPLETED = 5
    """A fixed number of steps ran, and the result is finite."""
    INFEASIBLE = 6
    """No point meets the constraints, or a bound cannot be computed. The outputs are NaN."""
    UNBOUNDED = 7
    """The objective of `solve_qp` falls for ever. The outputs are NaN."""


STATUSES = np.array(sorted(Status), object)
"""Each `Status`, at the index of its number."""
SOLVED = (Status.CONVERGED, Status.DEGENERATE, Status.COMPLETED)


@dataclass(frozen=True, eq=False)
class Solution:
    """The result of `solve`, with one entry for each sample.

    `error_bound` bounds the distance from `y` to the true minimiser, and is `inf` for a program
    that is not strongly convex or not smooth, or under constraints that are not convex.

    `multipliers` has a column for each constraint, in the order stated, and then one for each
    output if any were `known`. A multiplier is the fall of the objective for each unit that its
    bound rises: positive at an upper bound, and negative at a lower one. In an infeasible sample
    they are the weights under which the constraints in conflict cancel.
    """

    y: np.ndarray
    objective: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    converged: np.ndarray
    error_bound: np.ndarray
    # One for each layer. Only the engine that made them can tell their parts.
    _states: tuple[np.ndarray, ...] = field(default=(), repr=False)
    _engine: str = field(default="native", repr=False)
    multipliers: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)), repr=False)
    _regions: Regions | None = field(default=None, repr=False)

    @property
    def regions(self) -> Regions | None:
        """The samples' feasible regions, if the last layer had constraints or known outputs."""
        return self._regions

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(storage.migrate_solution(state))


def has_no_point(solution: Solution) -> np.ndarray:
    """Whether each sample's outputs are NaN because no point of its region was found."""
    given_up = (solution.status == Status.INFEASIBLE) | (solution.status == Status.STALLED)
    return given_up & np.isnan(solution.y[:, 0])


def largest_units(regions: Regions) -> Any:
    """The most by which going to the stated units multiplies each sample's error."""
    return np.max(np.atleast_2d(regions.target_units()), axis=1)


def in_stated_units(solution: Solution, tol: float | None) -> Solution:
    """A solution whose `y` is in its samples' own units, and which the user wants within `tol`."""
    regions = solution.regions
    if regions is None or regions.compiled.row_scale is None:
        return solution
    y = regions.to_stated_units(solution.y)
    rounding = 10 * np.finfo(float).eps * np.hypot.reduce(np.nan_to_num(y), axis=1)
    bound = solution.error_bound * largest_units(regions) + rounding
    # The solver's tolerance was that of the largest sample, which a smaller one need not meet.
    met = bound <= (tol or 0)
    return replace(
        solution,
        y=y,
        error_bound=bound,
        status=np.where(met & ~solution.converged, STATUSES[[Status.CONVERGED]], solution.status),
        converged=solution.converged | met,
        multipliers=solution.multipliers / regions.bound_units(),
        _regions=regions.as_stated(),
    )


def clipped(solution: Solution, intervals: Intervals) -> Solution:
    """`solution` with its `y` moved into the `intervals`, which makes no error larger."""
    return replace(
        solution,
        y=intervals.clip(solution.y),
        status=np.where(intervals.empty, STATUSES[[Status.INFEASIBLE]], solution.status),
        converged=solution.converged & ~intervals.empty,
        error_bound=np.where(intervals.empty, np.inf, solution.error_bound),
        multipliers=intervals.multipliers(solution.y),
        _regions=intervals.regions,
    )


class Failures(NamedTuple):
    """How many of some `samples` were not solved, and in words the `first` infeasible one."""

    samples: int = 0
    unconverged: int = 0
    infeasible: int = 0
    first: str = ""
    lost: int = 0
    """Those without outputs, for which neither a point nor a proof that there is none was found."""

    @classmethod
    def of(cls, solution: Solution) -> "Failures":
        samples = len(solution.converged)
        if not (failed := samples - int(np.count_nonzero(solution.converged))):
            return cls(samples)
        lost = int(np.count_nonzero((solution.status == Status.STALLED) & has_no_point(solution)))
        if not len(infeasible := np.flatnonzero(solution.status == Status.INFEASIBLE)):
            return cls(samples, failed - lost, lost=lost)
        index, first = infeasible[0], f"row {infeasible[0]}"
        if solution.regions:
            first = describe_conflict(solution.regions, index, solution.multipliers[index])
        return cls(samples, failed - len(infeasible) - lost, len(infeasible), first, lost)

    def joined(self, later: "Failures") -> "Failures":
        return Failures(
            self.samples + later.samples,
            self.unconverged + later.unconverged,
            self.infeasible + later.infeasible,
            self.first or later.first,
            self.lost + later.lost,
        )

    def warn(self, stacklevel: int = 3) -> None:
        self.warn_infeasible("their outputs are NaN", stacklevel + 1)
        if self.unconverged:
            warnings.warn(
                f"{self.unconverged} of {self.samples} rows did not converge; the solution's "
                "status says why. Raise tol or max_iter, use float64, or scale the inputs.",
                ConvergenceWarning,
                stacklevel=stacklevel,
            )

    def warn_infeasible(self, consequence: str, stacklevel: int, rows: str = "rows") -> None:
        if self.infeasible:
            warnings.warn(
                f"{self.infeasible:,} of {self.samples:,} {rows} are infeasible, so {consequence}. "
                f"The first is {self.first}",
                stacklevel=stacklevel,
            )
        if self.lost:
            warnings.warn(
                f"for {self.lost:,} of {self.samples:,} {rows} no point was found that meets the "
                f"constraints, so {consequence}. Their status is STALLED: nothing proves that "
                "there is no such point.",
                stacklevel=stacklevel,
            )


def warn_wrong_gradients(failed: np.ndarray) -> None:
    if failed.any():
        warnings.warn(
            f"the gradients of {failed.sum()} of {len(failed)} rows may be wrong: their "
            "forward or backward solve did not converge. Use float64, or scale the inputs.",
            ConvergenceWarning,
            stacklevel=3,
        )
