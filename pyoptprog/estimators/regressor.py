"""Regression: a program's outputs are the standardised targets."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from pyoptprog import storage
from pyoptprog.constraints.audit import share_outside
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.precision import column_eps
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rules import rules_of, stated
from pyoptprog.constraints.text import Columns
from pyoptprog.data.matrices import Encoded
from pyoptprog.engines.arrays import Inputs, Params, check_finite
from pyoptprog.engines.losses import Loss, SquaredError
from pyoptprog.engines.solution import Failures, Solution, Status
from pyoptprog.estimators.base import ProgramEstimator
from pyoptprog.estimators.inputs import Data, fold
from pyoptprog.estimators.limited import r2_where_present, regions_of
from pyoptprog.estimators.projection import error_gain, project, residual_covariance
from pyoptprog.estimators.trends import fit_trends
from pyoptprog.names import check_row_order, select_inputs, select_targets
from pyoptprog.programs.base import Program

# Their covariance costs the square of the targets, and a known output the cube.
_MOST_COVARYING = 500
_MOST_RESIDUALS = 20_000
# In `partial_fit`, this many rows replace what was learned of the residuals.
_ENOUGH_RESIDUALS = 1000


class ProgramRegressor(MultiOutputMixin, RegressorMixin, ProgramEstimator):
    """A regressor whose predictions are the solution of `program`, trained on squared error.

    It takes one target or several, and has the options of `ProgramClassifier` but
    `label_smoothing`. The program works on `(y - target_mean_) / target_scale_`, and `params_` is
    in those units. `predict`, `solve` and a `tol` that you set are in the units of `y`; the
    default tolerances are relative to `target_scale_`. Constraints are in the units of `y` too. For
    a `LinearProgram`, the range of the training targets is mapped to its box.

    Among several targets some may be NaN, and the row then trains the others.

    Attributes
    ----------
    covariance_ : that of the training residuals, for 2 to 500 targets, and otherwise None. It says
        how the other targets adjust to `known` ones.
    """

    covariance_: Any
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
        encode: bool = False,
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
        self.encode = encode
        self.verbose = verbose
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a constant rate. The first call sets the scales."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """The targets of each row: a vector if the model was fitted to a vector.

        `known` is shaped like them, and holds them fixed where it is not NaN. A row whose limits
        leave no point gets NaN, with a warning.
        """
        if known is None:
            y = self._rescale(*self._outputs(X))
        else:
            check_row_order(X=X, known=known)
            model, X = fold(self, self._encoded(X))
            Failures.of(solution := model._solve(X, known)).warn()
            y = solution.y
        return y[:, 0] if self._vector_target else y

    def solve(
        self, X: Any, *, tol: float | None = None, max_iter: int | None = None, known: Any = None
    ) -> Solution:
        """The `Solution` for each row of `X`, with `y` and `error_bound` in the targets' units."""
        check_row_order(X=X, known=known)
        solution = self._solve(X, known, tol, max_iter)
        Failures.of(solution).warn()
        return solution

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the targets, without empty ones and infeasible rows."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        return r2_where_present(select_targets(y, self._target_names), predicted, sample_weight)

    def _solve(
        self, X: Any, known: Any = None, tol: float | None = None, max_iter: int | None = None
    ) -> Solution:
        if known is not None and getattr(self, "covariance_", None) is not None:
            return self._conditioned(self._encoded(X), known, tol, max_iter)
        inner = super()._solve(X, known, tol, max_iter)
        y, bound = self._rescale(inner.y, inner._regions), inner.error_bound
        bound = bound * self.target_scale_.max()
        if inner._regions is not None:
            size = np.hypot.reduce(abs(np.nan_to_num(y)) + abs(self.target_mean_), axis=1)
            bound += 10 * np.finfo(float).eps * size
        return replace(inner, y=y, error_bound=bound)

    def _conditioned(self, X: Any, known: Any, tol: float | None, max_iter: int | None) -> Solution:
        """Each row's solution, moved to its known outputs if it has any.

        The energy itself could hold them. But its curvature serves to follow the input, and even
        when trained on known outputs it moves the others much less well than the residuals do.
        """
        tol = self.tol if tol is None else tol
        # Moving a solution can magnify its error, so it is first found that much more closely.
        gain = error_gain(self.covariance_, self.target_scale_)
        regions = self._rows_to_solve(X, known)[1]
        free = self._solve(X, None, None if tol is None else tol / max(gain, 1), max_iter)
        assert regions is not None and regions.known is not None
        finite = np.isfinite(free.y)
        start = np.where(finite, free.y, self.target_mean_)
        moved = project(start, regions, self.covariance_, self._solves_with)
        moved.error_bound[:] += gain * free.error_bound
        stays = np.isnan(regions.known).all(axis=1) | ~finite.all(axis=1)
        free = replace(free, multipliers=np.c_[free.multipliers, np.zeros(free.y.shape)])
        for name in ("y", "objective", "iterations", "error_bound", "multipliers"):
            getattr(moved, name)[stays] = getattr(free, name)[stays]
        first = stays | (moved.converged & ~free.converged)
        moved.status[first], moved.converged[first] = free.status[first], free.converged[first]
        if tol is not None:
            # The bound decides, also for a row that stopped short of the closer tolerance.
            met = (moved.error_bound <= tol) & np.isfinite(moved.y).all(axis=1)
            moved.status[met], moved.converged[met] = Status.CONVERGED, True
        return moved

    def _learn_trends(self, data: Data) -> None:
        if data.ramped:
            fit_trends(self.program_, self.params_, self.table_, data.X, data.rows)

    def _learn_residuals(self, data: Data) -> None:
        earlier, self.covariance_ = getattr(self, "covariance_", None), None
        if not 1 < len(self.target_mean_) <= _MOST_COVARYING:
            return
        rows = data.rows[:: -(-len(data.rows) // _MOST_RESIDUALS)]
        regions, tol = data.regions and data.regions[rows], self._training_tol
        outputs = self.program_.outputs(self.params_, data.X[rows], regions, tol)[0]
        weights = data.weights[rows] if len(data.weights) else np.ones(len(rows))
        with np.errstate(over="ignore"):
            found = residual_covariance(data.y[rows], self._rescale(outputs), weights.astype(float))
        if np.isfinite(found).all() and (found.diagonal() > 0).all():
            share = min(len(rows) / _ENOUGH_RESIDUALS, 1)
            self.covariance_ = found if earlier is None else earlier + share * (found - earlier)

    def _rescale(self, outputs: np.ndarray, regions: Regions | None = None) -> np.ndarray:
        if regions is not None:
            return regions.restored(outputs, self._last().barrier == 0)
        return outputs * self.target_scale_ + self.target_mean_

    def _last(self) -> Any:
        return self.program_.layers()[-1][1]

    def _units(self) -> tuple[Columns, np.ndarray, np.ndarray]:
        targets = Columns("y", len(self.target_mean_), self._target_names)
        return targets, self.target_mean_, self.target_scale_

    def _regions(
        self, X: Inputs, source: Encoded | None, known: Any, eps: np.ndarray
    ) -> Regions | None:
        last, (targets, mean, scale) = self._last(), self._units()
        # Without a covariance the program itself must hold what is known, or say that it cannot.
        held = known is not None and getattr(self, "covariance_", None) is None
        if last.rules(len(mean), held) is None and known is None:
            return None
        fitted = last.constraints if last.takes_constraints else None
        if not isinstance(fitted, Fitted):
            # The constraints are in the program's units, if the user has put any there.
            fitted = Fitted.recovered(stated(fitted), None, targets, mean, scale)
        rules = rules_of(fitted, len(mean), known is not None)
        assert rules is not None
        return regions_of(rules, X, source, known, eps)

    def _rows_to_solve(self, X: Any, known: Any = None) -> tuple[Inputs, Regions | None]:
        encoded = self._encoded(X)
        X, source = self._inputs(encoded), encoded if isinstance(encoded, Encoded) else None
        regions = self._regions(X, source, known, column_eps(select_inputs(self, encoded)))
        # The predictions are float64, and should meet their limits to that precision.
        return X if regions is None else X.astype(float, copy=False), regions

    def _inner_tol(self, tol: float | None) -> float | None:
        return None if tol is None else tol / float(self.target_scale_.max())

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray | None) -> int:
        self._vector_target = y.ndim == 1
        targets = _columns(y)
        present = ~np.isnan(targets)
        shares = present * (1.0 if weights is None else weights.astype(float)[:, None])
        for place in np.flatnonzero(~shares.any(axis=0))[:1]:
            name = Columns("y", None, self._target_names).name(place)
            raise ValueError(f"the target {name!r} is empty in every training row")
        # Measured against the largest value, so that squares neither overflow nor vanish.
        unit = np.maximum(np.nanmax(abs(targets), axis=0), np.finfo(float).tiny)
        scaled = np.nan_to_num(targets) / unit
        mean = _average(scaled, weights, present)
        spread = np.sqrt(_average((scaled - mean) ** 2, weights, present))
        if self._unfitted_program().layers()[-1][1].boxed:
            used = np.where(shares > 0, scaled, np.nan)
            top, bottom = np.nanmax(used, axis=0), np.nanmin(used, axis=0)
            mean, spread = (top + bottom) / 2, (top - bottom) / 2
        self.target_mean_ = mean * unit
        self.target_scale_ = np.where(spread > 1e-14, spread * unit, 1.0)
        return targets.shape[1]

    def _fit_program(self, data: Data, outputs: int) -> Program:
        program = super()._fit_program(data, outputs)
        last: Any = program.layers()[-1][1]
        targets, mean, scale = self._units()
        if last.takes_constraints and stated(last.constraints):
            tabular = data.source is not None and data.source.table is not None
            last.constraints = Fitted.of(
                last.constraints, targets, data.inputs, mean, scale, tabular
            )
        return program

    def _usable(self, data: Data, params: Params) -> Data:
        if _columns(data.y).shape[1] != len(self.target_mean_):
            count = _columns(data.y).shape[1]
            raise ValueError(f"y has {count} targets, not {len(self.target_mean_)}")
        if (regions := self._regions(data.X, data.source, None, data.input_eps)) is None:
            return data
        rows = data.rows if regions.rules.follow_rows else data.rows[:1]
        points, failures = self.program_.outputs(params, data.X[rows], regions[rows], None, 0)
        if failures.infeasible == len(rows):
            raise ValueError(f"every training row is infeasible. The first is {failures.first}")
        if failures.infeasible:
            failures.warn_infeasible("they are left out", 5, "training rows")
        rows = rows[~np.isnan(points[:, 0])] if regions.rules.follow_rows else data.rows
        # A hundredth of the targets' spread lets through values that were only rounded.
        if (share := share_outside(regions[rows], _columns(data.y)[rows], 0.01)) >= 0.05:
            warnings.warn(
                f"{share:.0%} of the training targets break the constraints, so no prediction "
                "can match them. Check the constraints and their units.",
                stacklevel=4,
            )
        return data._replace(rows=rows, regions=regions)

    def _loss(self, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Loss:
        scaled = (_columns(y) - self.target_mean_) / self.target_scale_
        return SquaredError(np.ascontiguousarray(scaled, weights.dtype), weights)

    def _score_outputs(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if len(y) < 2 or not np.isfinite(outputs).all():
            return np.nan
        return r2_where_present(y, self._rescale(outputs), weights)

    def _cotangent(self, outputs: np.ndarray, k: int) -> np.ndarray:
        gradient = np.zeros_like(outputs)
        gradient[:, k] = self.target_scale_[k]
        return gradient

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        arrays = {"target_mean": self.target_mean_, "target_scale": self.target_scale_}
        if (covariance := getattr(self, "covariance_", None)) is not None:
            arrays["covariance"] = covariance
        fitted = getattr(self._last(), "constraints", None)
        constraints = fitted.to_json() if isinstance(fitted, Fitted) else None
        return {"vector_target": self._vector_target, "constraints": constraints}, arrays

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        self._vector_target = bool(header["vector_target"])
        stored = np.stack([arrays["target_mean"], arrays["target_scale"]])
        self.target_mean_, self.target_scale_ = check_finite("the targets", stored, np.dtype(float))
        self.covariance_ = covariance = arrays.get("covariance")
        if covariance is not None and covariance.shape != stored.shape[1:] * 2:
            raise ValueError("its covariance does not match its targets")
        if described := header.get("constraints"):
            last = self._last()
            last.constraints = Fitted.from_json(described, last.constraints, *self._units())
            last.rules(len(self.target_mean_))
        self._upgrade()
        return len(self.target_mean_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "program_" in state:
            self._upgrade()

    def _upgrade(self) -> None:
        """Models of format 1, and their pickles, hold only the standardised constraints."""
        last = self._last()
        if last.takes_constraints and type(last.constraints) is list and last.constraints:
            original = getattr((self.program or last).layers()[-1][1], "constraints", None)
            last.constraints = Fitted.recovered(last.constraints, original, *self._units())


def _columns(y: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(y).reshape(len(y), -1)


def _average(values: np.ndarray, weights: np.ndarray | None, present: np.ndarray) -> np.ndarray:
    weights = None if weights is None else weights.astype(float)
    total, share = (np.average(a, axis=0, weights=weights) for a in (values * present, present))
    return total if present.all() else total / share
