"""Calibrating a trained regressor: its quantiles and residuals on held-out samples, and its totals.

Calibration adds one number to each output, so a monotone model stays so.
"""

import logging
import math
import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.constraints.intervals import Intervals
from pyoptprog.training.epochs import Validation, run_epochs
from pyoptprog.training.losses import Loss, Pinball, Tweedie
from pyoptprog.training.model import MOST_RESIDUALS, HeldOut, Model, initial_state
from pyoptprog.training.training_set import Splitter, TrainingSet

# With fewer folds the copies would learn from less than the model does, and ranges be too wide.
_FOLDS = 10
_LEAST_SAMPLES = 20
# So many held-out samples fix the coverage of a 90% range to about 0.7%.
_ENOUGH_HELD = 2000
# A small training set spares up to a third of its samples to have so many residuals.
_ENOUGH_RESIDUALS = 200
# The copy that gives them trains on no more samples, so it adds little to a long fit.
_MOST_IN_COPY = 20_000

_log = logging.getLogger(__name__)


def calibrated_loss(
    model: Model,
    data: TrainingSet,
    splitter: Splitter,
    validation: Validation | None,
    verbose: bool,
) -> Loss:
    """The loss of `model`, which was trained on `data` and `validation`, once calibrated."""
    if isinstance(model.loss, Tweedie):
        return _balanced(model, model.loss, data)
    if isinstance(model.loss, Pinball) and len(data.rows) >= _LEAST_SAMPLES:
        if verbose:
            _log.info("Calibrating the quantiles on held-out rows.")
        return _cross_fitted(model, data, splitter, validation)
    return model.loss


def _balanced(model: Model, loss: Tweedie, data: TrainingSet) -> Loss:
    rows = data.rows
    least, most = np.zeros(1), np.full(1, np.inf)
    if data.bounds is not None:
        intervals = Intervals(data.bounds[rows], loss.least)
        least, most = intervals.least, intervals.most
    weights = data.weights[rows] if len(data.weights) else data.weights
    return loss.balanced(model.outputs(data)[rows], data.y[rows], weights, least, most)


def _cross_fitted(
    model: Model, data: TrainingSet, splitter: Splitter, validation: Validation | None
) -> Loss:
    """Calibrate on folds, each predicted by a copy of the model that is trained without it.

    A model lies closer to the samples that it trained on than to new ones, so those cannot serve.
    """
    folds = splitter.folds(data, _FOLDS)
    if len(folds) < 2:
        return model.loss
    folds = folds[: math.ceil(_ENOUGH_HELD * _FOLDS / len(data.rows))]
    data = data.in_quick_precision()
    outputs = [_without(fold, model, data, validation).outputs(data.take(fold)) for fold in folds]
    held = data.take(np.concatenate(folds))
    return model.loss.calibrated(np.concatenate(outputs), held.y, held.weights)


def held_out_residuals(
    model: Model, data: TrainingSet, splitter: Splitter, verbose: bool
) -> HeldOut | None:
    """The residuals of a copy of the model that is trained without some of the samples."""
    count = len(data.rows)
    if count < _LEAST_SAMPLES or not model.loss.has_scenarios:
        return None
    size = min(max(count // 5, _ENOUGH_RESIDUALS), count // 3, MOST_RESIDUALS)
    if not len(held := splitter.hold_out(data, data.rows, size)):
        return None
    if verbose:
        _log.info("Measuring the errors on held-out rows.")
    others = np.setdiff1d(data.rows, held)
    others = splitter.draw(data, others, min(len(others), _MOST_IN_COPY))
    part = data.take(np.r_[held, others]).in_quick_precision()
    held = part.rows[: len(held)]
    try:
        return _without(held, model, part, None).measure(part, held)
    except FloatingPointError:
        # The model itself is sound, and only its scenarios are lost.
        return None


def _without(
    held: np.ndarray, model: Model, data: TrainingSet, validation: Validation | None
) -> Model:
    """A copy of the model that is trained afresh, without the samples `held`."""
    scales, seed = model.state.input_scales, model.state.seed
    copy = replace(model, state=initial_state(model.program, model.loss, data, scales, seed))
    copy.keep_solutions(data)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        run_epochs(copy, replace(data, rows=np.setdiff1d(data.rows, held)), validation)
    return copy
