"""Means and spreads over seeds, and the rule that turns them into a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pyoptprog.experiments.definition import Claim

REPRODUCED, EXCEEDED, NOT_REPRODUCED = "reproduced", "exceeded", "not reproduced"
REFUTED, NOT_COMPARABLE = "refuted", "not comparable"
MET, MISSED, NO_VERDICT = "met", "missed", "no verdict"

RULE = (
    "A published figure is reproduced if our mean over the seeds lies within the tolerance of it, "
    "which is one percentage point unless stated. It is exceeded if our mean is better by more "
    "than that, and not reproduced if it is worse by more.",
    "A bound is reproduced if our mean keeps it. A claim that one model beats another is "
    "reproduced if the difference of their means is more than twice its standard error.",
    "Either is refuted if our mean is on the wrong side by more than twice its standard error, "
    "whether that is good news or bad. In between, it is not reproduced.",
    "A time on another machine is shown beside ours, and is not comparable.",
    "A goal is this project's and not the thesis's. It is met or missed by the same tests.",
    "A claim gets no verdict if one of its runs failed or was not run, or the run was quick.",
)

# This relative margin keeps rounding errors from moving a mean across a bound that it lies on.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """`spread` is the standard deviation over seeds, and `error` the mean's standard error."""

    mean: float
    spread: float | None = None
    error: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if len(values) == 1:
            return cls(values[0])
        spread = statistics.stdev(values)
        return cls(statistics.fmean(values), spread, spread / math.sqrt(len(values)))

    def minus(self, other: "Estimate") -> "Estimate":
        error = math.hypot(self.error, other.error)
        return Estimate(self.mean - other.mean, error or None, error)

    def over(self, other: "Estimate") -> "Estimate | None":
        return Estimate(self.mean / other.mean) if other.mean else None


def judge(claim: Claim, ours: Estimate) -> str:
    """The verdict on `claim`. With `versus`, `ours` is the difference or the ratio."""
    if not claim.comparable:
        return NOT_COMPARABLE
    sign = 1 if claim.better == "higher" else -1
    # `lead` is how far the mean lies on the side of the claim.
    if claim.published is not None:
        lead = sign * (ours.mean - claim.published)
        margin = claim.tolerance + _ROUNDING * abs(claim.published)
        if lead > margin and not claim.goal:
            return EXCEEDED
        holds = lead >= -margin
    elif claim.at_least is not None:
        lead = ours.mean - claim.at_least
        holds = lead >= -_ROUNDING * abs(claim.at_least)
    elif claim.at_most is not None:
        lead = claim.at_most - ours.mean
        holds = lead >= -_ROUNDING * abs(claim.at_most)
    else:
        lead = sign * ours.mean
        holds = lead > 2 * ours.error
    if claim.goal:
        return MET if holds else MISSED
    if holds:
        return REPRODUCED
    return REFUTED if claim.published is None and -lead > 2 * ours.error else NOT_REPRODUCED
