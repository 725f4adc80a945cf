"""Regression: a program's outputs are the standardised targets."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from pyoptprog import storage
from pyoptprog.constraints.rows import share_outside, standardised
from pyoptprog.engines.arrays import check_finite
from pyoptprog.engines.losses import Loss, SquaredError
from pyoptprog.engines.solution import Solution
from pyoptprog.estimators.base import ProgramEstimator
from pyoptprog.programs.base import Program


class ProgramRegressor(MultiOutputMixin, RegressorMixin, ProgramEstimator):
    """A regressor whose predictions are the solution of `program`, trained on squared error.

    It takes one target or several, and has the options of `ProgramClassifier` but
    `label_smoothing`. The program works on `(y - target_mean_) / target_scale_`, and `params_` is
    in those units. `predict`, `solve` and a `tol` that you set are in the units of `y`; the
    default tolerances are relative to `target_scale_`. Constraints are in the units of `y` too. For
    a `LinearProgram`, the range of the training targets is mapped to its box.
    """

    _training_tol = 1e-3

    def __init__(
        self,
        program: Program | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        schedule: str = "cosine",
        optimizer: str = "adam",
        weight_decay: float | None = None,
        dropout: float | None = None,
        validation_fraction: float = 0.0,
        patience: int | None = None,
        tol: float | None = None,
        engine: str = "auto",
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.program = program
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.optimizer = optimizer
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.tol = tol
        self.engine = engine
        self.verbose = verbose
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a constant rate. The first call sets the scales."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The targets of each row: a vector if the model was fitted to a vector."""
        y = self._rescale(self._outputs(X))
        return y[:, 0] if self._vector_target else y

    def solve(self, X: Any, *, tol: float | None = None, max_iter: int | None = None) -> Solution:
        """The `Solution` for each row of `X`, with `y` and `error_bound` in the targets' units."""
        inner = super().solve(X, tol=tol, max_iter=max_iter)
        bound = inner.error_bound * self.target_scale_.max()
        return replace(inner, y=self._rescale(inner.y), error_bound=bound)

    def _rescale(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.target_scale_ + self.target_mean_

    def _inner_tol(self, tol: float | None) -> float | None:
        return None if tol is None else tol / float(self.target_scale_.max())

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray | None) -> int:
        self._vector_target = y.ndim == 1
        targets = _columns(y)
        # Measured against the largest value, so that squares neither overflow nor vanish.
        unit = np.maximum(abs(targets).max(axis=0), np.finfo(float).tiny)
        weights = None if weights is None else weights.astype(float)
        mean = np.average(targets / unit, axis=0, weights=weights)
        spread = np.sqrt(np.average((targets / unit - mean) ** 2, axis=0, weights=weights))
        if super()._unfitted_program().layers()[-1][1].boxed:
            used = (targets if weights is None else targets[weights > 0]) / unit
            mean, spread = (used.max(axis=0) + used.min(axis=0)) / 2, np.ptp(used, axis=0) / 2
        self.target_mean_ = mean * unit
        self.target_scale_ = np.where(spread > 1e-14, spread * unit, 1.0)
        return targets.shape[1]

    def _unfitted_program(self) -> Program:
        program = super()._unfitted_program()
        last = program.layers()[-1][1]
        if stated := last.stated_constraints():
            units = self.target_mean_, self.target_scale_
            last.set_params(constraints=[standardised(c, *units) for c in stated])
        return program

    def _check_targets(self, y: np.ndarray) -> None:
        if not (stated := self.program_.layers()[-1][1].stated_constraints()):
            return
        scaled = (_columns(y) - self.target_mean_) / self.target_scale_
        # A hundredth of the targets' spread lets through values that were only rounded.
        if (share := share_outside(stated, scaled, 0.01)) >= 0.05:
            warnings.warn(
                f"{share:.0%} of the training targets break the constraints, so no prediction "
                "can match them. Check the constraints and their units.",
                stacklevel=4,
            )

    def _loss(self, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Loss:
        targets = _columns(y)
        if targets.shape[1] != len(self.target_mean_):
            raise ValueError(f"y has {targets.shape[1]} targets, not {len(self.target_mean_)}")
        scaled = (targets - self.target_mean_) / self.target_scale_
        return SquaredError(np.ascontiguousarray(scaled, weights.dtype), weights)

    def _score_outputs(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if len(y) < 2 or not np.isfinite(outputs).all():
            return np.nan
        return r2_score(_columns(y), self._rescale(outputs), sample_weight=weights)

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        arrays = {"target_mean": self.target_mean_, "target_scale": self.target_scale_}
        return {"vector_target": self._vector_target}, arrays

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        self._vector_target = bool(header["vector_target"])
        stored = np.stack([arrays["target_mean"], arrays["target_scale"]])
        self.target_mean_, self.target_scale_ = check_finite("the targets", stored, np.dtype(float))
        return len(self.target_mean_)


def _columns(y: Any) -> np.ndarray:
    dense = y.toarray() if sparse.issparse(y) else y
    return check_finite("y", dense, np.dtype(float)).reshape(len(dense), -1)
