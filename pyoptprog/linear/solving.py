"""What the linear models share: checking their data and options, and calling their solvers."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from pyoptprog import runtime
from pyoptprog.engines.arrays import Inputs
from pyoptprog.engines.julia import requests
from pyoptprog.names import check_row_order, select_inputs

SAMPLE_CHECKS: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}


class LinearMixin:
    """Checks the data of `fit` and `predict`, with `_checks` as the options of `validate_data`."""

    _checks = SAMPLE_CHECKS

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for a regressor, and the accuracy for a classifier."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = "accept_sparse" in self._checks
        return tags

    def _training_data(self, X: Any, y: Any, numeric: bool = True) -> tuple[Inputs, np.ndarray]:
        check_row_order(X=X, y=y)
        X, y = validate_data(self, X, y, y_numeric=numeric, **self._checks)
        return X, floats(y) if numeric else y

    def _inputs(self, X: Any) -> Inputs:
        check_is_fitted(self, ["coef_", "matrix_"], all_or_any=any)
        return validate_data(self, select_inputs(self, X), reset=False, **self._checks)


def solve(function: str, *arguments: Any, max_iter: int) -> dict[str, Any]:
    """Run a solver until it converges, stalls or has taken `max_iter` steps."""
    check_scalar(max_iter, "max_iter", Integral, min_val=1)
    result = runtime.call(f"Linear.{function}", *arguments, int(max_iter))
    if not np.isfinite(result["objective"]):
        raise ValueError("the objective overflows float64: rescale the data")
    return result


def as_predicted(result: dict[str, Any], objective: float, scale: float) -> dict[str, Any]:
    """Restate a solver's certificate for the `objective` of the model's own predictions.

    The solvers centre the data and `predict` does not, so it rounds more. That spoils the fit only
    if it costs a millionth of the objective. `scale` is the loss of a model that knows nothing.
    """
    rounding = abs(objective - result["objective"])
    spoilt = rounding > 1e-6 * objective + 1e-12 * scale
    restated = {"objective": objective, "optimality": result["optimality"] + rounding}
    return result | restated | ({"converged": False, "stalled": True} if spoilt else {})


def warn_if_unconverged(result: dict[str, Any], measure: str) -> None:
    """`measure` is what to call the result's "optimality"."""
    if result["converged"]:
        return
    remedy = (
        "rounding stopped it, so standardise the data" if result["stalled"] else "raise max_iter"
    )
    warnings.warn(
        f"the solver ended with a {measure} of {result['optimality']:.2g} at an objective of "
        f"{result['objective']:.6g}: {remedy} or loosen tol",
        ConvergenceWarning,
        stacklevel=3,
    )


def non_negative(value: Any, name: str, count: int | None = None) -> np.ndarray:
    """One finite number that is not negative or, given `count`, that many of them."""
    array = np.asarray(value)
    shape = () if count is None else (count,)
    if (
        array.dtype.kind not in "iuf"
        or array.shape not in ((), shape)
        or not np.all(np.isfinite(array) & (array >= 0))
    ):
        each = "" if count is None else f", or one for each of the {count} features"
        raise ValueError(f"{name} must be a finite number of at least 0{each}, not {value!r}")
    return np.full(shape, array, dtype=np.float64)


def floats(array: Any) -> np.ndarray:
    """`array` as contiguous float64, which the bridge to Julia needs."""
    return np.require(array, np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def samples(X: Inputs) -> Any:
    """A matrix that has passed `SAMPLE_CHECKS`, in the form that the solvers take."""
    if not issparse(X):
        return floats(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    # SciPy allows unused room at the end of its arrays.
    fields = requests.inputs(X)
    return fields | {name: fields[name][: X.nnz] for name in ("indices", "values")}
