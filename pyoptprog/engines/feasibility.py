"""Each sample's limits as the sides of a region, and whether that region has a point, in NumPy."""

import numpy as np

from pyoptprog.constraints.precision import DOUBLE, LimitErrors, relative_error
from pyoptprog.constraints.regions import Regions
from pyoptprog.engines.nearest import Sides, is_bound, nearest, net
from pyoptprog.engines.newton import EPS, norm, put, take
from pyoptprog.engines.solution import Status

FAINT_WEIGHT = 1e-10
"""A side whose weight in a proof is below this share of the largest takes no part in it."""


def sides_of(regions: Regions, variables: int) -> tuple[Sides, np.ndarray, np.ndarray]:
    """`normalised_sides` of the limits on a program's variables, which begin with its outputs."""
    rules, limits = regions.rules, regions.limits()
    G, outputs = np.zeros((len(regions), len(rules), variables)), len(rules.scale)
    G[:, :, :outputs] = rules.scaled.toarray()
    columns = rules.matrix.indices[rules.varying]
    G[:, rules.varying_rows, columns] = limits.coefficients * rules.scale[columns]
    origin = np.r_[rules.origin, np.zeros(variables - outputs)]
    return normalised_sides(G, limits.lower, limits.upper, regions.errors(), origin)


def normalised_sides(
    A: np.ndarray, lower: np.ndarray, upper: np.ndarray, errors: LimitErrors, origin: np.ndarray
) -> tuple[Sides, np.ndarray, np.ndarray]:
    """The sides of `lower <= A (y + origin) <= upper`, with normals of length one.

    Also returns the former length of each normal, and the error of each side's limit.
    """
    lengths = norm(A)
    lengths[lengths == 0] = 1
    G = A / lengths[..., None]
    shift, blur = G @ origin, 4 * EPS * (abs(G) @ abs(origin))
    lower, upper = lower / lengths - shift, upper / lengths - shift
    lower_error, upper_error = errors.lower / lengths, errors.upper / lengths
    # Limits that cross only by rounding meet, each moving in proportion to its error.
    crossing, both = np.where(lower > upper, lower - upper, 0), lower_error + upper_error
    # A limit that nothing meets, or that is NaN, becomes its sample's only one: 0 <= -1.
    broken = crossing > both + 4 * blur + 16 * EPS * abs(lower)
    broken |= ~((lower < np.inf) & (upper > -np.inf))
    lower = lower - crossing * lower_error / np.where(both > 0, both, 1)
    upper = np.where(crossing > 0, lower, upper)
    lower[broken.any(axis=1)], upper[broken.any(axis=1)] = -np.inf, np.inf
    G[broken], upper[broken], blur[broken], upper_error[broken] = 0, -1, 0, 0
    h = np.hstack([upper, -lower])
    sides = Sides(G, h, np.zeros(h.shape), np.tile(blur, 2))
    return sides, lengths, np.hstack([upper_error, lower_error])


def find_points(sides: Sides, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`nearest` to zero, where limits that conflict by no more than their `errors` give way.

    A proof of emptiness is a weighted sum of sides whose normals cancel, and its *margin* is by how
    much their limits do not. If the margin is within the same sum of the errors, those sides move
    outward until the proof is void, and the search is repeated. Where that finds a point, `sides.h`
    is left as close to the stated limits as the point allows.
    """
    found = nearest(np.zeros(sides.G.shape[::2]), sides)
    (y, weights, status), widened = found, sides._replace(h=sides.h.copy())
    # The share of its error by which a side moves. It grows, so that the loop ends.
    rows, shares = np.flatnonzero(status == Status.INFEASIBLE), np.full(len(y), 1 / 64)
    doubted = rows
    for _ in range(20 + 2 * sides.h.shape[1]):
        if not len(rows):
            break
        stated, proof = take(sides, rows), weights[rows]
        involved = proof > FAINT_WEIGHT * proof.max(axis=1, keepdims=True)
        terms = np.tile(np.matvec(abs(stated.G), abs(y[rows])), 2)
        # Between nearly parallel sides the search goes far away, where the terms mean nothing.
        terms = np.minimum(terms, 100 * -stated.h.min(axis=1, keepdims=True, initial=0))
        allowances = involved * (errors[rows] + ~is_bound(stated) * relative_error(DOUBLE) * terms)
        margin = -np.vecdot(proof, np.where(involved, stated.h, 0))
        allowed = np.vecdot(proof, allowances)
        shares[rows] = np.minimum(2 * np.fmax(shares[rows], margin / allowed), 2)
        moved = np.maximum(widened.h[rows], stated.h + shares[rows, None] * allowances)
        gives = (margin <= allowed) & (moved > widened.h[rows]).any(axis=1)
        if not len(rows := rows[gives]):
            break
        widened.h[rows] = moved[gives]
        for whole, part in zip(found, nearest(0 * y[rows], take(widened, rows)), strict=True):
            whole[rows] = part
        rows = rows[status[rows] == Status.INFEASIBLE]
    if len(rows := doubted[status[doubted] == Status.CONVERGED]):
        y[rows], adopted = _adopted(take(sides, rows), take(widened, rows), y[rows])
        put(sides, rows, adopted)
    return found


def _adopted(stated: Sides, widened: Sides, y: np.ndarray) -> tuple[np.ndarray, Sides]:
    """The point `y` of the `widened` region, and the `stated` sides moved only as far as it needs.

    Bounds must hold exactly, so the point first goes within them, and the other sides take up the
    difference. The second round decides between bounds that conflict with each other.
    """
    for sides in (stated, widened):
        y = np.clip(y, *box(sides.G, np.where(is_bound(sides), sides.h, np.inf)))
    values, is_equality = stated.values(y), np.tile(net(stated.h, 1) == 0, 2)
    return y, stated._replace(h=np.where(is_equality, values, np.maximum(stated.h, values)))


def box(G: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each variable may be. Only bounds have finite `edges`."""
    upper, lower = np.hsplit(edges[..., None], 2)
    most = np.where(G > 0, upper, np.where(G < 0, lower, np.inf)).min(axis=1, initial=np.inf)
    least = np.where(G > 0, lower, np.where(G < 0, upper, np.inf)).min(axis=1, initial=np.inf)
    return 0 - least, most + 0
