"""Trial fits on a table, whose held-out samples choose how the real fit goes.

`probe` chooses how fast each input learns, and `search` chooses the settings in `VARIED`. Their
work is bounded in samples and not in seconds, so that a seed repeats their choice.
"""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.training import importance
from pyoptprog.training.defaults import (
    choose_settings,
    default_program,
    total_rate,
    weight_decay_for,
)
from pyoptprog.training.epochs import Validation, run_epochs
from pyoptprog.training.model import Model, initial_state
from pyoptprog.training.options import Settings, check_options
from pyoptprog.training.training_set import Splitter, TrainingSet

Trial = dict[str, Any]
"""Its `VARIED` settings, held-out `loss` (None if it diverged), `history` and calibration."""

VARIED = ("epochs", "learning_rate", "weight_decay")
LEAST_SAMPLES = 50
_MOST_SAMPLES = 20_000
# The samples that a trial may train on, over all its epochs. Wider ones than usual count for more.
_MOST_VISITS = 500_000
_USUAL_WIDTH = 400
# Only the last epoch decides. So many are scored, for the learning curve in a report.
_SCORED_EPOCHS = 8
# A probe is a trial of the default program, for this share of the epochs.
_PROBE_SHARE = 0.3
# Ramps learn sooner than the smooth inputs, so a probe of fewer steps would favour them.
_FAIR_STEPS = 1500
# Fewer held-out samples rank the columns less surely, and half as many cannot vouch for ramps.
_ENOUGH_HELD = 200
# What is left of the ramps' learning rate where they only add noise.
_DAMPED = 0.02


