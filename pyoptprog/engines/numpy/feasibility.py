"""Each sample's constraints as inequalities of unit normal, and a point that meets them."""

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.rounding_errors import DOUBLE, BoundErrors, relative_error
from pyoptprog.engines.numpy.nearest import Inequalities, is_bound, nearest, net, twice
from pyoptprog.engines.numpy.newton import EPS, norm, put, take
from pyoptprog.engines.solution import Status

NEGLIGIBLE_WEIGHT = 1e-10
"""Below this share of the largest, a weight in a proof of emptiness counts as zero."""

Normalised = tuple[Inequalities, np.ndarray, np.ndarray]
"""Inequalities, the former length of each normal, and the rounding error of each bound."""


def inequalities_of(regions: Regions, variables: int) -> Normalised:
    """The `normalised` linear regions of a program's variables, which begin with its outputs."""
    compiled, bounds = regions.compiled, regions.bounds()
    outputs, targets = len(compiled.scale), compiled.varying_columns
    G = np.zeros((len(regions), len(compiled), variables))
    G[:, :, :outputs] = compiled.scaled.toarray()
    G[:, compiled.varying_rows, targets] = bounds.coefficients * compiled.scale[targets]
    origin = np.r_[compiled.origin, np.zeros(variables - outputs)]
    return normalised(G, bounds.lower, bounds.upper, regions.errors(), origin)


def normalised(
    A: np.ndarray, lower: np.ndarray, upper: np.ndarray, errors: BoundErrors, origin: np.ndarray
) -> Normalised:
    """The inequalities of `lower <= A (y + origin) <= upper`, with normals of length one."""
    lengths = norm(A)
    lengths[lengths == 0] = 1
    G = A / lengths[..., None]
    shift = G @ origin
    shift_error = 4 * EPS * (abs(G) @ abs(origin))
    lower, upper = lower / lengths - shift, upper / lengths - shift
    lower_error, upper_error = errors.lower / lengths, errors.upper / lengths
    # Bounds that cross only by rounding meet, each moving in proportion to its error.
    crossing = np.where(lower > upper, lower - upper, 0)
    both = lower_error + upper_error
    # A bound that nothing meets, or that is NaN, becomes its sample's only one: 0 <= -1.
    broken = crossing > both + 4 * shift_error + 16 * EPS * abs(lower)
    broken |= ~((lower < np.inf) & (upper > -np.inf))
    lower = lower - crossing * lower_error / np.where(both > 0, both, 1)
    upper = np.where(crossing > 0, lower, upper)
    lower[broken.any(axis=1)], upper[broken.any(axis=1)] = -np.inf, np.inf
    G[broken], upper[broken], shift_error[broken], upper_error[broken] = 0, -1, 0, 0
    h = np.hstack([upper, -lower])
    region = Inequalities(G, h, np.zeros(h.shape), twice(shift_error))
    return region, lengths, np.hstack([upper_error, lower_error])


def find_points(
    region: Inequalities, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`nearest` to zero, where bounds that conflict by no more than their `errors` are relaxed.

    A proof of emptiness is a weighted sum of inequalities whose normals cancel, and its *margin* is
    by how much their bounds do not. If the margin is within the same sum of the errors, those
    bounds move outward until the proof is void, and the search is repeated. Where that finds a
    point, `region.h` is left as close to the stated bounds as the point allows.
    """
    found = nearest(np.zeros(region.G.shape[::2]), region)
    y, weights, status = found
    widened = region._replace(h=region.h.copy())
    # The share of its error by which a bound moves. It grows, so that the loop ends.
    shares = np.full(len(y), 1 / 64)
    samples = conflicting = np.flatnonzero(status == Status.INFEASIBLE)
    for _ in range(20 + 2 * region.h.shape[1]):
        if not len(samples):
            break
        stated, proof = take(region, samples), weights[samples]
        involved = proof > NEGLIGIBLE_WEIGHT * proof.max(axis=1, keepdims=True)
        terms = twice(np.matvec(abs(stated.G), abs(y[samples])))
        # Between nearly parallel normals the search goes far away, where the terms mean nothing.
        terms = np.minimum(terms, 100 * -stated.h.min(axis=1, keepdims=True, initial=0))
        summing_errors = ~is_bound(stated) * relative_error(DOUBLE) * terms
        allowances = involved * (errors[samples] + summing_errors)
        margin = -np.vecdot(proof, np.where(involved, stated.h, 0))
        allowed = np.vecdot(proof, allowances)
        shares[samples] = np.minimum(2 * np.fmax(shares[samples], margin / allowed), 2)
        moved = np.maximum(widened.h[samples], stated.h + shares[samples, None] * allowances)
        relaxes = (margin <= allowed) & (moved > widened.h[samples]).any(axis=1)
        if not len(samples := samples[relaxes]):
            break
        widened.h[samples] = moved[relaxes]
        for whole, part in zip(found, nearest(0 * y[samples], take(widened, samples)), strict=True):
            whole[samples] = part
        samples = samples[status[samples] == Status.INFEASIBLE]
    if len(samples := conflicting[status[conflicting] == Status.CONVERGED]):
        y[samples], relaxed = _relaxed(take(region, samples), take(widened, samples), y[samples])
        put(region, samples, relaxed)
    return found


def _relaxed(
    stated: Inequalities, widened: Inequalities, y: np.ndarray
) -> tuple[np.ndarray, Inequalities]:
    """The point `y` of the `widened` region, and the `stated` one relaxed only as it needs.

    Bounds on single variables must hold exactly, so the point is first clipped to them, and the
    other inequalities take up the difference. The second round decides between conflicting bounds.
    """
    for region in (stated, widened):
        y = np.clip(y, *box(region.G, np.where(is_bound(region), region.h, np.inf)))
    values = stated.values(y)
    is_equality = twice(net(stated.h, 1) == 0)
    return y, stated._replace(h=np.where(is_equality, values, np.maximum(stated.h, values)))


def box(G: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each variable may be. Only bounds have finite `edges`."""
    upper, lower = np.hsplit(edges[..., None], 2)
    most = np.where(G > 0, upper, np.where(G < 0, lower, np.inf)).min(axis=1, initial=np.inf)
    least = np.where(G > 0, lower, np.where(G < 0, upper, np.inf)).min(axis=1, initial=np.inf)
    return 0 - least, most + 0
