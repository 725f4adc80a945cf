"""Choosing penalties by descending the validation loss: a bilevel program."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar

from pyoptprog import runtime
from pyoptprog.data.splits import Split, folds
from pyoptprog.engines.arrays import Inputs
from pyoptprog.linear.least_squares import MAX_ITER, TOL, LinearRegressor
from pyoptprog.linear.solving import samples

SHARED_FITS = 19
# Stopping early is what keeps many penalties from overfitting the validation samples.
PER_FEATURE_FITS = {"l1": 2, "l2": 12}

# Logarithms of a penalty over its scale: the first trials, and the range of all later ones.
_FIRST_TRIALS = {"l1": (-1.0, -2.5, -4.0, -5.5, -7.0), "l2": (1.0, -2.0, -5.0, -8.0, -11.0)}
_RANGE = {"l1": (-14.0, 0.0), "l2": (-25.0, 14.0)}
# The last fits of a shared penalty refine the best valley and explore no other.
_REFINING_FITS = 3


class Trial(NamedTuple):
    """The validation loss at one penalty for each feature, its gradient, and the mean solution."""

    penalties: np.ndarray
    loss: float
    gradient: np.ndarray
    coefficients: np.ndarray


class ValidationLoss:
    """The upper level: the mean over `splits` of half the mean squared validation error."""

    def __init__(
        self, model: "TunedLeastSquares", X: Inputs, y: np.ndarray, splits: Iterable[Split]
    ) -> None:
        self.model = model
        self.X, self.y = X, y
        self.splits = list(splits)
        if not self.splits or not all(y[rows].size for split in self.splits for rows in split):
            raise ValueError("cv must give at least one split, with rows on both of its sides")
        self.warm_starts = np.zeros((len(self.splits), X.shape[1]))
        self.trials: list[Trial] = []

    def __call__(self, penalties: np.ndarray) -> Trial:
        model = self.model
        results = []
        l1, l2 = model._as_l1_l2(penalties)
        for coefficients, (train, held) in zip(self.warm_starts, self.splits, strict=True):
            X = self.X[train]
            intercept = model._minimise(coefficients, X, self.y[train], l1, l2)["intercept"]
            solved = coefficients, intercept, samples(X), l1, l2, bool(model.fit_intercept)
            results.append(
                runtime.call("Linear.hypergradient", *solved, samples(self.X[held]), self.y[held])
            )
        loss = float(np.mean([result["loss"] for result in results]))
        gradient = np.mean([result[model.penalty] for result in results], axis=0)
        self.trials.append(Trial(penalties, loss, gradient, self.warm_starts.mean(axis=0)))
        return self.trials[-1]

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.loss)


@dataclass(eq=False, repr=False)
class TunedLeastSquares(LinearRegressor):
    """Ridge or LASSO, with penalties that descend the validation loss by its implicit gradient.

    After tuning, the model is fitted to all samples.

    Parameters
    ----------
    penalty : `"l2"` for ridge or `"l1"` for LASSO, scaled as in `LeastSquares`.
    per_feature : whether to go on from the best shared penalty to one for each feature.
    cv : a number of folds, a scikit-learn splitter, or a list of (training, validation) indices.
        With a number, samples with equal inputs share a fold.
    max_fits : the most penalties to try, each fitted on every split. By default 19, and with
        `per_feature` 12 more for ridge or 2 for LASSO.
    fit_intercept, tol, max_iter : as in `LeastSquares`.

    Attributes
    ----------
    penalty_ : the chosen penalty: a number, or one for each feature.
    validation_loss_ : half the mean squared validation error there.
    loss_curve_ : that loss for each penalty tried, in order.
    coef_, intercept_, objective_, duality_gap_, n_iter_ : as in `LeastSquares`.
    """

    penalty: str = "l2"
    _: KW_ONLY
    per_feature: bool = False
    cv: Any = 5
    max_fits: int | None = None
    fit_intercept: bool = True
    tol: float = TOL
    max_iter: int = MAX_ITER

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Tune the penalties on the splits of `cv`, then fit all samples."""
        if self.penalty not in ("l1", "l2"):
            raise ValueError(f"penalty must be 'l1' or 'l2', not {self.penalty!r}")
        inputs, targets = self._training_data(X, y)
        shared_fits, feature_fits = self._budgets()
        if isinstance(self.cv, Integral):
            splits = folds(inputs, int(self.cv))
        else:
            splits = check_cv(self.cv).split(inputs, targets)
        objective = ValidationLoss(self, inputs, targets, splits)
        scales = runtime.call(
            "Linear.penalty_scales", samples(inputs), targets, bool(self.fit_intercept)
        )
        self._search_shared(objective, scales[self.penalty], shared_fits)
        _descend(objective, feature_fits)

        penalties, self.validation_loss_ = objective.best.penalties, objective.best.loss
        self.penalty_ = penalties if self.per_feature else float(penalties[0])
        self.loss_curve_ = np.array([trial.loss for trial in objective.trials])
        return self._fit_at(inputs, targets, *self._as_l1_l2(penalties))

    def _budgets(self) -> tuple[int, int]:
        """The number of fits for the shared penalty, and the number for one penalty a feature."""
        if self.max_fits is None:
            return SHARED_FITS, PER_FEATURE_FITS[self.penalty] if self.per_feature else 0
        total = int(check_scalar(self.max_fits, "max_fits", Integral, min_val=1))
        shared = min(SHARED_FITS, (total + 1) // 2) if self.per_feature else total
        return shared, total - shared

    def _as_l1_l2(self, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        none = np.zeros_like(penalties)
        return (penalties, none) if self.penalty == "l1" else (none, penalties)

    def _search_shared(self, objective: ValidationLoss, scale: float, fits: int) -> None:
        """Try penalties that all features share, each chosen from the earlier losses and slopes."""
        points: list[float] = []
        waiting = list(_FIRST_TRIALS[self.penalty])
        while len(points) < fits:
            if not waiting:
                losses = np.array([trial.loss for trial in objective.trials])
                slopes = np.array([trial.penalties @ trial.gradient for trial in objective.trials])
                known = np.array(points), losses, slopes, *_RANGE[self.penalty]
                explore = len(points) < fits - _REFINING_FITS
                waiting.append(runtime.call("Linear.next_trial", *known, explore))
            if (point := waiting.pop(0)) is None:
                return
            points.append(point)
            objective(np.full(objective.X.shape[1], scale * np.exp(point)))


def _descend(objective: ValidationLoss, fits: int) -> None:
    """Gradient descent on the logarithms of the penalties, halving any step that does not help."""
    step = 1.0
    for _ in range(fits):
        best = objective.best
        # Ridge's gradient shrinks with the coefficient. LASSO's does not, so without these
        # weights it would move the penalties of noise as far as those of signal.
        weights = best.coefficients if objective.model.penalty == "l1" else None
        penalties = runtime.call("Linear.descend", best.penalties, best.gradient, weights, step)
        if penalties is None:
            return
        step = min(1.2 * step, 2.0) if objective(penalties).loss < best.loss else step / 2
