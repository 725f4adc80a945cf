"""What past errors say of future ones: their covariance, and the rows that scenarios draw from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from pyoptprog.engines.arrays import check_finite
from pyoptprog.reconciliation.covariance import (
    Covariance,
    largest_values,
    low_rank_covariance,
    pairwise_covariance,
)
from pyoptprog.storage import Arrays

_MOST_KEPT = 2000
_MOST_PAIRWISE_SERIES = 1000
# Filled cells are scaled to the spread of the others as far as they outnumber this.
_FEW_GAPS = 5


@dataclass(frozen=True, eq=False)
class Residuals:
    """`rows` of actual values less their predictions, and the `covariance` that they gave.

    Scenarios draw the rows in proportion to their `weights`. Each row `e` has added its weight
    times `strength` times `e e'` to the covariance.
    """

    covariance: Covariance
    rows: np.ndarray
    weights: np.ndarray
    strength: float

    @classmethod
    def of(cls, residuals: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> Self:
        """From rows that may have gaps, of series whose largest values are `sizes`.

        Each series must have a residual in some row whose weight is not zero.
        """
        used = (weights > 0) & np.isfinite(residuals).any(axis=1)
        residuals, weights = residuals[used], weights[used] / weights.max()
        weights /= weights.sum()
        if not np.isfinite(residuals).all():
            residuals = _filled(residuals, weights, sizes)
        covariance, shrinkage = low_rank_covariance(residuals, weights, sizes)
        # A regular step could keep only one season.
        kept = np.sort(np.random.default_rng(0).permutation(len(weights))[:_MOST_KEPT])
        return cls(covariance, residuals[kept], weights[kept], 1 - shrinkage)

    def to_arrays(self) -> Arrays:
        own = {"residuals": self.rows, "weights": self.weights, "strength": np.array(self.strength)}
        return own | {name: getattr(self.covariance, name) for name in _COVARIANCE_ARRAYS}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        names = (*_COVARIANCE_ARRAYS, "residuals", "weights", "strength")
        spread, diagonal, factor, rows, weights, strength = (
            check_finite(name, arrays[name], np.dtype(float)) for name in names
        )
        fits = spread.shape == diagonal.shape == factor.shape[:-1] == rows.shape[1:]
        if not (fits and weights.shape == rows.shape[:1] and min(*spread, *diagonal) > 0):
            raise ValueError("its residuals do not match its series")
        return cls(Covariance(spread, diagonal, factor), rows, weights, strength.item())


_COVARIANCE_ARRAYS = ("spread", "diagonal", "factor")


def _filled(residuals: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`residuals` with each gap drawn from a normal distribution, given the rest of its row.

    A draw of the whole row is moved until it agrees with the cells that are there, by the least
    distance in the metric of a first estimate of the covariance.
    """
    if len(sizes) <= _MOST_PAIRWISE_SERIES:
        unit = np.where(sizes > 0, sizes, 1.0)
        first = Covariance.from_matrix(pairwise_covariance(residuals / unit, weights, sizes / unit))
        first = Covariance(first.spread * unit, first.diagonal, first.factor)
    else:
        first, _ = low_rank_covariance(residuals, weights, sizes)
    partial = ~np.isfinite(residuals).all(axis=1)
    standard = residuals[partial] / first.spread
    gaps = ~np.isfinite(standard)

    rng = np.random.default_rng(0)
    draws = rng.standard_normal(standard.shape) * np.sqrt(first.diagonal)
    draws += rng.standard_normal((len(standard), first.factor.shape[1])) @ first.factor.T

    def precision_in_gaps(values: np.ndarray) -> np.ndarray:
        rows = np.zeros(gaps.shape)
        rows[gaps] = values
        return first.decorrelate(rows)[gaps]

    pull = -first.decorrelate(np.where(gaps, 0, standard - draws))[gaps]
    operator = LinearOperator((len(pull), len(pull)), precision_in_gaps, dtype=float)
    draws[gaps] += cg(operator, pull, rtol=1e-6, maxiter=100)[0]

    # With few rows the first estimate knows each of them by heart, and so draws too little.
    found = (draws**2).sum(axis=0, where=gaps)
    draws *= np.sqrt((gaps.sum(axis=0) + _FEW_GAPS) / (found + _FEW_GAPS))
    # A series that was always predicted exactly stays so.
    spread = np.minimum(first.spread, largest_values(residuals))
    filled = residuals.copy()
    filled[partial] = np.where(gaps, draws * spread, residuals[partial])
    return filled
