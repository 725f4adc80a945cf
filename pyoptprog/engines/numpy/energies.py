"""The energies `f(y)` in NumPy, for many samples at once. An input enters as `z = B x + b`."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pyoptprog.engines.arrays import Params

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`g(h)`, `g′(h)` and `g″(h)`"""


class Point(NamedTuple):
    """`f` and its gradient at each sample's `y`, and the terms' `weights` in the Hessian there."""

    y: np.ndarray
    f: np.ndarray
    gradient: np.ndarray
    weights: np.ndarray


class Energy:
    least_curvature = 1.0
    """No eigenvalue of the Hessian is below this."""

    def __init__(self, params: Params) -> None:
        self.A = params["A"]

    def at(self, z: np.ndarray, y: np.ndarray) -> Point:
        raise NotImplementedError

    def hessian_product(self, weights: np.ndarray, U: np.ndarray) -> np.ndarray:
        """`U H`, for each sample's Hessian `H`. `U` is shared, or one matrix for each sample."""
        raise NotImplementedError

    def hessian(self, weights: np.ndarray) -> np.ndarray:
        """Each sample's Hessian, with a little more on the diagonal to keep it regular."""
        identity = np.eye(self.A.shape[1])
        return self.hessian_product(weights, identity) * (1 + 1e-14 * identity)


class TermSum(Energy):
    """`Σ p g(A y + z) + ‖C y - d‖²/2 + ridge ‖y‖²/2`"""

    def __init__(self, params: Params, activation: str, ridge: float = 1.0) -> None:
        super().__init__(params)
        self.g, self.ridge = _ACTIVATIONS[activation], ridge
        self.p = params.get("p", np.ones(len(self.A)))
        self.C, self.d = params.get("C", self.A[:0]), params.get("d", np.zeros(0))
        self.pA = self.p[:, None] * self.A

    def at(self, z: np.ndarray, y: np.ndarray) -> Point:
        value, slope, curvature = self.g(y @ self.A.T + z)
        residual = y @ self.C.T - self.d
        f = value @ self.p + (np.vecdot(residual, residual) + self.ridge * np.vecdot(y, y)) / 2
        return Point(y, f, slope @ self.pA + residual @ self.C + self.ridge * y, curvature)

    def hessian_product(self, weights: np.ndarray, U: np.ndarray) -> np.ndarray:
        terms = _times(_times(U, self.A.T) * weights[:, None], self.pA)
        return terms + _times(_times(U, self.C.T), self.C) + self.ridge * U


class LogSumExp(Energy):
    """`log(Σ exp(sharpness (A y + z))) / sharpness + ‖y‖²/2`"""

    def __init__(self, params: Params, sharpness: float) -> None:
        super().__init__(params)
        self.sharpness = sharpness

    def at(self, z: np.ndarray, y: np.ndarray) -> Point:
        h = y @ self.A.T + z
        top = h.max(axis=1)
        weights = np.exp(self.sharpness * (h - top[:, None]))
        total = weights.sum(axis=1)
        weights /= total[:, None]
        f = top + np.log(total) / self.sharpness + np.vecdot(y, y) / 2
        return Point(y, f, weights @ self.A + y, weights)

    def hessian_product(self, weights: np.ndarray, U: np.ndarray) -> np.ndarray:
        moves = _times(U, self.A.T)
        centred = moves - moves @ weights[:, :, None]
        return self.sharpness * _times(centred * weights[:, None], self.A) + U


class Distance(Energy):
    """`(y + z)' A (y + z) / 2`"""

    def at(self, z: np.ndarray, y: np.ndarray) -> Point:
        gradient = (y + z) @ self.A
        return Point(y, np.vecdot(y + z, gradient) / 2, gradient, np.zeros((len(y), 0)))

    def hessian_product(self, weights: np.ndarray, U: np.ndarray) -> np.ndarray:
        return np.broadcast_to(U @ self.A, (len(weights), *U.shape[-2:]))


class Model(Energy):
    """`g'd + d'H d / 2`, for `d = y - y₀`. Each sample's `z` holds its own `y₀`, `g` and `H`."""

    least_curvature = 1e-9

    def __init__(self, variables: int) -> None:
        self.A = np.zeros((0, variables))

    def at(self, z: np.ndarray, y: np.ndarray) -> Point:
        n = y.shape[1]
        start, slope, weights = np.hsplit(z, [n, 2 * n])
        gradient = slope + np.matvec(weights.reshape(-1, n, n), y - start)
        return Point(y, np.vecdot(y - start, slope + gradient) / 2, gradient, weights.copy())

    def hessian_product(self, weights: np.ndarray, U: np.ndarray) -> np.ndarray:
        n = self.A.shape[1]
        return U @ weights.reshape(-1, n, n)


def _times(U: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`U @ matrix` as one product, where NumPy would take one for each sample."""
    *leading, width = U.shape
    return (U.reshape(math.prod(leading), width) @ matrix).reshape(*leading, matrix.shape[1])


def _q(h: np.ndarray) -> Derivatives:
    """`exp(h)` below zero, and `h²/2 + h + 1` above. New arrays cost more than the arithmetic."""
    below, above = np.minimum(h, 0), np.maximum(h, 0)
    slope = np.exp(below, out=below) + above
    above *= above
    above /= 2
    return np.add(above, slope, out=above), slope, below


def _exp(h: np.ndarray) -> Derivatives:
    value = np.exp(h)
    return value, value, value


def _logistic(h: np.ndarray) -> Derivatives:
    slope = expit(h)
    return np.logaddexp(0, h), slope, slope * (1 - slope)


def _sigmoid(h: np.ndarray) -> Derivatives:
    value = expit(h)
    slope = value * (1 - value)
    return value, slope, slope * (1 - 2 * value)


_ACTIVATIONS = {"q": _q, "exp": _exp, "logistic": _logistic, "sigmoid": _sigmoid}
