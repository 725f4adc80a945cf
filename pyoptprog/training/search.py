"""Trials of the user's program, which choose the settings that the user left open."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from pyoptprog.training.options import Settings
from pyoptprog.training.trials import VARIED, Trial, TrialRunner, Tried, with_decay

# The starting decay suits a regression whose D² is at most `1 - _NOISY`. From `1 - _CLEAN` on, a
# trial's error comes from its few epochs, and says nothing of the decay.
_NOISY, _CLEAN = 0.05, 0.002
# A third of the decay must lower the held-out loss by this share. In the longer, real fit, too
# little decay costs far more than too much.
_MARGIN = 0.01
# Noisy data get a third of the default epochs, but no fewer than so many.
_LEAST_EPOCHS = 5
# A fit that visits no more samples than this is cheap to double.
_FEW_VISITS = 200_000


def search(
    runner: TrialRunner, scales: np.ndarray, free: Collection[str], probed: Tried
) -> tuple[list[Trial], Tried]:
    """Up to four trials, and the best. Each changes the `free` settings of the best one so far."""
    start = runner.starting_settings(runner.model.settings, free)
    best = probed if _repeats_probe(runner, start, probed) else runner.fit(start, scales)
    trials = [best.trial]

    def varied(decay_factor: float, **changes: Any) -> Settings:
        settings = start | {name: best.trial[name] for name in VARIED}
        settings |= {name: value for name, value in changes.items() if name in free}
        if "weight_decay" not in free:
            return settings
        return with_decay(settings, decay_factor * settings["weight_decay"])

    def improves(settings: Settings, wins_unless_diverged: bool = False) -> bool:
        nonlocal best
        if any(all(trial[name] == settings[name] for name in VARIED) for trial in trials):
            return False
        tried = runner.fit(settings, scales)
        trials.append(tried.trial)
        if _merit(tried) < (math.inf if wins_unless_diverged else _merit(best)):
            best = tried
        return best is tried

    # The rate suits the default program. If another loses to the probe, it may need a lower one.
    if best.loss > 1.1 * probed.loss:
        improves(varied(1, learning_rate=start["learning_rate"] / 5))

    epochs = start["epochs"]
    shorter = max(math.ceil(epochs / 3), min(epochs, _LEAST_EPOCHS))
    longer = 2 * epochs if epochs * runner.full_count <= _FEW_VISITS else epochs
    if (unexplained := _unexplained(best)) < _CLEAN:
        decay_factor = math.sqrt(max(unexplained / _NOISY, 1e-4))
        improves(varied(decay_factor, epochs=longer), wins_unless_diverged=True)
    elif "weight_decay" in free:
        # A shorter fit needs less decay, so the first step also triples that of the trial.
        if improves(varied(2.5, epochs=shorter)):
            improves(varied(3))
        elif improves(varied(1 / 3)):
            improves(varied(1 / 3))
    return trials, best


def _merit(tried: Tried) -> float:
    """The held-out loss, with the `_MARGIN` against a weak decay."""
    decay = tried.trial["weight_decay"] or 1
    return tried.loss * (1 - _MARGIN) ** math.log(decay, 3)


def _unexplained(tried: Tried) -> float:
    """`1 - D²` of a regressor. A classifier's accuracy does not tell how clean its data are."""
    if tried.model.loss.classifies or not math.isfinite(tried.loss):
        return 1
    return float(1 - tried.trial["history"][-1]["validation_score"])


def _repeats_probe(runner: TrialRunner, settings: Settings, probed: Tried) -> bool:
    """Whether a trial of `settings` would do just what the probe did."""
    model = runner.model
    return (
        runner.data.regions is None
        and model.engine == probed.model.engine
        and model.program.without_constraints().get_params() == probed.model.program.get_params()
        and settings == runner.starting_settings(runner.default_settings(), VARIED)
    )