@dataclass(frozen=True)
class TrialRunner:
    """Fits copies of `model` to `data`, a bounded part of its `full_count` training samples.

    The rows `held` of that part are held out.
    """

    model: Model
    data: TrainingSet
    held: np.ndarray
    full_count: int

    @classmethod
    def of(cls, model: Model, data: TrainingSet, rows: np.ndarray, splitter: Splitter) -> Self:
        part = data.take(splitter.draw(data, rows, min(len(rows), _MOST_SAMPLES)))
        part = part.in_quick_precision()
        return cls(model, part, splitter.hold_out(part, part.rows, len(part.rows) // 5), len(rows))

    def epochs(self, wanted: int) -> int:
        """The epochs of a trial that stands for `wanted` epochs on all the samples."""
        count, width = self.data.X.shape
        visits = _MOST_VISITS * min(max(_USUAL_WIDTH / width, 0.2), 1)
        return round(min(wanted * self.full_count / count, visits / (count - len(self.held))))

    def fit(self, settings: Settings, scales: np.ndarray, share: float = 1) -> tuple[Trial, Model]:
        """The trial of `settings`, for a `share` of its epochs, and the model that it fitted."""
        epochs = math.ceil(share * self.epochs(settings["epochs"]))
        own = settings | {"epochs": epochs, "patience": None}
        # The trial's matrices shrink as much in all as those of the real fit would.
        total = settings["weight_decay"] * total_rate(settings, self.full_count)
        own["weight_decay"] = weight_decay_for(total, own, len(self.data.rows) - len(self.held))
        model = replace(self.model, settings=own)
        model.state = initial_state(model.program, model.loss, self.data, scales, model.state.seed)
        model.keep_solutions(self.data)
        every = math.ceil(epochs / _SCORED_EPOCHS)
        validation = Validation(self.held, epochs, model.loss.classifies, every)
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                run_epochs(model, self.data, validation)
            loss = model.prediction_loss(self.data.take(self.held))
        except FloatingPointError:
            loss = math.nan
        trial = {name: settings[name] for name in VARIED}
        trial |= {"loss": loss if math.isfinite(loss) else None, "history": model.state.history}
        return trial | model.loss.calibration(), model


def probe(runner: TrialRunner) -> tuple[np.ndarray, Trial]:
    """How fast each input should learn, and the probe that had those scales.

    They depend on the data and the seed alone, so a run that states what was chosen repeats.
    """
    model = replace(runner.model, program=default_program(True, 1), engine="native")
    data = replace(runner.data, regions=None).astype(np.float32)
    runner = replace(runner, model=model, data=data)
    shape = (runner.full_count, data.X.shape[1])
    settings = choose_settings(check_options({}), shape, model.loss.classifies, ramps=True)
    confidence = min(model.loss.informative(data.y[runner.held]) / _ENOUGH_HELD, 1)
    factors = _column_factors(runner, settings, confidence)
    factors = np.repeat(factors, [column.width for column in data.encoding.columns])

    steps = runner.epochs(settings["epochs"]) * len(data.rows) / settings["batch_size"]
    share = min(max(_PROBE_SHARE, _FAIR_STEPS / steps), 1)
    tried = []
    for ramp_factor in [1, _DAMPED] if confidence > 0.5 else [_DAMPED]:
        scales = factors * data.encoding.rates(runner.full_count, ramp_factor)
        tried.append((scales, runner.fit(settings, scales, share)[0]))
    return min(tried, key=lambda pair: _loss(pair[1]))


def _column_factors(runner: TrialRunner, settings: Settings, confidence: float) -> np.ndarray:
    """A factor for each column's learning rate, which grows with its permutation importance."""
    encoding = runner.data.encoding
    columns = len(encoding.columns)
    if not 1 < columns <= importance.MOST_COLUMNS:
        return np.ones(columns)
    _, fitted = runner.fit(settings, encoding.rates(runner.full_count), _PROBE_SHARE)
    held = runner.data.take(importance.rows_to_shuffle(runner.held, columns))
    costs = importance.shuffling_costs(
        lambda X: fitted.prediction_loss(replace(held, X=X)), held.X, encoding.spans
    )
    if not (np.isfinite(costs).all() and (costs > 0).any()):
        return np.ones(columns)
    factors = (np.maximum(costs, 0) / costs.max()) ** (0.75 * confidence)
    return np.clip(factors / np.sqrt(np.mean(factors**2)), 0.05, 3)


def search(
    runner: TrialRunner, scales: np.ndarray, free: Collection[str], probed: Trial
) -> tuple[list[Trial], Model]:
    """Up to five trials, and the best one's model. Each changes one `free` setting of the best."""
    start = runner.model.settings
    first, best_model = runner.fit(start, scales)
    trials = [first]

    def attempt(decay_factor: float = 1, **changed: Any) -> None:
        nonlocal best_model
        settings = start | {name: best(trials)[name] for name in VARIED}
        total = decay_factor * settings["weight_decay"] * total_rate(settings, runner.full_count)
        settings |= changed
        if "weight_decay" in free:
            settings["weight_decay"] = weight_decay_for(total, settings, runner.full_count)
        if not any(all(trial[name] == settings[name] for name in VARIED) for trial in trials):
            trial, model = runner.fit(settings, scales)
            trials.append(trial)
            best_model = model if best(trials) is trial else best_model

    # The rate suits the default program. If another loses to the probe, it may need a lower one.
    if "learning_rate" in free and _loss(trials[0]) > 1.1 * _loss(probed):
        attempt(learning_rate=start["learning_rate"] / 5)
    overfits = False
    if "weight_decay" in free:
        before = best(trials)
        attempt(decay_factor=3)
        overfits = best(trials) is not before
        attempt(decay_factor=3 if overfits else 1 / 3)
    if "epochs" in free:
        # A change is worth a trial only if the bound on its work lets it train much more or less.
        usual = runner.epochs(start["epochs"])
        longer = 2 * start["epochs"]
        shorter = max(round(start["epochs"] / 3), 1)
        if not overfits and runner.epochs(longer) >= 1.5 * usual:
            attempt(epochs=longer)
        elif 2 * runner.epochs(shorter) <= usual:
            attempt(epochs=shorter)
    return trials, best_model


def best(trials: Sequence[Trial]) -> Trial:
    """The first of the trials with the least held-out loss."""
    return min(trials, key=_loss)


def _loss(trial: Trial) -> float:
    return math.inf if trial["loss"] is None else trial["loss"]
