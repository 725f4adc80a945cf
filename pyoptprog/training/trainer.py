"""The course of a fit: initial parameters, held-out samples, trials, epochs and calibration."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from pyoptprog.constraints.audit import share_outside
from pyoptprog.constraints.intervals import Intervals
from pyoptprog.engines.solution import Failures
from pyoptprog.programs.base import Program
from pyoptprog.training import trials
from pyoptprog.training.calibration import calibrated_loss, held_out_residuals
from pyoptprog.training.checkpoints import Checkpoint
from pyoptprog.training.defaults import choose_settings, input_scales
from pyoptprog.training.epochs import Validation, run_epochs
from pyoptprog.training.factors import fold_basis
from pyoptprog.training.losses import Loss, as_matrix, r2_where_present
from pyoptprog.training.model import Model, initial_state
from pyoptprog.training.options import Options, without_none
from pyoptprog.training.probes import probe
from pyoptprog.training.search import search
from pyoptprog.training.training_set import Splitter, TrainingSet
from pyoptprog.training.trends import fit_trends

# Samples that are held out only for calibration train too after this share of the epochs, when the
# logits have all but reached their final size.
_CALIBRATION_SHARE = 0.7

_log = logging.getLogger(__name__)


class Trainer:
    """Trains `model` in place, so that an interrupted fit leaves its last finished step.

    Make one with `start` or `continuing`. They refuse whatever cannot train, and take no step.
    """

    def __init__(self, model: Model, data: TrainingSet, options: Options) -> None:
        model.loss.check_targets(data.y)
        if data.directions is not None and options["optimizer"] != "adam":
            raise ValueError("monotonic_cst needs optimizer='adam', whose steps keep the signs")
        self.model = model
        self.data = _feasible_part(model, data)
        self.options = options

    @classmethod
    def start(
        cls, data: TrainingSet, program: Program, loss: Loss, options: Options, seed: int
    ) -> Self:
        """The trainer of a new model. `options` come from `check_options`."""
        count = len(data.rows)
        ramps = data.source.ramps
        if loss.several_labels and options["label_smoothing"] is None:
            options = options | {"label_smoothing": 0.0}
        settings = choose_settings(options, (count, data.X.shape[1]), loss.classifies, ramps)
        engine = program.choose_engine(options["engine"])
        scales = data.encoding.rates(count) if ramps else input_scales(data.X, data.rows)
        state = initial_state(program, loss, data, scales, seed)
        return cls(Model(program, loss, engine, settings, state), data, options)

    @classmethod
    def continuing(cls, model: Model, data: TrainingSet, options: Options) -> Self:
        """The trainer of a fitted model on more data, in the model's own precision."""
        dtype = model.state.input_scales.dtype
        # Julia updates the parameters in place, and the user may have replaced them since.
        params = model.program.check_params(model.state.params, data.X.shape[1], dtype)
        model.state.params = {name: array.copy("F") for name, array in params.items()}
        trainer = cls(model, data, options)
        trainer.data = trainer.data.astype(dtype)
        return trainer

    def fit(self, checkpoint: Checkpoint | None = None, verbose: bool = False) -> None:
        """Train the new model for all its epochs, or for those that `checkpoint` still lacks."""
        model, data, options = self.model, self.data, self.options
        stored = checkpoint.header if checkpoint else None
        if stored:
            # A resumed run holds out the samples that it began with.
            options = options | stored["hold_out"]
        adam = model.settings["optimizer"] == "adam"
        calibrate = model.loss.classifies and options["calibrate"]
        stratify = model.loss.classifies and not model.loss.several_labels
        splitter = Splitter(model.state.seed, stratify, options["group_copies"])
        held = splitter.for_validation(data, model.settings["validation_fraction"])

        # Trials on a table choose the settings that the user left open, and a temperature.
        free = [name for name in trials.VARIED if options[name] is None]
        if stored:
            model.trials = stored["trials"]
            model.settings |= {name: stored["settings"][name] for name in free if model.trials}
        elif adam and data.source.ramps and options["trials"]:
            self._run_trials(np.setdiff1d(data.rows, held), splitter, free, calibrate, verbose)

        # A classifier with neither validation nor trials holds samples out for its temperature.
        held_epochs = model.settings["epochs"]
        if adam and calibrate and not len(held) and not model.trials:
            held = splitter.for_calibration(data)
            held_epochs = round(_CALIBRATION_SHARE * held_epochs)
        validation = Validation(held, held_epochs, calibrate) if len(held) else None

        quick = data.astype(checkpoint.dtype) if checkpoint and stored else self._quick_data()
        with _in_precision(model, quick.X.dtype):
            model.keep_solutions(quick)
            if checkpoint:
                checkpoint.attach(model, quick, options)
            run_epochs(model, quick, validation, checkpoint.save if checkpoint else None, verbose)
            # A regressor of a table learns how to go on beyond the range of each number.
            if data.source.ramps and not model.loss.classifies:
                fit_trends(model, quick)

        if model.loss.classifies:
            return
        if options["calibrate"]:
            model.loss = calibrated_loss(model, data, splitter, validation, verbose)
        if validation and (found := model.measure(data, validation.rows)):
            model.held_out = found
        elif options["calibrate"] and not model.held_out:
            model.held_out = held_out_residuals(model, data, splitter, verbose)

    def _quick_data(self) -> TrainingSet:
        """The samples in the precision of the epochs, which is single where that loses nothing."""
        model = self.model
        is_default = model.settings["optimizer"] == "adam" and model.settings["tol"] is None
        suits = is_default and model.engine == "native" and model.program.suits_float32()
        return self.data.in_quick_precision() if suits else self.data

    def fit_one_epoch(self) -> None:
        """Train once more on every sample, at a constant rate. The model's settings stay."""
        model = self.model
        options = self.options | model.settings | without_none(self.options)
        settings = choose_settings(options, self.data.X.shape, model.loss.classifies)
        settings.update(epochs=len(model.state.history) + 1, schedule="constant", patience=None)
        run_epochs(replace(model, settings=settings), self.data)

    def trial_error(self) -> float:
        """A short trial's held-out error in the targets' stated units, relative to their spread."""
        model = self.model
        splitter = Splitter(model.state.seed, False, self.options["group_copies"])
        runner = trials.TrialRunner.of(model, self.data, self.data.rows, splitter)
        trial, fitted = runner.fit(model.settings, model.state.input_scales)
        if trial["loss"] is None:
            return np.inf
        held = runner.data.take(runner.held)
        units = held.regions.target_units() if held.regions else 1
        actual, predicted = as_matrix(held.y), model.loss.predict(fitted.outputs(held))
        weights = held.weights if len(held.weights) else None
        return 1 - r2_where_present(units * actual, units * predicted, weights)

    def _run_trials(
        self, rows: np.ndarray, splitter: Splitter, free: list[str], calibrate: bool, verbose: bool
    ) -> None:
        """Record trials on `rows` in the model, and start it again with what they chose."""
        if len(rows) < trials.LEAST_SAMPLES:
            return
        if verbose:
            _log.info("Trying settings on held-out rows.")
        model = self.model
        runner = trials.TrialRunner.of(model, self.data, rows, splitter)
        scales, probed = probe(runner)
        if free or calibrate:
            model.trials, best = search(runner, scales, free, probed)
            model.settings |= {name: best.trial[name] for name in free}
            model.held_out = best.model.measure(runner.data, runner.held)
            if calibrate:
                model.loss = model.loss.with_calibration(best.trial)
        model.state = initial_state(model.program, model.loss, self.data, scales, model.state.seed)


