"""Regression: a program's outputs are the standardised targets."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import Bounds
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from pyoptprog import storage
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.compiler import rules_in
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.intervals import Intervals, check_intervals
from pyoptprog.constraints.monotone import check_order
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Params
from pyoptprog.engines.solution import Failures, Solution, clipped, has_no_point, in_stated_units
from pyoptprog.estimators import inputs
from pyoptprog.estimators.base import ProgramEstimator, fitted_attribute
from pyoptprog.estimators.similar_rows import size_ranges
from pyoptprog.names import check_row_order, select_targets
from pyoptprog.programs.base import Program
from pyoptprog.reconciliation.covariance import Covariance, largest_values, pairwise_covariance
from pyoptprog.reconciliation.exact import condition
from pyoptprog.reconciliation.projection import Projector
from pyoptprog.reconciliation.residuals import Residuals
from pyoptprog.reconciliation.scenarios import Scenarios
from pyoptprog.training import shares
from pyoptprog.training.checkpoints import ModelFile
from pyoptprog.training.losses import Loss, RegressionLoss, choose_loss
from pyoptprog.training.options import Options, check_options
from pyoptprog.training.trainer import Trainer
from pyoptprog.training.training_set import TrainingSet

# The residuals' covariance costs the square of the number of targets, and a known output the cube.
_MOST_COVARYING = 500
_MOST_RESIDUALS = 20_000
# In `partial_fit`, this many samples replace what was learned of the residuals.
_ENOUGH_RESIDUALS = 1000


@dataclass(repr=False, eq=False, kw_only=True)
class ProgramRegressor(MultiOutputMixin, RegressorMixin, ProgramEstimator):
    """A regressor whose predictions are the solution of `program`.

    It takes one target or several, and has the options of `ProgramClassifier` but
    `label_smoothing`. The program works on `(y - target_mean_) / target_scale_`, or with a log link
    on `log(y / target_mean_) / target_scale_`, and `params_` is in those units. `predict`, `solve`,
    constraints and a `tol` that you set are in the units of `y`, except that with a log link `tol`
    is relative. For a `LinearProgram`, the range of the training targets is mapped to its box.

    Among several targets some may be NaN, and the sample then trains the others.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "quantile", or with a log link "poisson", "gamma" or
        "tweedie". With the last four, each constraint must be on a single target.
    power : of the Tweedie loss, at least 1. It is 1.5 by default.
    quantile : the level for loss="quantile". A list gives a column of predictions for each level.
    scale_rows : whether to learn targets as shares of a total or a cap that constraints state. The
        program's units are then multiplied by each row's size. "auto" decides from the data.
    monotonic_cst : 1 or -1 for each column in which every prediction may only rise or only fall. It
        is a dict by name or position, or a list with 0 for a free column.
    calibrate : shift quantiles so that held-out samples fall below each as often as they should.
        With a log link, scale the predictions so that their weighted total is the targets'.
        It also measures the residuals for `sample`, which may take one more fit.

    Attributes
    ----------
    scaled_targets_ : the names of the targets that are learned as shares.
    covariance_ : that of the training residuals, which says how the other targets adjust to `known`
        ones. It is None for one target or over 500, a monotone model, and the last four losses.
    """

    loss: str = "squared_error"
    power: float | None = None
    quantile: Any = None
    scale_rows: Any = "auto"

    covariance_ = fitted_attribute("model_.loss.covariance")
    target_mean_ = fitted_attribute("model_.loss.mean")
    target_scale_ = fitted_attribute("model_.loss.scale")

    _bounds = None
    """The `Fitted` rules to which predictions are clipped, if the loss is not affine."""

    @property
    def scaled_targets_(self) -> list[str]:
        rules = self.program_.layers()[-1][1].constraints
        groups = rules.compiled.groups if isinstance(rules, Fitted) else []
        places = sorted(target for group in groups for target in group.targets)
        return [*map(self._targets(self.loss_).name, places)]

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more pass over these samples, at a constant rate. The first call sets the scales."""
        if self.__sklearn_is_fitted__():
            asked = self._chosen_loss()
            if (type(asked), asked.options) != (type(self.loss_), self.loss_.options):
                raise ValueError(
                    "loss, power or quantile differs from what the model was fitted with: "
                    "partial_fit cannot change them, so call fit"
                )
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, *, known: Any = None) -> np.ndarray:
        """The targets of each sample: a vector if the model was fitted to a vector.

        A list of quantiles gives a column for each. `known` is shaped like the targets, and holds
        them fixed where it is not NaN. A sample whose feasible region is empty gets NaN, with a
        warning.
        """
        if known is None and not rules_in(self._bounds):
            outputs, regions = self._outputs(X)
            y = self._in_own_units(outputs, regions)
            y = regions.to_stated_units(y) if regions else y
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

    def sample(
        self, X: Any, n_samples: int = 1, *, known: Any = None, random_state: Any = None
    ) -> np.ndarray:
        """Scenarios of each sample's targets, as `(rows, n_samples, targets)`.

        A scenario is the prediction plus a row of held-out residuals, moved to the nearest point
        that the constraints and `known` allow. A model of a vector gives `(rows, n_samples)`.
        """
        return self.scenarios(X, known=known).draw(n_samples, random_state)

    def scenarios(self, X: Any, *, known: Any = None) -> Scenarios:
        """The distribution that `sample` draws from."""
        check_row_order(X=X, known=known)
        samples, loss = self._samples(X), self.loss_
        residuals = self._held_out_residuals()
        solution = self.solve_quietly(samples)
        if loss.affine:
            compiled = self.program_.target_constraints(self._targets(loss), loss.mean, loss.scale)
            covariance = residuals.covariance
        else:
            # These rules are on single targets, and each is clipped by itself.
            assert self._bounds is not None
            own = self._bounds.compiled
            rules = [*own.stated, Bounds(loss.least, np.inf)]
            compiled = CompiledConstraints(
                rules, own.targets, own.inputs, own.mean, own.scale, own.tabular
            )
            covariance = replace(residuals.covariance, spread=loss.spread).uncorrelated()
        # The scenarios' own warning tells of the infeasible samples.
        Failures.of(solution)._replace(infeasible=0, lost=0).warn(stacklevel=4)
        empty = has_no_point(solution)[:, None]
        regions = inputs.bind_samples(compiled, samples, known)
        return Scenarios(
            np.where(empty, loss.mean, solution.y / regions.target_units()),
            regions,
            residuals,
            Projector(covariance, self._solves_with),
            0 if loss.vector else slice(None),
            loss.error_exponent,
        )

    def _held_out_residuals(self) -> Residuals:
        held, loss = self.model_.held_out, self.loss_
        if not loss.has_scenarios:
            raise ValueError("a model of quantiles has no scenarios: `predict` gives its ranges")
        if held is None or not np.isfinite(held.residuals).any(axis=0).all():
            raise ValueError(
                "this model kept no held-out residuals of some target to draw from. Call `fit` on "
                "at least 20 rows, with calibrate=True or a validation_fraction"
            )
        sizes = abs(loss.mean) + loss.spread if loss.affine else np.zeros(loss.n_targets)
        return Residuals.of(held.residuals, held.weights, sizes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant's loss that the model removes: R² for the squared error, or D².

        It is a mean over the targets or quantiles, without empty targets and infeasible samples.
        """
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        y = inputs.float_targets(select_targets(y, inputs.target_names(self)))
        return self.loss_.explained(y, predicted, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def _chosen_loss(self) -> RegressionLoss:
        options = check_options({name: getattr(self, name) for name in ("loss", "power")})
        return choose_loss(options["loss"], options["power"], self.quantile)

    def _new_loss(self, y: np.ndarray, weights: np.ndarray) -> Loss:
        program = self._given_program()
        boxed = program is not None and program.layers()[-1][1].boxed
        return self._chosen_loss().fitted_to(y, weights, inputs.target_names(self), boxed)

    def _new_program(self, samples: Samples, loss: Any) -> Program:
        """The program, with its constraints restated for the standardised targets."""
        program = super()._new_program(samples, loss)
        self._bounds = None
        if loss.affine and not program.has_constraints():
            return program
        names = inputs.input_names(self, samples)
        columns = Columns("x", len(names) if names else samples.shape[1], names)
        stated = program.layers()[-1][1].constraints
        tabular = samples.table is not None
        rules = Fitted.of(stated, self._targets(loss), columns, *_units(loss), tabular)
        self._keep_rules(program, loss, rules)
        program.check_constraints(samples.shape[1], loss.n_outputs)
        if not loss.affine:
            check_intervals(rules.compiled, samples.shape[1], loss.least, loss.name)
        if self.monotonic_cst_:
            check_order(rules.compiled, self.monotonic_cst_)
        return program

    def _new_trainer(
        self,
        data: TrainingSet,
        program: Program,
        loss: Any,
        options: Options,
        seed: int,
        resumed: Any,
    ) -> Trainer:
        """That of the targets' values, or of their shares."""
        start = functools.partial(shares.start, data, program, loss, options, seed, self._new_loss)
        trainer = start(shares.groups_for(data, program, options, resumed, start))
        regions, rows = trainer.data.regions, trainer.data.rows
        ranges = size_ranges(regions[rows], data.source) if regions else []
        self._size_ranges = [list(each) for each in ranges]
        return trainer

    def _with_regions(self, data: TrainingSet, program: Program, loss: Loss) -> TrainingSet:
        return super()._with_regions(data, program, loss).in_own_units()

    def _keep_rules(self, program: Program, loss: RegressionLoss, rules: Fitted) -> None:
        """Give the rules to the program. If its outputs are not the targets, keep them instead."""
        last = program.layers()[-1][1]
        if loss.affine:
            last.constraints = rules
        else:
            self._bounds = rules
            if last.takes_constraints:
                last.constraints = None

    def _targets(self, loss: RegressionLoss) -> Columns:
        return Columns("y", loss.n_targets, inputs.target_names(self))

    def _regions(
        self, program: Program, loss: Any, samples: Samples, known: Any = None
    ) -> Regions | None:
        if not loss.affine:
            return None
        # Without a covariance the program itself must hold what is known, or say that it cannot.
        holds_known = known is not None and self.covariance_ is None
        if program.compiled(loss.n_outputs, holds_known) is None and known is None:
            return None
        compiled = program.target_constraints(self._targets(loss), loss.mean, loss.scale)
        return inputs.bind_samples(compiled, samples, known)

    def _bounds_of(self, samples: Samples, known: Any = None) -> Regions | None:
        if self._bounds is None or (known is None and not self._bounds.stated):
            return None
        return inputs.bind_samples(self._bounds.compiled, samples, known)

    def _after_training(self, data: TrainingSet) -> None:
        """Note the sizes seen, and update `covariance_` from evenly spaced training samples."""
        if data.regions and self._ranges():
            seen = data.regions[data.rows].inputs
            self._size_ranges = [list(each.widened(seen)) for each in self._ranges()]
        earlier = self.covariance_
        self.covariance_ = None
        # A target that adjusted to a known one would no longer be monotone.
        adjusts = self.loss_.affine and not self.monotonic_cst_
        if not (adjusts and 1 < self.loss_.n_outputs <= _MOST_COVARYING):
            return
        some = data.take(data.rows[:: math.ceil(len(data.rows) / _MOST_RESIDUALS)])
        outputs = self.model_.outputs(some, self.loss_.training_tol)
        weights = some.weights.astype(float) if len(some.weights) else np.ones(len(some.y))
        with np.errstate(over="ignore"):
            residuals = self.loss_.residuals(some.y, outputs)
            found = pairwise_covariance(residuals, weights, largest_values(some.y))
        if np.isfinite(found).all() and (found.diagonal() > 0).all():
            share = min(len(some.y) / _ENOUGH_RESIDUALS, 1)
            self.covariance_ = found if earlier is None else earlier + share * (found - earlier)

    def _solve(
        self, params: Params, samples: Samples, known: Any, tol: float | None, max_iter: int | None
    ) -> Solution:
        solution = self._solve_in_own_units(params, samples, known, tol, max_iter)
        return in_stated_units(solution, self.tol if tol is None else tol)

    def _solve_in_own_units(
        self, params: Params, samples: Samples, known: Any, tol: float | None, max_iter: int | None
    ) -> Solution:
        if known is not None and self.covariance_ is not None:
            regions = self._regions(self.program_, self.loss_, samples, known)
            assert regions is not None
            return condition(
                Covariance.from_matrix(self.covariance_),
                lambda closer: self._solve_in_own_units(params, samples, None, closer, max_iter),
                regions,
                self.tol if tol is None else tol,
                self._solves_with,
            )
        inner = super()._solve(params, samples, known, tol, max_iter)
        y = self._in_own_units(inner.y, inner.regions)
        bound = self.loss_.prediction_error(inner.error_bound, y)
        if inner.regions is not None:
            # Changing the units rounds, and so does keeping the result within its bounds.
            size = np.hypot.reduce(abs(np.nan_to_num(y)) + abs(self.target_mean_), axis=1)
            bound += 10 * np.finfo(float).eps * size
        solution = replace(inner, y=y, error_bound=bound)
        if bounds := self._bounds_of(samples, known):
            return clipped(solution, Intervals(bounds, self.loss_.least))
        return solution

    def _in_own_units(self, outputs: np.ndarray, regions: Regions | None) -> np.ndarray:
        if regions is None:
            return self.loss_.predict(outputs)
        return regions.to_own_units(outputs, exact=self.program_.layers()[-1][1].barrier == 0)

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: storage.Arrays, **options: Any) -> Self:
        """The regressor that a model file holds, with its constraints as they were stated."""
        estimator = super().from_stored(header, arrays, **options)
        if header["constraints"]:
            loss, program = estimator.loss_, estimator.program_
            items, targets = program.layers()[-1][1].constraints or (), estimator._targets(loss)
            rules = Fitted.from_json(header["constraints"], items, targets, *_units(loss))
            estimator._keep_rules(program, loss, rules)
            # Compiled now, a damaged rule is reported as damage to the file.
            _ = rules.compiled
            estimator._size_ranges = header["constraints"]["size_ranges"]
        return estimator

    def _file(self) -> ModelFile:
        kind, header, arrays = super()._file()
        fitted = self.program_.layers()[-1][1].constraints if self.loss_.affine else self._bounds
        header["constraints"] = None
        if isinstance(fitted, Fitted):
            header["constraints"] = fitted.to_json() | {"size_ranges": self._ranges()}
        return kind, header, arrays


def _units(loss: RegressionLoss) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the spread of the targets, for which the rules are compiled."""
    return loss.mean[: loss.n_targets], loss.spread
