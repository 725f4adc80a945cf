"""The set of points that constraints allow, with a point inside it."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from pyoptprog.constraints.rows import Rows
from pyoptprog.constraints.stated import Constraint


class FeasibleSet(NamedTuple):
    """`G @ y <= h` and `Q @ (y - centre) = 0`, where the rows of `Q` are orthonormal."""

    G: sparse.csr_array
    h: np.ndarray
    Q: np.ndarray
    centre: np.ndarray


def feasible_set(constraints: Sequence[Constraint], outputs: int, hidden: int) -> FeasibleSet:
    """The set over the outputs and then the hidden variables, or ValueError."""
    return _feasible_set(pickle.dumps(constraints), outputs, hidden)


# SciPy's constraints are mutable and have no hash, so their bytes are the key.
@functools.lru_cache(maxsize=32)
def _feasible_set(constraints: bytes, outputs: int, hidden: int) -> FeasibleSet:
    rows = Rows.joined(pickle.loads(constraints), outputs)
    equal, empty = rows.lower == rows.upper, np.diff(rows.matrix.indptr) == 0
    if (empty & ((rows.lower > 0) | (rows.upper < 0))).any():
        raise ValueError("the constraints are infeasible: a row of zeros has limits that exclude 0")
    above, below = (np.isfinite(limit) & ~equal & ~empty for limit in (rows.upper, rows.lower))
    G = sparse.vstack([rows.matrix[above], -rows.matrix[below]], format="csr")
    h = np.concatenate([rows.upper[above], -rows.lower[below]])
    basis, nearest = _solve_equalities(rows.matrix[equal].toarray(), rows.lower[equal])
    centre = nearest + _shift_inside(G, h - G @ nearest, basis) if len(h) else nearest
    if not (h - G @ centre > 1e-13 * (abs(G) @ abs(centre) + abs(h))).all():
        raise ValueError(
            "the constraints leave no interior: no point meets the equalities and lies strictly "
            "inside every other limit. State a limit that can only hold exactly as an equality."
        )
    G.resize(len(h), outputs + hidden)
    Q = np.ascontiguousarray(np.pad(basis, [(0, 0), (0, hidden)]))
    return FeasibleSet(G, h, Q, np.pad(centre, (0, hidden)))


def _solve_equalities(E: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span those of `E`, and the shortest solution of `E y = e`."""
    if not len(e):
        return E, np.zeros(E.shape[1])
    U, singular, V = np.linalg.svd(E, full_matrices=False)
    kept = singular > 1e-11 * singular.max()
    nearest = (e @ U[:, kept] / singular[kept]) @ V[kept]
    if abs(E @ nearest - e).max() > 1e-10 * abs(nearest).max(initial=0):
        raise ValueError("the constraints are infeasible: the equalities contradict each other")
    return V[kept], nearest


def _shift_inside(G: Any, h: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """A short `y` with `basis @ y = 0` that is as far inside `G y <= h` as it needs to be."""
    n, zeros = G.shape[1], np.zeros(len(basis))
    # HiGHS's tolerances are absolute, so a small region is enlarged first.
    unit = np.clip(abs(h).max(), 1e-6, 1)
    h = h / unit
    widest = linprog(
        np.r_[np.zeros(n), -1],
        sparse.hstack([G, np.ones((len(h), 1))]),
        h,
        np.c_[basis, zeros],
        zeros,
        bounds=[(None, None)] * n + [(None, 2)],
    )
    if not widest.success or (room := widest.x[-1]) < -1e-7:
        raise ValueError("the constraints are infeasible: no point meets them all")
    shortest = linprog(
        np.ones(2 * n), sparse.hstack([G, -G]), h - room / 2, np.c_[basis, -basis], zeros
    )
    shift = shortest.x[:n] - shortest.x[n:] if shortest.success and room > 1e-5 else widest.x[:n]
    return unit * (shift - basis.T @ (basis @ shift))
