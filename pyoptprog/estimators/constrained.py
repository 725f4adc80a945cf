"""Any regressor, with its predictions moved to the nearest point that constraints allow."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.precision import eps_of
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rules import Rules, rules_of
from pyoptprog.constraints.stated import Constraints, listed
from pyoptprog.constraints.text import Columns
from pyoptprog.data.matrices import Encoded
from pyoptprog.data.splits import folds
from pyoptprog.engines.solution import Failures
from pyoptprog.estimators.inputs import check_weights, float_targets
from pyoptprog.estimators.limited import regions_of, with_known
from pyoptprog.estimators.projection import project, residual_covariance
from pyoptprog.estimators.wrapped import Split, fit_targets, held_out_predictions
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
    cv : the number of folds, or a splitter, for the held-out residuals. With a number, rows with
        equal inputs share a fold. A splitter need not hold every row out.

    Attributes
    ----------
    estimator_ : the estimator, fitted to all rows.
    covariance_ : that of the residuals, with its correlations shrunk by Ledoit and Wolf's rule.
    """

    def __init__(self, estimator: Any, constraints: Constraints = None, *, cv: Any = 5) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the estimator to each fold, and then to all rows. A group stays in one fold."""
        if y is None:
            raise ValueError(
                "ConstrainedRegressor requires y to be passed, but the target y is None"
            )
        check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        X, values, groups = indexable(X, float_targets(y), groups)
        Y, names = values.reshape(len(values), -1), column_names(X)
        targets = Columns("y", Y.shape[1], column_names(y))
        inputs = Columns("x", len(names) if names else _width(X), names)
        weights = None if sample_weight is None else check_weights(sample_weight, len(Y))
        for place in np.flatnonzero(np.isnan(Y).all(axis=0))[:1]:
            raise ValueError(f"the target {targets.name(place)!r} is empty in every row")
        mean, spread = np.nanmean(Y, axis=0), np.nanstd(Y, axis=0)
        scale = np.where(spread > 1e-14 * abs(mean), spread, 1.0)
        fitted = Fitted((), listed(self.constraints), targets, inputs, mean, scale, True)
        # Mistakes show before the estimator takes its time.
        rules_of(fitted, len(mean), inputs=inputs.count or 0)
        estimator = fit_targets(self.estimator, X, values, weights)
        splits = self._splits(X, values, groups)
        held_out = held_out_predictions(self.estimator, X, values, weights, splits)
        for place in np.flatnonzero(np.isnan(held_out - Y).all(axis=0))[:1]:
            raise ValueError(
                f"no split of cv has values of the target {targets.name(place)!r} both to train "
                "on and to hold out, so its error cannot be measured: choose another cv"
            )
        shares = np.ones(len(Y)) if weights is None else weights
        self.covariance_ = residual_covariance(Y, held_out, shares)
        self.estimator_, self._fitted, self._vector_target = estimator, fitted, values.ndim == 1
        for name, value in (("n_features_in_", inputs.count), ("feature_names_in_", names)):
            self.__dict__.pop(name, None)
            if value:
                setattr(self, name, np.array(value, object) if value is names else value)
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
        """The targets of each row, with `known` and infeasible rows as in `ProgramRegressor`."""
        check_is_fitted(self)
        check_row_order(X=X, known=known)
        X = self._in_order(X)
        outputs = len(self.covariance_)
        free = np.asarray(self.estimator_.predict(X), float).reshape(-1, outputs)
        if (rules := rules_of(self._fitted, outputs, known is not None)) is not None:
            regions = self._regions(rules, X, len(free), known)
            free = check_array(free, input_name="the predictions")
            Failures.of(solution := project(free, regions, self.covariance_)).warn()
            free = solution.y
        return free[:, 0] if self._vector_target else free

    def _regions(self, rules: Rules, X: Any, rows: int, known: Any) -> Regions:
        if not len(rules.columns):
            return with_known(Regions(rules, np.empty((rows, 0))), known)
        if sparse.issparse(X):
            columns = sparse.csr_array(X, dtype=float)[:, rules.columns]
            return with_known(Regions(rules, columns, input_eps=eps_of(X.dtype)), known)
        from pyoptprog.data.read.table import as_table as raw_table

        inputs = rules.inputs
        named = bool(inputs.names and column_names(X))
        table = raw_table(
            X, None if named else [*map(inputs.name, range(inputs.count or 0))], named
        )
        return regions_of(rules, np.empty((rows, 0)), Encoded(None, None, table), known)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible rows."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = select_targets(y, self._fitted.targets.names)
        return r2_where_present(float_targets(y), predicted, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        return tags


def _width(X: Any) -> int:
    shape = getattr(X, "shape", None) or np.asarray(X, object).shape
    return shape[1] if len(shape) == 2 else 0
