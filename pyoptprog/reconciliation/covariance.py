"""The covariance of prediction errors, with its correlations shrunk towards zero."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

# Residuals that meet an equality have a singular covariance, and a constant series has none.
_MIN_SHRINKAGE = 1e-4
_MIN_SPREAD = 1e-6


@dataclass(frozen=True, eq=False)
class Covariance:
    """Errors with the standard deviations `spread`, and the correlations `diag(diagonal) + U U'`.

    `U` is the `factor`. It has no more columns than there were rows of residuals, so thousands of
    series need no square matrix.
    """

    spread: np.ndarray
    diagonal: np.ndarray
    factor: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        """From a positive definite covariance matrix."""
        spread = np.sqrt(matrix.diagonal())
        variances, axes = np.linalg.eigh(matrix / spread / spread[:, None])
        least = variances[0]
        return cls(spread, np.full(len(spread), least), axes * np.sqrt(variances - least))

    def uncorrelated(self) -> "Covariance":
        """The same variances alone."""
        return Covariance(self.spread, np.ones(len(self.spread)), self.factor[:, :0])

    def correlation(self) -> np.ndarray:
        return np.diag(self.diagonal) + self.factor @ self.factor.T

    def matrix(self) -> np.ndarray:
        return self.correlation() * np.outer(self.spread, self.spread)

    def correlate(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ correlation()`"""
        return rows * self.diagonal + rows @ self.factor @ self.factor.T

    def decorrelate(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ inv(correlation())`"""
        return rows / self.diagonal - rows @ self._inverse_factor @ self._inverse_factor.T

    @functools.cached_property
    def _inverse_factor(self) -> np.ndarray:
        """By Woodbury's identity, the inverse correlations are `diag(1 / diagonal) - V V'`."""
        divided = self.factor / self.diagonal[:, None]
        core = np.eye(divided.shape[1]) + self.factor.T @ divided
        return np.linalg.solve(np.linalg.cholesky(core), divided.T).T


def low_rank_covariance(
    residuals: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> tuple[Covariance, float]:
    """The covariance of the `residuals`, and the share by which its correlations were shrunk.

    `sizes` are the series' largest values. A NaN counts as zero in the correlations.
    """
    standard, shares, spread = _standardised(residuals, weights, sizes)
    R = standard / np.sqrt(shares.sum(axis=0))
    squares = R**2
    gram = R @ R.T if len(R) <= len(spread) else R.T @ R
    signal = (gram**2).sum() - (squares.sum(axis=0) ** 2).sum()
    fourth_moments = (squares.sum(axis=1) ** 2).sum() - (squares**2).sum()
    shrinkage = _shrinkage(fourth_moments - signal / len(R), signal, R.shape)
    factor = R.T
    if len(R) > len(spread):
        variances, axes = np.linalg.eigh(gram)
        factor = axes * np.sqrt(np.maximum(variances, 0))
    diagonal = 1 - (1 - shrinkage) * squares.sum(axis=0)
    return Covariance(spread, diagonal, np.sqrt(1 - shrinkage) * factor), shrinkage


def pairwise_covariance(
    residuals: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The same as a matrix. Each pair of series is measured on the rows in which neither is NaN."""
    standard, shares, spread = _standardised(residuals, weights, sizes)
    present = (shares > 0).astype(float)
    mass = np.maximum(shares.T @ present, np.finfo(float).tiny)
    correlation = standard.T @ standard / mass
    np.fill_diagonal(correlation, 0)
    squares = standard**2
    pairs = np.maximum(present.T @ present, 1)
    variance = squares.T @ squares / mass / mass - correlation**2 / pairs
    noise = variance[~np.eye(len(spread), dtype=bool)].sum()
    shrinkage = _shrinkage(noise, (correlation**2).sum(), standard.shape)
    # Pairs that were measured on different rows need not give a positive definite matrix.
    variances, axes = np.linalg.eigh((1 - shrinkage) * correlation + np.eye(len(spread)))
    correlation = axes * np.maximum(variances, shrinkage) @ axes.T
    return correlation * np.outer(spread, spread)


def _standardised(
    residuals: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residuals over their spread, times the root of each cell's weight; those; that spread."""
    present = np.isfinite(residuals) & (weights > 0)[:, None]
    residuals = np.where(present, residuals, 0)
    shares = present * (weights / weights.max())[:, None]
    # Measured against the largest value, so that squares neither overflow nor vanish.
    unit = np.maximum(sizes, abs(residuals).max(axis=0))
    unit = np.where(unit > 0, unit, unit[unit > 0].min() if unit.any() else 1.0)
    residuals = residuals / unit * np.sqrt(shares)
    mass = np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    spread = np.maximum(np.sqrt((residuals**2).sum(axis=0) / mass), _MIN_SPREAD)
    return residuals / spread, shares, spread * unit


def _shrinkage(noise: float, signal: float, shape: tuple[int, ...]) -> float:
    """Schäfer and Strimmer's rule: the correlations' sampling variance over their squares."""
    rows, series = shape
    if rows < 2 or signal <= 1e-12 * series:
        return 1.0
    return float(np.clip(noise / signal * rows / (rows - 1), _MIN_SHRINKAGE, 1))


def largest_values(values: np.ndarray) -> np.ndarray:
    """The size of the largest entry in each column, without those that are NaN."""
    return np.fmax.reduce(abs(values), axis=0, initial=0)
