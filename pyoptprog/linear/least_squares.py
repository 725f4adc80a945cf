"""Least squares, ridge and LASSO."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin

from pyoptprog.engines.arrays import Inputs
from pyoptprog.linear import solving
from pyoptprog.linear.solving import LinearMixin, non_negative
from pyoptprog.names import select_entries

TOL = 1e-9
MAX_ITER = 1000


class LinearRegressor(LinearMixin, RegressorMixin, BaseEstimator):
    """What the regressors share: the final fit at known penalties, and predictions."""

    fit_intercept: bool
    tol: float
    max_iter: int

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return `X @ coef_ + intercept_`."""
        return self._inputs(X) @ self.coef_ + self.intercept_

    def _minimise(
        self, start: np.ndarray, X: Inputs, y: np.ndarray, l1: np.ndarray, l2: np.ndarray
    ) -> dict[str, Any]:
        """Overwrite the coefficients `start` with the minimiser, and return the solver's result."""
        options = bool(self.fit_intercept), float(non_negative(self.tol, "tol"))
        problem = start, solving.samples(X), y, l1, l2, *options
        return solving.solve("least_squares!", *problem, max_iter=self.max_iter)

    def _fit_at(self, X: Inputs, y: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> Self:
        coefficients = np.zeros(X.shape[1])
        result = self._minimise(coefficients, X, y, l1, l2)
        self.coef_, self.intercept_ = coefficients, result["intercept"]
        loss = np.mean((X @ self.coef_ + self.intercept_ - y) ** 2) / 2
        objective = float(loss + l1 @ np.abs(coefficients) + l2 * coefficients @ coefficients)
        # The second term is the rounding of the targets themselves.
        result = solving.as_predicted(result, objective, np.var(y) + 1e-16 * np.mean(y**2))
        self.objective_, self.duality_gap_ = result["objective"], result["optimality"]
        self.n_iter_ = result["iterations"]
        solving.warn_if_unconverged(result, "duality gap")
        return self


@dataclass(eq=False, repr=False)
class LeastSquares(LinearRegressor):
    """Minimise `‖X w + b - y‖² / 2m + l1 ‖w‖₁ + l2 ‖w‖²` over `m` samples.

    Where the minimiser is not unique for want of a penalty, the shortest one is returned.
    `X` may be sparse.

    Parameters
    ----------
    l1, l2 : the LASSO and ridge penalties: a number, or one for each feature. A series is matched
        to the columns of `X` by its index.
    fit_intercept : whether to fit `b`, which has no penalty.
    tol : the largest duality gap to accept, relative to the objective.
    max_iter : the most steps to take.

    Attributes
    ----------
    coef_, intercept_ : `w` and `b`.
    objective_ : the objective of what `predict` returns.
    duality_gap_ : a bound on how far `objective_` is above the minimum.
    n_iter_ : the steps taken.
    """

    l1: ArrayLike = 0.0
    l2: ArrayLike = 0.0
    _: KW_ONLY
    fit_intercept: bool = True
    tol: float = TOL
    max_iter: int = MAX_ITER

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve the problem for the samples `X` and the targets `y`."""
        inputs, targets = self._training_data(X, y)
        features = getattr(self, "feature_names_in_", None)
        l1 = non_negative(select_entries(self.l1, features, "l1"), "l1", inputs.shape[1])
        l2 = non_negative(select_entries(self.l2, features, "l2"), "l2", inputs.shape[1])
        return self._fit_at(inputs, targets, l1, l2)
