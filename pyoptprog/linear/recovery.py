"""Recovering a symmetric matrix from linear measurements of it."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state, check_scalar

from pyoptprog import runtime
from pyoptprog.linear.solving import LinearMixin, floats, non_negative, solve, warn_if_unconverged


@dataclass(eq=False, repr=False)
class MatrixRecovery(LinearMixin, RegressorMixin, BaseEstimator):
    """Minimise `Σ (⟨Aᵢ, M⟩ - yᵢ)² / 2m` over symmetric matrices `M`.

    `X` holds the `Aᵢ`, with shape `(m, d, d)`. With shape `(m, d)`, row `a` stands for `a a'`.
    With `entries=True`, each row of `X` is the row and column of an observed entry.

    Parameters
    ----------
    rank : `None` for any symmetric `M`, of which the shortest minimiser is returned; `"full"` for
        `M = U U'` with a square `U`; or the number of columns of `U`.
    entries : whether `X` holds positions, counted from zero.
    size : `d`, with `entries`. By default, one more than the largest position.
    tol : the largest gradient norm to accept, relative to its scale at the start.
    max_iter : the most trust-region steps to take.
    random_state : seeds a small perturbation of the starting `U`.

    Attributes
    ----------
    matrix_, factor_ : `M`, and `U` or `None`.
    objective_ : the objective there.
    duality_gap_ : how far `objective_` is above the minimum with `rank=None`, else `None`.
    gradient_norm_ : the norm of the gradient in `U`, or `None` with `rank=None`.
    n_iter_ : the steps taken.
    """

    _checks = {"dtype": np.float64, "allow_nd": True}

    rank: int | str | None = None
    _: KW_ONLY
    entries: bool = False
    size: int | None = None
    tol: float = 1e-10
    max_iter: int = 1000
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve the problem for the measurements `X` and their values `y`."""
        data, values = self._training_data(X, y)
        if self.size is not None:
            size = int(check_scalar(self.size, "size", Integral, min_val=1))
        else:
            size = int(data.max()) + 1 if self.entries else data.shape[1]
        data = self._measurements(data, size)
        if self.rank is None:
            result = runtime.call("Linear.recover_linear", data, size, values) | {"iterations": 1}
            self.matrix_, self.factor_ = result["matrix"], None
            self.duality_gap_, self.gradient_norm_ = result["optimality"], None
        else:
            factor, result = self._minimise_factor(data, size, values)
            warn_if_unconverged(result, "gradient norm")
            self.matrix_, self.factor_ = factor @ factor.T, factor
            self.duality_gap_, self.gradient_norm_ = None, result["optimality"]
        self.objective_, self.n_iter_ = result["objective"], result["iterations"]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the measurements `X` of `matrix_`."""
        data = self._measurements(self._inputs(X), len(self.matrix_))
        if self.entries:
            return self.matrix_[data[:, 0], data[:, 1]]
        if data.ndim == 2:
            return np.sum(data @ self.matrix_ * data, axis=1)
        return np.tensordot(data, self.matrix_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        # A quadratic form cannot fit the linear data on which scikit-learn scores regressors.
        tags.regressor_tags.poor_score = True
        return tags

    def _measurements(self, data: np.ndarray, size: int) -> np.ndarray:
        if not self.entries:
            if data.shape[1:] not in ((size,), (size, size)):
                raise ValueError(
                    f"X must have shape (m, {size}, {size}) or (m, {size}), not {data.shape}. "
                    "For observed entries, pass entries=True"
                )
            return floats(data)
        if data.shape[1:] != (2,):
            raise ValueError(f"with entries=True, X must have shape (m, 2), not {data.shape}")
        for position in data[(data < 0) | (data >= size) | (data % 1 != 0)][:1]:
            raise ValueError(
                f"{position:g} is not a row or column of the matrix: positions are whole numbers "
                f"from 0, and below its size of {size}"
            )
        return np.ascontiguousarray(data, dtype=np.int64)

    def _minimise_factor(
        self, data: np.ndarray, size: int, values: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any]]:
        rank = size if self.rank == "full" else self.rank
        if not isinstance(rank, Integral) or not 1 <= int(rank) <= size:
            raise ValueError(
                f"rank must be None, 'full' or from 1 to the size of the matrix "
                f"(n_features={size}), not {self.rank!r}"
            )
        noise = check_random_state(self.random_state).normal(size=(size, int(rank)))
        start = runtime.call("Linear.spectral_start", noise, data, values)
        factor = floats(start["factor"])
        threshold = float(non_negative(self.tol, "tol")) * start["slope"]
        problem = factor, data, values, threshold
        return factor, solve("recover_factor!", *problem, max_iter=self.max_iter)
