"""Regression: a program's outputs are the standardised targets."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from pyoptprog import storage
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Params
from pyoptprog.engines.solution import Failures, Solution
from pyoptprog.estimators import inputs
from pyoptprog.estimators.base import ProgramEstimator, fitted_attribute
from pyoptprog.estimators.reconciler import Reconciler, residual_covariance
from pyoptprog.names import check_row_order, select_targets
from pyoptprog.programs.base import Program
from pyoptprog.training.checkpoints import ModelFile
from pyoptprog.training.losses import Loss, SquaredError, r2_where_present
from pyoptprog.training.training_set import TrainingSet

# The residuals' covariance costs the square of the number of targets, and a known output the cube.
_MOST_COVARYING = 500
_MOST_RESIDUALS = 20_000
# In `partial_fit`, this many samples replace what was learned of the residuals.
_ENOUGH_RESIDUALS = 1000


class ProgramRegressor(MultiOutputMixin, RegressorMixin, ProgramEstimator):
    """A regressor whose predictions are the solution of `program`, trained on squared error.

    It takes one target or several, and has the options of `ProgramClassifier` but
    `label_smoothing` and `calibrate`. The program works on `(y - target_mean_) / target_scale_`,
    and `params_` is in those units. `predict`, `solve`, constraints and a `tol` that you set are in
    the units of `y`; the default tolerances are relative to `target_scale_`. For a `LinearProgram`,
    the range of the training targets is mapped to its box.

    Among several targets some may be NaN, and the sample then trains the others.

    Attributes
    ----------
    covariance_ : that of the training residuals, for 2 to 500 targets, and otherwise None. It says
        how the other targets adjust to `known` ones.
    """

    covariance_ = fitted_attribute("model_.loss.covariance")
    target_mean_ = fitted_attribute("model_.loss.mean")
    target_scale_ = fitted_attribute("model_.loss.scale")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more pass over these samples, at a constant rate. The first call sets the scales."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """The targets of each sample: a vector if the model was fitted to a vector.

        `known` is shaped like them, and holds them fixed where it is not NaN. A sample whose
        feasible region is empty gets NaN, with a warning.
        """
        if known is None:
            y = self._in_target_units(*self._outputs(X))
        else:
            check_row_order(X=X, known=known)
            solution = self.solve_quietly(X, known)
            Failures.of(solution).warn()
            y = solution.y
        return y[:, 0] if self.loss_.vector else y

    def solve(
        self, X: Any, *, tol: float | None = None, max_iter: int | None = None, known: Any = None
    ) -> Solution:
        """The `Solution` for each row of `X`, with `y` and `error_bound` in the targets' units."""
        check_row_order(X=X, known=known)
        samples = self._samples(X)
        solution = self._solve(self.params_, samples, known, tol, max_iter)
        Failures.of(solution).warn()
        return solution

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible samples."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = inputs.float_targets(select_targets(y, inputs.target_names(self)))
        return r2_where_present(y, predicted, sample_weight)

    def _new_loss(self, y: np.ndarray, weights: np.ndarray) -> Loss:
        program = self._given_program()
        boxed = program is not None and program.layers()[-1][1].boxed
        return SquaredError.fit(y, weights, inputs.target_names(self), boxed)

    def _new_program(self, samples: Samples, loss: Any) -> Program:
        """The program, with its constraints restated for the standardised targets."""
        program = super()._new_program(samples, loss)
        last: Any = program.layers()[-1][1]
        if program.has_constraints():
            names = inputs.input_names(self, samples)
            columns = Columns("x", len(names) if names else samples.shape[1], names)
            tabular = samples.table is not None
            last.constraints = Fitted.of(
                last.constraints, self._targets(loss), columns, loss.mean, loss.scale, tabular
            )
            program.check_constraints(samples.shape[1], loss.n_outputs)
        return program

    def _targets(self, loss: Loss) -> Columns:
        return Columns("y", loss.n_outputs, inputs.target_names(self))

    def _regions(
        self, program: Program, loss: Any, samples: Samples, known: Any = None
    ) -> Regions | None:
        # Without a covariance the program itself must hold what is known, or say that it cannot.
        holds_known = known is not None and self.covariance_ is None
        if program.compiled(loss.n_outputs, holds_known) is None and known is None:
            return None
        compiled = program.target_constraints(self._targets(loss), loss.mean, loss.scale)
        return inputs.bind_samples(compiled, samples, known)

    def _after_training(self, data: TrainingSet) -> None:
        """Update `covariance_` from the residuals of evenly spaced training samples."""
        earlier = self.covariance_
        self.covariance_ = None
        if not 1 < self.loss_.n_outputs <= _MOST_COVARYING:
            return
        some = data.take(data.rows[:: math.ceil(len(data.rows) / _MOST_RESIDUALS)])
        tol = self.loss_.training_tol
        outputs, _ = self.program_.outputs(self.params_, some.X, some.regions, tol)
        weights = some.weights.astype(float) if len(some.weights) else np.ones(len(some.y))
        with np.errstate(over="ignore"):
            found = residual_covariance(some.y, self.loss_.predict(outputs), weights)
        if np.isfinite(found).all() and (found.diagonal() > 0).all():
            share = min(len(some.y) / _ENOUGH_RESIDUALS, 1)
            self.covariance_ = found if earlier is None else earlier + share * (found - earlier)

    def _solve(
        self, params: Params, samples: Samples, known: Any, tol: float | None, max_iter: int | None
    ) -> Solution:
        if known is not None and self.covariance_ is not None:
            regions = self._regions(self.program_, self.loss_, samples, known)
            assert regions is not None
            return Reconciler(self.covariance_, self._solves_with).condition(
                lambda closer_tol: self._solve(params, samples, None, closer_tol, max_iter),
                regions,
                self.tol if tol is None else tol,
            )
        inner = super()._solve(params, samples, known, tol, max_iter)
        y = self._in_target_units(inner.y, inner.regions)
        bound = inner.error_bound * self.target_scale_.max()
        if inner.regions is not None:
            # Changing the units rounds, and so does keeping the result within its bounds.
            size = np.hypot.reduce(abs(np.nan_to_num(y)) + abs(self.target_mean_), axis=1)
            bound += 10 * np.finfo(float).eps * size
        return replace(inner, y=y, error_bound=bound)

    def _in_target_units(self, outputs: np.ndarray, regions: Regions | None) -> np.ndarray:
        if regions is None:
            return self.loss_.predict(outputs)
        return regions.to_stated_units(outputs, exact=self.program_.layers()[-1][1].barrier == 0)

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: storage.Arrays, **options: Any) -> Self:
        """The regressor that a model file holds, with its constraints as they were stated."""
        estimator = super().from_stored(header, arrays, **options)
        if header["constraints"]:
            loss, last = estimator.loss_, estimator.program_.layers()[-1][1]
            units = estimator._targets(loss), loss.mean, loss.scale
            last.constraints = Fitted.from_json(header["constraints"], last.constraints, *units)
            last.compiled(loss.n_outputs)
        return estimator

    def _file(self) -> ModelFile:
        kind, header, arrays = super()._file()
        fitted = self.program_.layers()[-1][1].constraints
        header["constraints"] = fitted.to_json() if isinstance(fitted, Fitted) else None
        return kind, header, arrays
