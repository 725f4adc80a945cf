"""The minimiser of a small `TermSum` under limits, in decimal arithmetic of 60 digits."""

import decimal
from typing import Any

import numpy as np

DIGITS = 60
"""The precision that the caller must give its decimal context."""
# Rows that are this close to dependent differ only by the rounding of their entries.
_DEPENDENT = 1e-13


def precise(values: Any) -> np.ndarray:
    return np.frompyfunc(decimal.Decimal, 1, 1)(np.asarray(values, float).astype(object))


def _derivatives(params: dict, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian, for the activation q."""
    A = params["A"]
    h = A @ y + params["B"] @ x + params["b"]
    curvature = np.exp(np.minimum(h, precise(0)))
    return A.T @ (curvature + np.maximum(h, 0)) + y, A.T * curvature @ A + np.eye(len(y), dtype=int)


def _eliminate(K: np.ndarray, r: np.ndarray) -> np.ndarray:
    M = np.c_[K, r]
    for j in range(len(M)):
        pivot = j + abs(M[j:, j]).argmax()
        M[[j, pivot]] = M[[pivot, j]]
        own = M[j, j:] / M[j, j]
        M[:, j:] -= np.outer(M[:, j], own)
        M[j, j:] = own
    return M[:, -1]


def _independent(G: np.ndarray, rows: Any) -> list[int]:
    kept, basis = list[int](), G[:0]
    for row in rows:
        left = G[row] - basis.T @ (basis @ G[row])
        if (length := (left @ left).sqrt()) > _DEPENDENT:
            kept, basis = [*kept, row], np.r_[basis, [left / length]]
    return kept


def _with_exact_repeats(G: np.ndarray, h: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Across a very thin slab, the tilt that rounding gives a repeat would steer the barrier."""
    exact, rough = G.copy(), G.astype(float)
    for i, row in enumerate(rough):
        for sign in (1, -1):
            for j in np.flatnonzero(abs(sign * rough[:i] - row).max(axis=1) < 1e-15)[:1]:
                exact[i] = sign * exact[j]
    return [exact, h + (exact - G) @ y]


def _rounding(G: np.ndarray, h: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (abs(G) @ abs(y) + abs(h)) * precise(32 * np.finfo(float).eps) + precise(1e-40)


def _is_unopposed(G: np.ndarray, row: int, held: np.ndarray) -> bool:
    """Whether a point can step inside this limit and stay on the others that are `held`."""
    return row in _independent(G, [*(other for other in np.flatnonzero(held) if other != row), row])


def minimiser(
    params: dict, x: np.ndarray, start: np.ndarray, region: tuple, barrier: float
) -> np.ndarray | None:
    """The point that meets the conditions of optimality, or None if the search from `start` fails.

    `region` is `G y <= h` with rows of length one, and which of them are equalities. Without a
    barrier the active limits are searched for. With one, those without room are held.
    """
    G, h, equal = region
    params, x, y = {name: precise(a) for name, a in params.items()}, precise(x), precise(start)
    n, weight, (G, h) = len(y), precise(barrier), _with_exact_repeats(G, h, y)
    rounding = _rounding(G, h, y)
    tight = equal | (h - G @ y <= rounding)
    rows = _independent(G, np.flatnonzero(tight)[np.argsort(~equal[tight], kind="stable")])
    if barrier and len(rows) == tight.sum() > equal.sum():
        # Independent limits cannot pinch each other, so there is room inside them.
        C, room = G[rows], np.where(equal, 0, rounding)[rows]
        inside = y + C.T @ _eliminate(C @ C.T, (h - G @ y)[rows] - room)
        if (h - G @ inside > 0)[~equal].all():
            y, tight, rows = inside, equal, list(np.flatnonzero(equal))
    free = ~tight & (barrier > 0)
    for _ in range(60):
        (gradient, H), slack = _derivatives(params, x, y), h - G @ y
        F, C = G[free] / slack[free, None], G[rows]
        K = np.block([[H + weight * F.T @ F, C.T], [C, precise(np.zeros((len(rows),) * 2))]])
        step = _eliminate(K, np.r_[-gradient - weight * F.sum(axis=0), slack[rows]])
        move, pushes, closing = step[:n], np.where(equal[rows], 0, step[n:]), F @ step[:n]
        y = y + move / max(1, 2 * closing.max(initial=0))
        if abs(move).max() > 1e-20 or abs(closing).max(initial=0) > 1e-6:
            continue
        excess = np.where(equal, abs(G @ y - h), G @ y - h)
        if barrier:
            # A poor start can hold a limit that the barrier would keep `weight / push` away.
            loose = ~equal[rows] & (pushes * _rounding(G, h, y)[rows] < weight)
            wrong = any(_is_unopposed(G, row, tight) for row in np.array(rows, int)[loose])
            return y if (excess <= rounding).all() and not wrong else None
        if pushes.min(initial=0) < -1e-18:
            del rows[pushes.argmin()]
        elif (excess <= 1e-30).all():
            return y
        elif (added := int(excess.argmax())) in _independent(G, [*rows, added]):
            rows.append(added)
        else:
            # The new limit takes the place of the first one whose push it makes needless.
            shares = np.where(equal[rows], 0, _eliminate(C @ C.T, C @ G[added]))
            able = np.flatnonzero(shares > _DEPENDENT)
            if equal[added] or not len(able):
                return y if (excess <= rounding).all() else None
            rows[able[(pushes[able] / shares[able]).argmin()]] = added
    return None