@contextmanager
def _in_precision(model: Model, dtype: np.dtype) -> Iterator[None]:
    """Give the model's state this precision for a while."""
    own = model.state.input_scales.dtype
    model.state.convert(dtype)
    try:
        yield
    finally:
        model.state.convert(own)


def _feasible_part(model: Model, data: TrainingSet) -> TrainingSet:
    """`data` without its infeasible samples. Warns of them, and of infeasible targets."""
    regions = data.regions or data.bounds
    if regions is None:
        return data
    # If all samples share their region, one stands for them all.
    varies = regions.compiled.varies_by_sample
    rows = data.rows if varies else data.rows[:1]
    points, failures = _feasible_points(model, data, rows)
    if failures.infeasible == len(rows):
        raise ValueError(f"every training row is infeasible. The first is {failures.first}")
    if failures.infeasible + failures.lost == len(rows):
        raise ValueError("in no training row was a point found that meets the constraints")
    failures.warn_infeasible("they are left out", 9, "training rows")
    rows = rows[~np.isnan(points[:, 0])] if varies else data.rows
    targets = as_matrix(data.y)[rows]
    # Under a log link a count of zero is no sign that a floor on its mean is wrong.
    targets = np.where(targets > model.loss.least, targets, np.nan)
    # A hundredth of the targets' spread lets through values that were only rounded.
    share = share_outside(regions[rows], targets, 0.01)
    if share >= 0.05:
        warnings.warn(
            f"{share:.0%} of the training targets break the constraints, so no prediction "
            "can match them. Check the constraints and their units.",
            stacklevel=8,
        )
    return replace(data, rows=rows)


def _feasible_points(
    model: Model, data: TrainingSet, rows: np.ndarray
) -> tuple[np.ndarray, Failures]:
    """A point of the region of each of these samples, or NaN if it has none."""
    if data.bounds is None:
        regions = data.regions and data.regions[rows]
        params, X = fold_basis(model.program, model.state.params, data.X[rows])
        return model.program.outputs(params, X, regions, None, max_iter=0)
    intervals = Intervals(data.bounds[rows], model.loss.least)
    failures = Failures(len(rows), 0, int(intervals.empty.sum()), intervals.first_conflict())
    return intervals.clip(np.zeros(intervals.least.shape)), failures
