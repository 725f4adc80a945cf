"""One step of sequential quadratic programming under constraints of degree two.

The model has the Hessian of the Lagrangian, and is minimised on the tangents with the program's own
barrier. The line search has an exact penalty.
"""

from typing import NamedTuple

import numpy as np

from pyoptprog.engines.numpy.constrained import THIN, minimise_within
from pyoptprog.engines.numpy.curved.region import Curved, Values
from pyoptprog.engines.numpy.energies import Energy, Model, Point
from pyoptprog.engines.numpy.newton import EPS, norm, put, take
from pyoptprog.engines.protocol import Stopping

# What is added in turn to a Hessian that is not definite, as multiples of the constraints'
# curvature: a term across the active constraints, which leaves the step as it is, and a shift.
_CONVEXIFICATIONS = ((4, 0), (1e3, 0), (1e6, 0), (1e3, 1 / 64), (1e3, 1 / 8), (1e3, 1))
_MOST_MODEL_STEPS = 50
# A barrier this stiff acts as an equality.
_STIFF = 1e7


class Duals(NamedTuple):
    """What the last model says of each constraint, in its stated units.

    `stiffness` is the barrier's curvature: 0 where a constraint is inactive, and infinite where it
    is active. `shifted` tells for each sample whether the model had to be made convex.
    """

    multipliers: np.ndarray
    penalties: np.ndarray
    stiffness: np.ndarray
    shifted: np.ndarray


class Step(NamedTuple):
    """The share of the step that was taken, or NaN if the tangents left no point."""

    length: np.ndarray
    error: np.ndarray
    fell: np.ndarray


def take_step(
    energy: Energy,
    z: np.ndarray,
    region: Curved,
    point: Point,
    duals: Duals,
    barrier: float,
    tol: float,
    least_error: np.ndarray,
) -> Step:
    """Move `point` and `duals` in place. `least_error` is the smallest error so far."""
    here = region.at(point.y)
    H, augmentations = _convex_hessian(energy, region, point, here, duals)
    packed = np.hstack([point.y, point.gradient, H.reshape(len(H), -1)])
    tangents = region.tangents(point.y)
    stop = Stopping(tol / 4, _MOST_MODEL_STEPS)
    model = Model(point.y.shape[1])
    found = minimise_within(model, packed, point.y, tangents, barrier, stop, point.y.dtype)
    step, lengths = found.y - point.y, tangents[1]
    change = np.matvec(here.jacobian, step)
    predicted = here.c + change

    slacks = region.slacks(predicted)
    soft = (barrier > 0) & (slacks.min(axis=0) > THIN * lengths) & (slacks < np.inf)
    soft &= region.lower < region.upper
    active = ~soft.any(axis=0) & ((found.multipliers != 0) | (region.lower == region.upper))
    forces = np.where(soft, barrier / slacks, 0)
    needed = 2 * np.maximum(abs(found.multipliers), forces.max(axis=0))
    # Powell's rule lets a penalty fall again, but slowly.
    penalties = duals.penalties[:] = np.maximum(needed, (duals.penalties + needed) / 2)
    duals.multipliers[:] = found.multipliers + active * augmentations * change
    duals.stiffness[:] = np.where(active, np.inf, (forces**2).sum(axis=0) / (barrier or 1))

    def merit(f: np.ndarray, c: np.ndarray) -> np.ndarray:
        """The barrier goes on straight once it is as steep as the penalty."""
        room, knee = region.slacks(c), np.where(soft, barrier / penalties, 0)
        logarithms = np.where(soft, np.log(np.maximum(room, knee)), 0)
        return f + (penalties * np.maximum(knee - room, 0) - barrier * logarithms).sum(axis=(0, 2))

    def error(trial: Point, there: Values) -> np.ndarray:
        """`trial` is optimal for a gradient and for bounds that differ by this much."""
        residual = trial.gradient + np.vecmat(duals.multipliers, there.jacobian)
        missed, D = abs(there.c - predicted), duals.stiffness * lengths**2
        moves = np.where(D > _STIFF, 2, np.sqrt(D)) * missed
        moves = np.where(D > 0, moves, np.minimum(abs(region.excess(there.c)), missed))
        return norm(residual) + norm(moves / lengths)

    before = merit(point.f, here.c)
    promised = np.maximum(before - merit(point.f + np.vecdot(point.gradient, step), predicted), 0)
    noise = 8 * EPS * (1 + abs(before)) + np.vecdot(penalties, here.errors)
    length = np.where(np.isfinite(step).all(axis=1), 1.0, np.nan)
    trying, fell, start = length == 1, np.zeros(len(z), bool), point.y.copy()
    correction = np.zeros(step.shape)
    for attempt in range(60):
        trial = energy.at(z, start + length[:, None] * (step + length[:, None] * correction))
        there = region.at(trial.y)
        rise = merit(trial.f, there.c) - before
        good = rise <= noise - 1e-4 * length * promised
        # Near a solution, curvature can make a good step raise the merit: Maratos's effect.
        good |= (length == 1) & (error(trial, there) <= np.minimum(least_error, 1) / 2)
        put(point, good & trying, take(trial, good & trying))
        fell |= good & trying & (rise < -noise)
        trying &= ~good
        if not trying.any():
            break
        if attempt == 0:
            correction = _correction(H, here, duals.stiffness, there.c - predicted)
        else:
            length[trying] /= 2
    length[trying] = 0
    left = error(point, region.at(point.y)) + found.error_bound + (1 - length) * norm(step)
    return Step(length, left, fell)


def _correction(
    H: np.ndarray, here: Values, stiffness: np.ndarray, missed: np.ndarray
) -> np.ndarray:
    """The model's cheapest move that undoes what the tangents `missed`. It bends the search."""
    J = here.jacobian
    most = _STIFF * abs(H).max(axis=(1, 2))[:, None] / np.vecdot(J, J)
    weights = np.nan_to_num(np.minimum(stiffness, most), posinf=0)
    K = np.nan_to_num(H + J.mT @ (weights[..., None] * J))
    move = -np.matvec(np.linalg.pinv(K, hermitian=True), np.vecmat(weights * missed, J))
    return np.where(np.isfinite(move), move, 0)


def _convex_hessian(
    energy: Energy, region: Curved, point: Point, values: Values, duals: Duals
) -> tuple[np.ndarray, np.ndarray]:
    """The model's Hessian, and the weight with which each normal's square was added to it."""
    Q = region.curvature(duals.multipliers)
    bend = abs(Q).sum(axis=2).max(axis=1, keepdims=True)
    W = energy.hessian(point.weights) + Q
    H, augmentations = W.copy(), np.zeros(values.c.shape)
    squares = np.vecdot(values.jacobian, values.jacobian)
    samples = np.arange(len(H))
    duals.shifted[:] = False
    for across, shift in _CONVEXIFICATIONS:
        least = np.linalg.eigvalsh(np.nan_to_num(H[samples]))[:, 0]
        if not len(samples := samples[least <= Model.least_curvature]):
            break
        # Under a barrier this term does slow the steps, so it stays below the barrier's own.
        wanted = across * bend / np.where(squares > 0, squares, 1)
        weights = augmentations[samples] = np.minimum(wanted, 0.9 * duals.stiffness)[samples]
        J = values.jacobian[samples]
        H[samples] = W[samples] + J.mT @ (weights[..., None] * J)
        H[samples] += shift * bend[samples, None] * np.eye(H.shape[1])
        duals.shifted[samples] = shift > 0
    return H, augmentations
