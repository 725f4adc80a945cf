"""Any regressor, with its predictions moved to the nearest point that constraints allow."""

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.monotone import check_order
from pyoptprog.constraints.stated import Constraints, listed
from pyoptprog.data.monotone import column_signs
from pyoptprog.data.samples import Samples
from pyoptprog.data.splits import Split, folds
from pyoptprog.engines.solution import Failures
from pyoptprog.estimators.inputs import bind_by_name, bind_samples, check_weights, float_targets
from pyoptprog.estimators.multioutput import fit_targets, held_out_predictions
from pyoptprog.estimators.reconciler import Reconciler, residual_covariance
from pyoptprog.estimators.regressor import ProgramRegressor
from pyoptprog.names import check_row_order, column_names, fold, select_columns, select_targets
from pyoptprog.training.losses import r2_where_present


class ConstrainedRegressor(MultiOutputMixin, RegressorMixin, MetaEstimatorMixin, BaseEstimator):
    """`estimator`, with each prediction moved to the nearest point that `constraints` allow.

    Distance is measured by the inverse covariance of held-out residuals, so the targets that are
    least certain move most, and together. With equalities alone this is MinT reconciliation.

    Parameters
    ----------
    estimator : any regressor. It is fitted to each target on its own if its tags say that it takes
        only one, or if some targets are NaN.
    constraints : as in `TermSum`. They read the columns of `X` as it is passed.
    cv : the number of folds, or a splitter, for the held-out residuals. With a number, samples
        with equal inputs share a fold. A splitter need not hold every sample out.

    Attributes
    ----------
    estimator_ : the estimator, fitted to all samples.
    covariance_ : that of the residuals, with its correlations shrunk by Ledoit and Wolf's rule.
    """

    def __init__(self, estimator: Any, constraints: Constraints = None, *, cv: Any = 5) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the estimator to each fold, and then to all samples. A group stays in one fold."""
        if y is None:
            raise ValueError(
                "ConstrainedRegressor requires y to be passed, but the target y is None"
            )
        check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        X, values, groups = indexable(X, float_targets(y), groups)
        Y = values.reshape(len(values), -1)
        names = column_names(X)
        targets = Columns("y", Y.shape[1], column_names(y))
        inputs = Columns("x", len(names) if names else _width(X), names)
        weights = None if sample_weight is None else check_weights(sample_weight, len(Y))
        if (empty := np.isnan(Y).all(axis=0)).any():
            raise ValueError(f"the target {targets.name(empty.argmax())!r} is empty in every row")
        mean, spread = np.nanmean(Y, axis=0), np.nanstd(Y, axis=0)
        scale = np.where(spread > 1e-14 * abs(mean), spread, 1.0)
        rules = copy.deepcopy(listed(self.constraints))
        fitted = Fitted((), rules, targets, inputs, mean, scale, True)
        # Mistakes show before the estimator takes its time.
        fitted.compiled.check(inputs.count or 0)
        if isinstance(self.estimator, ProgramRegressor):
            _check_guarantees(self.estimator, fitted.compiled)

        estimator = fit_targets(self.estimator, X, values, weights)
        splits = self._splits(X, values, groups)
        held_out = held_out_predictions(self.estimator, X, values, weights, splits)
        if (empty := np.isnan(held_out - Y).all(axis=0)).any():
            raise ValueError(
                f"no split of cv has values of the target {targets.name(empty.argmax())!r} both to "
                "train on and to hold out, so its error cannot be measured: choose another cv"
            )
        shares = np.ones(len(Y)) if weights is None else weights
        self.covariance_ = residual_covariance(Y, held_out, shares)
        self.estimator_ = estimator
        self._fitted = fitted
        self._vector_target = values.ndim == 1
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if inputs.count:
            self.n_features_in_ = inputs.count
        if names:
            self.feature_names_in_ = np.array(names, object)
        return self

    def _splits(self, X: Any, y: np.ndarray, groups: Any) -> Iterable[Split]:
        if not isinstance(self.cv, Integral):
            return check_cv(self.cv).split(X, y, groups)
        if groups is not None:
            return GroupKFold(min(int(self.cv), len(np.unique(groups)))).split(X, y, groups)
        return folds(X, min(int(self.cv), max(len(y), 2)), shuffle=True)

    def _in_order(self, X: Any) -> Any:
        """The fitted columns of `X`, in order. Whether it needs the others is up to `estimator`."""
        if not hasattr(self, "feature_names_in_") or not (given := column_names(X)):
            return X
        there = {*map(fold, given)}
        present = [name for name in self.feature_names_in_ if fold(name) in there]
        return select_columns(X, present or self.feature_names_in_, "X")

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """Each sample's targets, with `known` and infeasible samples as in `ProgramRegressor`."""
        check_is_fitted(self)
        check_row_order(X=X, known=known)
        X = self._in_order(X)
        y = np.asarray(self.estimator_.predict(X), float).reshape(-1, len(self.covariance_))
        if self._fitted.stated or known is not None:
            regions = self._regions(X, len(y), known)
            y = check_array(y, input_name="the predictions")
            solution = Reconciler(self.covariance_).project(y, regions)
            Failures.of(solution).warn()
            y = solution.y
        return y[:, 0] if self._vector_target else y

    def _regions(self, X: Any, count: int, known: Any) -> Regions:
        compiled = self._fitted.compiled
        if not compiled.reads_table:
            return bind_by_name(compiled, np.empty((count, 0)), known)
        if sparse.issparse(X):
            return bind_by_name(compiled, sparse.csr_array(X)[:, compiled.columns], known)
        inputs = compiled.inputs
        by_name = bool(inputs.names and column_names(X))
        names = None if by_name else [*map(inputs.name, range(inputs.count or 0))]
        # Tables need pandas, which takes long to import.
        from pyoptprog.data.read.table import as_table

        samples = Samples(np.empty((count, 0)), table=as_table(X, names, by_name))
        return bind_samples(compiled, samples, known)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible samples."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = select_targets(y, self._fitted.compiled.targets.names)
        return r2_where_present(float_targets(y), predicted, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        return tags


def _check_guarantees(model: ProgramRegressor, compiled: CompiledConstraints) -> None:
    """Refuse to move the predictions of `model` in a way that would void what it promises."""
    remedy = "give the constraints to its program, and leave ConstrainedRegressor out"
    if np.ndim(model.quantile):
        raise ValueError(f"the estimator predicts a list of quantiles, not targets: {remedy}")
    if signs := column_signs(model.monotonic_cst, compiled.inputs):
        if len(compiled.mean) > 1:
            raise ValueError(
                "the targets would move together, which voids the estimator's monotonic_cst: "
                f"{remedy}"
            )
        check_order(compiled, signs)


def _width(X: Any) -> int:
    shape = getattr(X, "shape", None) or np.asarray(X, object).shape
    return shape[1] if len(shape) == 2 else 0
