"""Any regressor, with its predictions moved to the nearest point that constraints allow."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, MultiOutputMixin, RegressorMixin, clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rules import Rules, rules_of
from pyoptprog.constraints.stated import Constraints, listed
from pyoptprog.constraints.text import Columns
from pyoptprog.data.matrices import Encoded
from pyoptprog.engines.solution import Failures
from pyoptprog.estimators.inputs import column_names
from pyoptprog.estimators.limited import known_values, r2_where_present, regions_of
from pyoptprog.estimators.projection import project, residual_covariance


class ConstrainedRegressor(MultiOutputMixin, RegressorMixin, MetaEstimatorMixin, BaseEstimator):
    """`estimator`, with each prediction moved to the nearest point that `constraints` allow.

    Distance is measured by the inverse covariance of held-out residuals, so the targets that are
    least certain move most, and together. With equalities alone this is MinT reconciliation.

    Parameters
    ----------
    estimator : any regressor. One that takes a single target is fitted to each.
    constraints : as in `TermSum`. They read the columns of `X` as it is passed.
    cv : the number of folds, or a splitter, for the held-out residuals.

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
        """Fit the estimator to each fold, and then to all rows. `groups` are for the splitter."""
        if y is None:
            raise ValueError(
                "ConstrainedRegressor requires y to be passed, but the target y is None"
            )
        values = check_array(y, dtype=float, ensure_2d=False, input_name="y")
        Y, names = values.reshape(len(values), -1), column_names(X)
        targets = Columns("y", Y.shape[1], column_names(y))
        inputs = Columns("x", len(names) if names else _width(X), names)
        mean, spread = Y.mean(axis=0), Y.std(axis=0)
        scale = np.where(spread > 1e-14 * abs(mean), spread, 1.0)
        fitted = Fitted((), listed(self.constraints), targets, inputs, mean, scale, True)
        # Mistakes show before the estimator takes its time.
        rules_of(fitted, len(mean), inputs=inputs.count or 0)
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        estimator, cv = self._fit_estimator(X, values, params), self.cv
        if isinstance(cv, int):
            cv = KFold(min(cv, max(len(Y), 2)), shuffle=True, random_state=0)
        held_out = cross_val_predict(estimator, X, values, groups=groups, cv=cv, params=params)
        held_out = check_array(held_out.reshape(Y.shape), input_name="the predictions")
        weights = np.ones(len(Y)) * (1 if sample_weight is None else np.asarray(sample_weight))
        self.covariance_ = residual_covariance(Y, held_out, weights)
        self.estimator_, self._fitted, self._vector_target = estimator, fitted, values.ndim == 1
        for name, value in (("n_features_in_", inputs.count), ("feature_names_in_", names)):
            self.__dict__.pop(name, None)
            if value:
                setattr(self, name, np.array(value, object) if value is names else value)
        return self

    def _fit_estimator(self, X: Any, y: np.ndarray, params: dict[str, Any]) -> Any:
        # The tags do not settle it: an MLP takes several targets, and does not say so.
        try:
            return clone(self.estimator).fit(X, y, **params)
        except ValueError:
            if y.ndim == 1 or get_tags(self.estimator).target_tags.multi_output:
                raise
        return MultiOutputRegressor(self.estimator).fit(X, y, **params)

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """The targets of each row, with `known` and infeasible rows as in `ProgramRegressor`."""
        check_is_fitted(self)
        outputs = len(self.covariance_)
        free = np.asarray(self.estimator_.predict(X), float).reshape(-1, outputs)
        if (rules := rules_of(self._fitted, outputs, known is not None)) is not None:
            regions = self._regions(rules, X, len(free), known)
            free = check_array(free, input_name="the predictions")
            Failures.of(solution := project(free, regions, self.covariance_)).warn()
            free = solution.y
        return free[:, 0] if self._vector_target else free

    def _regions(self, rules: Rules, X: Any, rows: int, known: Any) -> Regions:
        fixed = None if known is None else known_values(known, rows, rules.targets)
        if not len(rules.columns):
            return Regions(rules, np.empty((rows, 0)), fixed)
        if sparse.issparse(X):
            return Regions(rules, sparse.csr_array(X, dtype=float)[:, rules.columns], fixed)
        from pyoptprog.data.encoding import raw_table

        inputs = rules.inputs
        named = bool(inputs.names and column_names(X))
        table = raw_table(
            X, None if named else [*map(inputs.name, range(inputs.count or 0))], named
        )
        return regions_of(rules, np.empty((rows, 0)), Encoded(None, None, table), fixed)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible rows."""
        return r2_where_present(y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        return tags


def _width(X: Any) -> int:
    shape = getattr(X, "shape", None) or np.asarray(X, object).shape
    return shape[1] if len(shape) == 2 else 0
