"""Any regressor, with its predictions moved to the nearest point that constraints allow."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, check_array, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from pyoptprog import storage
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.constraints.monotone import check_order
from pyoptprog.constraints.stated import Constraints, listed
from pyoptprog.data.monotone import column_signs
from pyoptprog.data.splits import Split, folds
from pyoptprog.estimators.inputs import check_weights, columns_of, float_targets
from pyoptprog.estimators.multioutput import fit_targets, held_out_predictions
from pyoptprog.estimators.reconciler import Reconciler
from pyoptprog.estimators.regressor import ProgramRegressor
from pyoptprog.names import check_row_order, column_names, fold, select_columns, select_targets
from pyoptprog.training.losses import r2_where_present


class ConstrainedRegressor(MultiOutputMixin, RegressorMixin, MetaEstimatorMixin, BaseEstimator):
    """`estimator`, with each prediction moved to the nearest point that `constraints` allow.

    A `Reconciler` does that, fitted to the estimator's cross-validated predictions.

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
    covariance_ : that of the held-out residuals, with its correlations shrunk.
    """

    def __init__(self, estimator: Any, constraints: Constraints = None, *, cv: Any = 5) -> None:
        self.estimator = estimator
        self.constraints = constraints
        self.cv = cv

    @property
    def covariance_(self) -> np.ndarray:
        return self._reconciler.covariance_

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the estimator to each fold, and then to all samples. A group stays in one fold."""
        if y is None:
            raise ValueError(
                "ConstrainedRegressor requires y to be passed, but the target y is None"
            )
        check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
        X, values, groups = indexable(X, float_targets(y), groups)
        Y = values.reshape(len(values), -1)
        targets, inputs = Columns("y", Y.shape[1], column_names(y)), columns_of(X)
        weights = None if sample_weight is None else check_weights(sample_weight, len(Y))
        if (empty := np.isnan(Y).all(axis=0)).any():
            raise ValueError(f"the target {targets.name(empty.argmax())!r} is empty in every row")
        mean, spread = np.nanmean(Y, axis=0), np.nanstd(Y, axis=0)
        scale = np.where(spread > 1e-14 * abs(mean), spread, 1.0)
        # Mistakes show before the estimator takes its time.
        compiled = CompiledConstraints(listed(self.constraints), targets, inputs, mean, scale, True)
        compiled.check(0)
        if isinstance(self.estimator, ProgramRegressor):
            _check_guarantees(self.estimator, compiled)

        estimator = fit_targets(self.estimator, X, values, weights)
        splits = self._splits(X, values, groups)
        held_out = held_out_predictions(self.estimator, X, values, weights, splits)
        if (empty := np.isnan(held_out - Y).all(axis=0)).any():
            raise ValueError(
                f"no split of cv has values of the target {targets.name(empty.argmax())!r} both to "
                "train on and to hold out, so its error cannot be measured: choose another cv"
            )
        predicted = held_out.reshape(values.shape)
        actual = y if targets.names else values
        self._reconciler = Reconciler(self.constraints).fit(predicted, actual, weights, X=X)
        self.estimator_ = estimator
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if inputs.count:
            self.n_features_in_ = inputs.count
        if inputs.names:
            self.feature_names_in_ = np.array(inputs.names, object)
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
        X, predicted = self._unconstrained(X, known)
        return self._reconciler.predict(predicted, known=known, X=X)

    def sample(
        self, X: Any, n_samples: int = 1, *, known: Any = None, random_state: Any = None
    ) -> np.ndarray:
        """Scenarios of each sample's targets, as `Reconciler.sample` draws them."""
        X, predicted = self._unconstrained(X, known)
        return self._reconciler.scenarios(predicted, known=known, X=X).draw(n_samples, random_state)

    def _unconstrained(self, X: Any, known: Any) -> tuple[Any, np.ndarray]:
        """`X` with its columns in order, and the estimator's own predictions."""
        check_is_fitted(self)
        check_row_order(X=X, known=known)
        X = self._in_order(X)
        predicted = np.reshape(
            self.estimator_.predict(X), (-1, self._reconciler.series_.count or 0)
        )
        return X, check_array(predicted, input_name="the predictions")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible samples."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = select_targets(y, self._reconciler.series_.names)
        return r2_where_present(float_targets(y), predicted, sample_weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(storage.migrate_constrained_regressor(state))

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
