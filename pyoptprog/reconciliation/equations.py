"""The linear equations that move a point on to its active constraints.

The point nearest to `y` at which the active rows `A` have the values `b` is `y - C A' λ`, where `C`
is the covariance and `A C A' λ = A y - b`. Here each constraint is measured in standard deviations
of its own value, so that this matrix has a unit diagonal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pyoptprog.reconciliation.covariance import Covariance

# Active constraints may depend on each other, so this is added to the diagonal.
_REGULARISATION = 1e-12
_MOST_DENSE_CONSTRAINTS = 1500
_VALUES_AT_ONCE = 2**21

Inverse = Callable[[np.ndarray], np.ndarray]


class Equations(ABC):
    """Those of the constraints in `matrix`, whose values have the standard deviations `lengths`.

    Each constraint has `counts` terms, whose own standard deviations sum to `deviations`.
    """

    def __init__(self, matrix: sparse.csr_array, covariance: Covariance) -> None:
        self.matrix, self.covariance = matrix, covariance
        self.magnitudes = abs(matrix)
        self.counts = np.diff(matrix.indptr)
        # Dividing by a sum first keeps the squares from overflowing.
        self.deviations = self.magnitudes @ covariance.spread
        sums = np.where(self.deviations > 0, self.deviations, 1)
        normals = sparse.diags_array(1 / sums) @ matrix @ sparse.diags_array(covariance.spread)
        loadings = normals @ covariance.factor
        lengths = np.sqrt(normals.power(2) @ covariance.diagonal + (loadings**2).sum(axis=1))
        lengths[lengths == 0] = 1
        self.lengths = lengths * sums
        self._normals = sparse.csr_array(sparse.diags_array(1 / lengths) @ normals)
        self._loadings = loadings / lengths[:, None]

    @abstractmethod
    def solve(self, active: np.ndarray, excess: np.ndarray, softness: Any = 0.0) -> np.ndarray:
        """Each sample's multipliers, which remove the `excess` of its `active` constraints.

        An inequality's `softness` is added to its diagonal, and leaves that times its multiplier.
        """

    def move(self, multipliers: np.ndarray) -> np.ndarray:
        """`C A' λ`, in the units of the series."""
        return self.covariance.correlate(multipliers @ self._normals) * self.covariance.spread

    def _sparse_part(self, constraints: np.ndarray) -> sparse.csr_array:
        """What the covariance's diagonal gives to the matrix. The `_loadings` give the rest."""
        normals = self._normals[constraints]
        product = normals @ sparse.diags_array(self.covariance.diagonal) @ normals.T
        return product + _REGULARISATION * sparse.eye_array(len(constraints))


class DenseEquations(Equations):
    """The constraints that are `always` active are eliminated once, by Cholesky's method.

    A sample then solves a system of only its other active constraints, in the Schur complement.
    """

    def __init__(self, matrix: sparse.csr_array, covariance: Covariance, always: np.ndarray):
        super().__init__(matrix, covariance)
        self._always, self._others = np.flatnonzero(always), np.flatnonzero(~always)
        order = np.r_[self._always, self._others]
        loadings = self._loadings[order]
        gram = self._sparse_part(order).toarray() + loadings @ loadings.T
        count = len(self._always)
        # NumPy has no triangular solve, and SciPy's threads would compete with NumPy's.
        right_sides = np.c_[np.eye(count), gram[:count, count:]]
        solved = np.linalg.solve(np.linalg.cholesky(gram[:count, :count]), right_sides)
        self._inverse_factor, self._coupling = np.hsplit(solved, [count])
        self._schur = gram[count:, count:] - self._coupling.T @ self._coupling

    def solve(self, active: np.ndarray, excess: np.ndarray, softness: Any = 0.0) -> np.ndarray:
        eliminated = excess[:, self._always] @ self._inverse_factor.T
        left = excess[:, self._others] - eliminated @ self._coupling
        softness = np.broadcast_to(softness, excess.shape)[:, self._others]
        own = self._solve_others(active[:, self._others], left, softness)
        multipliers = np.empty(excess.shape)
        multipliers[:, self._others] = own
        multipliers[:, self._always] = (eliminated - own @ self._coupling.T) @ self._inverse_factor
        return multipliers

    def _solve_others(
        self, active: np.ndarray, excess: np.ndarray, softness: np.ndarray
    ) -> np.ndarray:
        """Samples with equally many active constraints are solved as one stack of systems."""
        multipliers = np.zeros(excess.shape)
        counts = active.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for samples in np.array_split(
                alike, 1 + (len(alike) - 1) * count**2 // _VALUES_AT_ONCE
            ):
                places = np.nonzero(active[samples])[1].reshape(-1, count)
                systems = self._schur[places[:, :, None], places[:, None]]
                cells = samples[:, None], places
                systems[:, np.arange(count), np.arange(count)] += softness[cells]
                multipliers[cells] = np.linalg.solve(systems, excess[cells][..., None])[..., 0]
        return multipliers


class SparseEquations(Equations):
    """Each active set gets a sparse factor, which Woodbury's identity corrects for the loadings."""

    def __init__(self, matrix: sparse.csr_array, covariance: Covariance) -> None:
        super().__init__(matrix, covariance)
        # Eliminating short rows first leaves the factor of a hierarchy as sparse as its matrix.
        self._order = np.argsort(self.counts, kind="stable")
        self._last: tuple[bytes, Inverse] | None = None

    def solve(self, active: np.ndarray, excess: np.ndarray, softness: Any = 0.0) -> np.ndarray:
        multipliers = np.zeros(excess.shape)
        softness = np.broadcast_to(softness, excess.shape)
        for samples in equal_rows(np.where(active, softness, -1)):
            constraints = self._order[active[samples[0], self._order]]
            if len(constraints):
                cells = np.ix_(samples, constraints)
                inverse = self._inverse(constraints, softness[samples[0], constraints])
                multipliers[cells] = inverse(excess[cells])
        return multipliers

    def _inverse(self, constraints: np.ndarray, softness: np.ndarray) -> Inverse:
        key, last = constraints.tobytes() + softness.tobytes(), self._last
        if last and last[0] == key:
            return last[1]
        matrix = (self._sparse_part(constraints) + sparse.diags_array(softness)).tocsc()
        factor = splu(matrix, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        loadings = self._loadings[constraints]
        solved = factor.solve(loadings)
        core = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ solved)

        def inverse(rows: np.ndarray) -> np.ndarray:
            return factor.solve(rows.T).T - rows @ solved @ core @ solved.T

        self._last = key, inverse
        return inverse


def equations_for(
    matrix: sparse.csr_array, covariance: Covariance, always: np.ndarray
) -> Equations:
    """The equations of these constraints, of which some are `always` active."""
    if matrix.shape[0] <= _MOST_DENSE_CONSTRAINTS:
        return DenseEquations(matrix, covariance, always)
    return SparseEquations(matrix, covariance)


def equal_rows(array: np.ndarray) -> list[np.ndarray]:
    """The indices of the rows, in groups that are equal."""
    if not array.size:
        return [np.arange(len(array))]
    groups: dict[bytes, list[int]] = {}
    for index, row in enumerate(array):
        groups.setdefault(row.tobytes(), []).append(index)
    return [np.array(group) for group in groups.values()]
