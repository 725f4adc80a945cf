"""The support vector machine."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from pyoptprog.engines.arrays import Inputs
from pyoptprog.linear import solving
from pyoptprog.linear.solving import SAMPLE_CHECKS, LinearMixin, non_negative

DEFAULT_L2 = 0.01


@dataclass(eq=False, repr=False)
class HingeClassifier(LinearMixin, ClassifierMixin, BaseEstimator):
    """Minimise `Σ max(1 - yᵢ (Ψ(xᵢ)'w + b), 0) / m + l1 ‖w‖₁ + l2 ‖w‖²` for labels `yᵢ = ±1`.

    With more than two classes, each is fitted against the rest. `X` may be sparse.

    Parameters
    ----------
    l1, l2 : the penalties. `l2=None` is 0.01 without an `l1`, and 0 with one.
    feature_map : `Ψ`, as a scikit-learn transformer or a function of the whole of `X`.
    fit_intercept : whether to fit `b`, which has no penalty.
    tol : the largest duality gap to accept, relative to the objective.
    max_iter : the most interior-point steps to take for each class.

    Attributes
    ----------
    coef_, intercept_ : `w` and `b`, with one row for two classes, else one for each class.
    objective_ : the objective of what `decision_function` returns, summed over those rows.
    duality_gap_ : a bound on how far `objective_` is above the minimum.
    classes_, feature_map_, n_iter_ : the labels, the fitted map, and the most steps taken.
    """

    l1: float = 0.0
    l2: float | None = None
    _: KW_ONLY
    feature_map: Any = None
    fit_intercept: bool = True
    tol: float = 1e-8
    max_iter: int = 200

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Solve the problem for the samples `X` and the labels `y`."""
        features, labels = self._training_data(X, y, numeric=False)
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) < 2:
            raise ValueError(f"y holds one class, {classes.tolist()[0]!r}, and two are needed")
        feature_map = None
        if self.feature_map is not None:
            feature_map = self._new_feature_map()
            features = _checked(feature_map.fit_transform(features, labels))

        results = []
        for positive in classes[1:] if len(classes) == 2 else classes:
            results.append(self._minimise(features, np.where(labels == positive, 1.0, -1.0)))
            solving.warn_if_unconverged(results[-1], "duality gap")
        self.classes_, self.feature_map_ = classes, feature_map
        self.coef_ = np.array([result["coefficients"] for result in results])
        self.intercept_ = np.array([result["intercept"] for result in results])
        self.objective_ = sum(result["objective"] for result in results)
        self.duality_gap_ = sum(result["optimality"] for result in results)
        self.n_iter_ = max(result["iterations"] for result in results)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return `Ψ(x)'w + b`: positive for the second of two classes, else one for each class."""
        features = self._inputs(X)
        if self.feature_map_ is not None:
            features = _checked(self.feature_map_.transform(features))
        margins = features @ self.coef_.T + self.intercept_
        return margins[:, 0] if len(self.classes_) == 2 else margins

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each sample."""
        margins = self.decision_function(X)
        return self.classes_[(margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(1)]

    def _new_feature_map(self) -> Any:
        if hasattr(self.feature_map, "fit_transform"):
            return clone(self.feature_map)
        if callable(self.feature_map):
            return FunctionTransformer(self.feature_map)
        raise ValueError(f"feature_map must be a transformer or a function: {self.feature_map!r}")

    def _minimise(self, features: Inputs, signs: np.ndarray) -> dict[str, Any]:
        l1 = float(non_negative(self.l1, "l1"))
        l2 = (0.0 if l1 else DEFAULT_L2) if self.l2 is None else float(non_negative(self.l2, "l2"))
        options = bool(self.fit_intercept), float(non_negative(self.tol, "tol"))
        problem = solving.samples(features), signs, l1, l2, *options
        result = solving.solve("hinge", *problem, max_iter=self.max_iter)
        weights = result["coefficients"]
        loss = np.maximum(1 - signs * (features @ weights + result["intercept"]), 0).mean()
        objective = float(loss + l1 * np.abs(weights).sum() + l2 * weights @ weights)
        return solving.as_predicted(result, objective, 1.0)


def _checked(features: Any) -> Inputs:
    return check_array(features, input_name="feature_map(X)", **SAMPLE_CHECKS)
