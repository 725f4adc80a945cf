"""Trials of the default program, which choose how fast each input of a table learns."""

import math
from dataclasses import replace

import numpy as np

from pyoptprog.data.encode.matrices import stored_columns
from pyoptprog.training import importance
from pyoptprog.training.defaults import default_program
from pyoptprog.training.factors import fold_basis
from pyoptprog.training.options import Settings
from pyoptprog.training.trials import VARIED, TrialRunner, Tried

# Fewer held-out samples rank the columns less surely, and half as many cannot vouch for ramps.
_ENOUGH_HELD = 200
# The factors of the ramps' learning rate: in the first probes, where they help, and where they only
# add noise.
_UNDECIDED, _UNDAMPED, _DAMPED = 0.3, 0.7, 0.03


def probe(runner: TrialRunner) -> tuple[np.ndarray, Tried]:
    """How fast each input should learn, and the trial of the default program with those scales.

    They depend on the data and the seed alone, so a run that states what was chosen repeats.
    """
    model = replace(runner.model, program=default_program(True, 1), engine="native")
    data = replace(runner.data, regions=None).astype(np.float32)
    runner = replace(runner, model=model, data=data)
    settings = runner.starting_settings(runner.default_settings(), VARIED)
    confidence = min(model.loss.informative(data.y[runner.held]) / _ENOUGH_HELD, 1)

    def rates(ramp_factor: float) -> np.ndarray:
        return data.encoding.rates(runner.full_count, ramp_factor)

    unreported = replace(runner, scored_epochs=1)
    by_column = _column_factors(unreported, settings, rates(_UNDECIDED), confidence)
    within = _input_factors(unreported, settings, by_column * rates(_UNDECIDED), confidence)
    by_input = by_column * within
    # Beside ramps the smooth inputs get small factors, too small to fit several targets alone.
    damped = (by_column if runner.has_several_targets else by_input) * rates(_DAMPED)
    candidates = [by_input * rates(_UNDAMPED), damped] if confidence > 0.5 else [damped]
    tried = [(scales, runner.fit(settings, scales)) for scales in candidates]
    return min(tried, key=lambda pair: pair[1].loss)


def _column_factors(
    runner: TrialRunner, settings: Settings, scales: np.ndarray, confidence: float
) -> np.ndarray:
    """A factor for each input's learning rate, which grows with its column's importance."""
    codes = runner.data.encoding.columns
    if not 1 < len(codes) <= importance.MOST_COLUMNS:
        return np.ones(len(scales))
    fitted = runner.fit(settings, scales).model
    held = runner.data.take(importance.rows_to_shuffle(runner.held, len(codes)))
    stored, spans = stored_columns(held.X, held.encoding.spans)
    fitted.state.params, _ = fold_basis(fitted.program, fitted.state.params, held.X)
    costs = importance.shuffling_costs(
        lambda X: fitted.prediction_loss(replace(held, X=X)), stored, spans
    )
    if not (np.isfinite(costs).all() and (costs > 0).any()):
        return np.ones(len(scales))
    factors = _relative((np.maximum(costs, 0) / costs.max()) ** (0.75 * confidence))
    return np.repeat(factors, [code.width for code in codes])


def _input_factors(
    runner: TrialRunner, settings: Settings, scales: np.ndarray, confidence: float
) -> np.ndarray:
    """A further factor for each input, which grows with the weights that a trial gives it.

    Under weight decay only an input that keeps lowering the loss holds large weights for its rate.
    So this singles out the ramps at a step, and the categories that matter.
    """
    tried = runner.fit(settings, scales)
    params = tried.model.state.params
    influence = params["p"] * np.linalg.norm(params["A"], axis=1)
    learns = scales > 0
    sizes = np.linalg.norm(influence[:, None] * params["B"], axis=0)[learns] / scales[learns]
    factors = np.ones(len(scales))
    if math.isfinite(tried.loss) and sizes.any():
        # What matters in all the samples may not show in a small part of them.
        coverage = len(runner.data.rows) / runner.full_count
        factors[learns] = _relative(sizes) ** math.sqrt(confidence * coverage)
    return factors


def _relative(sizes: np.ndarray) -> np.ndarray:
    """The `sizes` over their root mean square, within the range that learning rates bear."""
    return np.clip(sizes / np.sqrt(np.mean(sizes**2)), 0.05, 3)
