"""Minimising an energy within each sample's curved region, from start to end."""

import numpy as np

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.engines.numpy.constrained import THIN, minimise_within
from pyoptprog.engines.numpy.curved.region import Curved
from pyoptprog.engines.numpy.curved.restoration import restore, scatter
from pyoptprog.engines.numpy.curved.rounding import round_curved
from pyoptprog.engines.numpy.curved.steps import Duals, take_step
from pyoptprog.engines.numpy.energies import Energy, Point
from pyoptprog.engines.numpy.newton import EPS, Outcome, Progress, norm, put, take
from pyoptprog.engines.protocol import Stopping
from pyoptprog.engines.solution import Status

# The products come in once the minimiser without them is known this closely.
_FIRST_TOLERANCE = 1e-3
# The error of a point that no step has measured. Infinity would stop the steps.
_UNKNOWN = 1e300
# A step that is cut below this share, at an infeasible point, calls for restoration.
_SHORTEST_STEP = 1e-2
# A point that may be a saddle is left this many times, by up to this far in each variable.
_ESCAPES, _ESCAPE_RADIUS = 3, 0.1


def minimise_curved(
    energy: Energy,
    z: np.ndarray,
    y0: np.ndarray,
    region: Curved,
    barrier: float,
    stop: Stopping,
    dtype: np.dtype,
) -> Outcome:
    """As `minimise_within`. The error bound is infinite unless the constraints are convex."""
    linear = region.without_products().tangents(y0)
    first_stop = stop._replace(tol=_FIRST_TOLERANCE)
    outcome = minimise_within(energy, z, y0, linear, barrier, first_stop, np.dtype(float))
    if len(samples := np.flatnonzero(np.isfinite(outcome.y).all(axis=1))):
        # Without a given start, the energy thus chooses among the local minimisers.
        start = np.where(y0.any(axis=1, keepdims=True), y0, outcome.y)[samples]
        found = _minimise(energy, z[samples], start, region[samples], barrier, stop, eps_of(dtype))
        put(outcome, samples, found)
    return outcome


def _minimise(
    energy: Energy,
    z: np.ndarray,
    start: np.ndarray,
    region: Curved,
    barrier: float,
    stop: Stopping,
    eps: float,
) -> Outcome:
    point, progress = energy.at(z, start), Progress(len(z), stop)
    # A disc of radius zero has no tangent at its only point, and so the steps get a tiny one.
    duals, verdict = _descend(energy, z, region.widened(THIN), point, barrier, progress)
    status = progress.status
    y = round_curved(region, np.where(status[:, None] == Status.CONVERGED, point.y, np.nan), eps)
    if len(samples := np.flatnonzero(np.isnan(y[:, 0]) & (verdict == Status.CONVERGED))):
        status[samples[status[samples] == Status.CONVERGED]] = Status.STALLED
        restored, proofs, verdict[samples] = restore(region[samples], point.y[samples])
        restored[verdict[samples] != Status.CONVERGED] = np.nan
        y[samples] = round_curved(region[samples], restored, eps)
        empty = verdict[samples] == Status.INFEASIBLE
        duals.multipliers[samples[empty]] = proofs[empty]
    lost = np.isnan(y[:, 0])
    status[lost] = np.where(verdict[lost] == Status.INFEASIBLE, Status.INFEASIBLE, Status.STALLED)
    status[(status == Status.CONVERGED) & duals.shifted] = Status.DEGENERATE
    duals.multipliers[lost & (status != Status.INFEASIBLE)] = 0

    is_bounded = ~lost & (progress.bound < _UNKNOWN)
    is_bounded[is_bounded] = region[is_bounded].is_convex()
    bound = np.where(is_bounded, progress.bound + norm(y - point.y), np.inf)
    objective = energy.at(z, y).f + barrier * _barrier(region, y)
    return Outcome(y, objective, progress.iterations, status, bound, duals.multipliers)


def _descend(
    energy: Energy, z: np.ndarray, region: Curved, point: Point, barrier: float, progress: Progress
) -> tuple[Duals, np.ndarray]:
    """Take steps until each sample stops. The verdict is `CONVERGED`, or why it has no point."""
    count, n = point.y.shape
    duals = Duals._make([*np.zeros((3, *region.lower.shape)), np.zeros(count, bool)])
    verdict, escapes = np.full(count, Status.CONVERGED), np.zeros(count, int)
    error, fell = np.full(count, _UNKNOWN), np.zeros(count, bool)

    def start_afresh(samples: np.ndarray, y: np.ndarray) -> None:
        put(point, samples, energy.at(z[samples], y))
        for array in duals:
            array[samples] = 0
        error[samples] = progress.least[samples] = _UNKNOWN

    while progress.goes_on(*(array[progress.samples] for array in (point.f, error, fell))):
        samples = progress.samples
        own, now, own_duals = region[samples], take(point, samples), take(duals, samples)
        least = progress.least[samples]
        step = take_step(energy, z[samples], own, now, own_duals, barrier, progress.tol, least)
        put(point, samples, now)
        put(duals, samples, own_duals)
        error[samples], fell[samples] = step.error, step.fell

        outside = own.is_clearly_outside(now.y)
        stuck = ~np.isfinite(step.error) | ((step.length < _SHORTEST_STEP) & outside)
        if len(restoring := samples[stuck]):
            y, proofs, verdict[restoring] = restore(region[restoring], point.y[restoring])
            start_afresh(restoring, y)
            failed = verdict[restoring] != Status.CONVERGED
            duals.multipliers[restoring[failed]] = proofs[failed]
            error[restoring[failed]] = np.nan
        settled = error[samples] <= max(progress.tol, EPS**0.5)
        if len(saddles := samples[settled & own_duals.shifted & (escapes[samples] < _ESCAPES)]):
            escapes[saddles] += 1
            start_afresh(saddles, point.y[saddles] + _ESCAPE_RADIUS * scatter(escapes[saddles], n))
    return duals, verdict


def _barrier(region: Curved, y: np.ndarray) -> np.ndarray:
    """`-Σ log slack` over the inequalities. A linear one has a normal of length one."""
    c, _, jacobian = region.at(y)
    lengths = norm(jacobian)
    units = np.where(region.terms.curved | (lengths == 0), 1, lengths)
    slacks = region.slacks(c) / units
    counts = (region.lower < region.upper) & (slacks > 0) & (slacks < np.inf)
    return -np.log(np.where(counts, slacks, 1)).sum(axis=(0, 2))
