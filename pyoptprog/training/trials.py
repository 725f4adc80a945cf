"""Short trial fits on a table, whose held-out samples choose how the real fit goes.

`probes.py` chooses how fast each input learns, and `search.py` the settings in `VARIED`. A trial's
work is bounded in samples and not in seconds, so that a seed repeats the choice.
"""

import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.data.encode.matrices import stored_columns
from pyoptprog.training.defaults import choose_settings
from pyoptprog.training.epochs import Validation, run_epochs
from pyoptprog.training.losses import as_matrix
from pyoptprog.training.model import Model, initial_state
from pyoptprog.training.options import Settings, check_options
from pyoptprog.training.training_set import Splitter, TrainingSet

Trial = dict[str, Any]
"""Its `VARIED` settings, held-out `loss` (None if it diverged), `history` and calibration."""

VARIED = ("epochs", "learning_rate", "weight_decay")
LEAST_SAMPLES = 50
_MOST_SAMPLES = 20_000
# A trial has this share of the default epochs, or more to reach so many steps.
_SHARE, _LEAST_STEPS = 0.25, 300
# The samples that a trial may train on, over all its epochs. Wider ones than usual count for more.
_MOST_VISITS = 100_000
_USUAL_WIDTH = 700
# This rate overfits sooner than that of an untried fit, so it needs a decay that trials choose.
_LEARNING_RATE = 0.05
# The weight decay from which they start, times the number of batches in an epoch.
_DECAY_IN_AN_EPOCH = 8
_MOST_STARTING_DECAY = 2 / 3
_MOST_DECAY_IN_A_STEP = 0.1
# Several targets share the terms, and so need this many times the steps, under a decay as many
# times weaker. A trial that underfits them would favour the ramps, and a short fit.
_SEVERAL_TARGETS_FACTOR = 3


class Tried(NamedTuple):
    """A trial's record, and the model that it fitted."""

    trial: Trial
    model: Model

    @property
    def loss(self) -> float:
        return math.inf if self.trial["loss"] is None else self.trial["loss"]


@dataclass(frozen=True)
class TrialRunner:
    """Fits copies of `model` to `data`, a bounded part of its `full_count` training samples.

    The rows `held` of that part are held out. Only the last epoch decides, but `scored_epochs` are
    scored, for the learning curve in a report.
    """

    model: Model
    data: TrainingSet
    held: np.ndarray
    full_count: int
    scored_epochs: int = 4

    @classmethod
    def of(cls, model: Model, data: TrainingSet, rows: np.ndarray, splitter: Splitter) -> Self:
        part = data.take(splitter.draw(data, rows, min(len(rows), _MOST_SAMPLES)))
        part = part.in_quick_precision()
        held = splitter.hold_out(part, part.rows, len(part.rows) // 5)
        if data.source.ramps:
            held = _without_wild_cells(part, held)
        return cls(model, part, held, len(rows))

    @property
    def count(self) -> int:
        """The number of samples that a trial trains on."""
        return len(self.data.rows) - len(self.held)

    @property
    def has_several_targets(self) -> bool:
        return as_matrix(self.data.y).shape[1] > 1

    @property
    def _targets_factor(self) -> int:
        return _SEVERAL_TARGETS_FACTOR if self.has_several_targets else 1

    def default_settings(self) -> Settings:
        """Those of a fit to all the samples, had the user stated none."""
        shape = (self.full_count, self.data.X.shape[1])
        classifies, ramps = self.model.loss.classifies, self.data.source.ramps
        return choose_settings(check_options({}), shape, classifies, ramps)

    def starting_settings(self, settings: Settings, free: Collection[str]) -> Settings:
        """`settings`, with the `free` ones as the first trial has them."""
        if "weight_decay" not in free:
            return settings
        if "learning_rate" in free:
            settings = settings | {"learning_rate": _LEARNING_RATE}
        batches = math.ceil(self.full_count / settings["batch_size"])
        decay = _DECAY_IN_AN_EPOCH / (batches * self._targets_factor)
        return with_decay(settings, min(decay, _MOST_STARTING_DECAY))

    def fit(self, settings: Settings, scales: np.ndarray) -> Tried:
        """The trial that stands for a fit with `settings`."""
        own = self._own_settings(settings)
        model = replace(self.model, settings=own)
        model.state = initial_state(model.program, model.loss, self.data, scales, model.state.seed)
        model.keep_solutions(self.data)
        every = math.ceil(own["epochs"] / self.scored_epochs)
        validation = Validation(self.held, own["epochs"], model.loss.classifies, every)
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                run_epochs(model, self.data, validation)
            loss = model.prediction_loss(self.data.take(self.held))
        except FloatingPointError:
            loss = math.nan
        trial = {name: settings[name] for name in VARIED}
        trial |= {"loss": loss if math.isfinite(loss) else None, "history": model.state.history}
        return Tried(trial | model.loss.calibration(), model)

    def _own_settings(self, settings: Settings) -> Settings:
        visits = _MOST_VISITS * min(max(_USUAL_WIDTH / self.data.X.shape[1], 0.2), 1)
        stretch = self.full_count / len(self.data.rows)
        default = self.default_settings()
        least = _LEAST_STEPS * self._targets_factor / math.ceil(self.count / default["batch_size"])
        usual = min(max(_SHARE * default["epochs"] * stretch, least), visits / self.count)
        epochs = math.ceil(min(usual, settings["epochs"] * stretch))
        # The best decay falls as the samples grow, and rises slowly with the epochs.
        factor = self.full_count / self.count * (epochs / settings["epochs"]) ** 0.25
        own = settings | {"epochs": epochs, "patience": None}
        return with_decay(own, factor * settings["weight_decay"])


def _without_wild_cells(data: TrainingSet, held: np.ndarray) -> np.ndarray:
    """The `held` rows, less any with a number that makes up a third of its column's variance.

    Such a row's error would decide every trial.
    """
    stored, _ = stored_columns(data.X[held], data.encoding.spans)
    is_wild = np.ravel((abs(stored) > math.sqrt(len(data.rows) / 3)).sum(axis=1)) > 0
    return held if is_wild.all() else held[~is_wild]


def with_decay(settings: Settings, wanted: float) -> Settings:
    """`settings` with about the `wanted` weight decay, but no more than a step bears."""
    decay = min(wanted, _MOST_DECAY_IN_A_STEP / settings["learning_rate"])
    return settings | {"weight_decay": float(f"{decay:.3g}")}
