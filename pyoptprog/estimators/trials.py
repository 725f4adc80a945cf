"""Trial fits on a table, whose held-out rows choose how the real fit goes.

Their work is bounded in rows and not in seconds, so that a seed repeats their choice.
"""

import copy
import math
import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.estimators import importance, settings
from pyoptprog.estimators.inputs import Data
from pyoptprog.estimators.settings import Settings

if TYPE_CHECKING:
    from pyoptprog.estimators.fitting import Learner

Trial = dict[str, Any]
"""Its `VARIED` options, `loss` on the held-out rows (None if it diverged) and `history`."""

VARIED = ("epochs", "learning_rate", "weight_decay")
LEAST_ROWS = 50
_MOST_ROWS = 20_000
# The rows that a trial may train on, over all its epochs. Wider ones count for more.
_VISITS, _USUAL_WIDTH = 500_000, 400
# A probe is a trial of the default program, for this share of the epochs.
_PROBE = 0.3
_FAIR_STEPS = 1500
# Fewer held-out rows rank the columns less surely, and half as many cannot vouch for ramps.
_ENOUGH_HELD = 200
# What is left of the ramps' rate where they only add noise.
_SMOOTH = 0.02


class Split(NamedTuple):
    """A bounded sample of a model's `all_rows` training rows, and those of it that are `held`."""

    model: "Learner"
    data: Data
    held: np.ndarray
    all_rows: int

    @classmethod
    def of(cls, model: "Learner", data: Data) -> "Split":
        rows = model._sample_rows(data, min(len(data.rows), _MOST_ROWS))
        # Single precision ranks the trials as well, in less time.
        sample = data.take(rows, data.X.dtype if data.regions else np.float32)
        return cls(model, sample, model._hold_out(sample, len(rows) // 5), len(data.rows))

    def epochs(self, wanted: int) -> int:
        """Those of a trial that stands for `wanted` epochs on all rows."""
        rows, width = self.data.X.shape
        visits = _VISITS * min(max(_USUAL_WIDTH / width, 0.2), 1)
        return round(min(wanted * self.all_rows / rows, visits / (rows - len(self.held))))

    def fit(self, chosen: Settings, scales: np.ndarray, share: float = 1) -> tuple[Trial, Any]:
        """The trial of `chosen`, for a `share` of its epochs, and the model that it fitted."""
        model, epochs = copy.copy(self.model), math.ceil(share * self.epochs(chosen["epochs"]))
        own = chosen | {"epochs": epochs, "patience": None}
        total = chosen["weight_decay"] * settings.travel(chosen, self.all_rows)
        decay = settings.decay(total, own, len(self.data.rows) - len(self.held))
        model.settings_ = own | {"weight_decay": decay}
        model._start(self.data, scales)
        model._keep_solutions(self.data)
        validation = model._validation(self.data, self.held, epochs, calibrates=True)
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model._train(model._task(self.data, model.settings_), self.data.rows, validation)
            loss = model._held_loss(self.data.take(self.held))
        except FloatingPointError:
            loss = math.nan
        found = {"loss": loss if math.isfinite(loss) else None, "history": model.history_}
        return {name: chosen[name] for name in VARIED} | found | model._calibration(), model


def probe(split: Split) -> tuple[np.ndarray, Trial]:
    """How fast each input should learn, and the probe that had those rates.

    They depend on the data and the seed alone, so a run that states what was chosen repeats.
    """
    model, encoding = copy.copy(split.model), split.model.table_
    model.program_, model.engine_ = settings.default_program(True, 1), "native"
    model.tol = None
    model.params_ = model.program_.init(1, split.model._n_outputs, 0)
    data = split.data._replace(regions=None).take(split.data.rows, np.float32)
    split = split._replace(model=model, data=data)
    options = {"optimizer": "adam", "schedule": "cosine", "tol": None}
    chosen = settings.choose(options, (split.all_rows, encoding.width), is_classifier(model), True)
    needs, trust = np.ones(len(encoding.columns)), min(len(split.held) / _ENOUGH_HELD, 1)
    if 1 < len(needs) <= importance.MOST_COLUMNS:
        fitted = split.fit(chosen, encoding.rates(split.all_rows), _PROBE)[1]
        part = data.take(importance.rows_to_shuffle(split.held, len(needs)))
        costs = importance.shuffling_costs(
            lambda X: fitted._held_loss(part._replace(X=X)), part.X, encoding.spans
        )
        if np.isfinite(costs).all() and (costs > 0).any():
            needs = (np.maximum(costs, 0) / costs.max()) ** (0.75 * trust)
            needs = np.clip(needs / np.sqrt(np.mean(needs**2)), 0.05, 3)
    needs = np.repeat(needs, [column.width for column in encoding.columns])
    details = (1, _SMOOTH) if trust > 0.5 else (_SMOOTH,)
    rates = [needs * encoding.rates(split.all_rows, detail) for detail in details]
    # Ramps learn sooner than the smooth inputs, so too few steps would favour them.
    steps = split.epochs(chosen["epochs"]) * len(data.rows) / chosen["batch_size"]
    share = min(max(_PROBE, _FAIR_STEPS / steps), 1)
    tried = [(each, split.fit(chosen, each, share)[0]) for each in rates]
    return min(tried, key=lambda pair: _loss(pair[1]))


def search(split: Split, scales: np.ndarray, free: Collection[str], probed: Trial) -> list[Trial]:
    """Up to five trials, each of which changes one `free` option of the best so far."""
    start = split.model.settings_
    trials = [split.fit(start, scales)[0]]

    def improves(decay: float = 1, **changed: Any) -> bool:
        before = best(trials)
        chosen = start | {name: before[name] for name in VARIED}
        total = decay * chosen["weight_decay"] * settings.travel(chosen, split.all_rows)
        chosen |= changed
        if "weight_decay" in free:
            chosen["weight_decay"] = settings.decay(total, chosen, split.all_rows)
        if any(all(trial[name] == chosen[name] for name in VARIED) for trial in trials):
            return False
        trials.append(split.fit(chosen, scales)[0])
        return best(trials) is not before

    # The rate suits the default program, and another shows its dislike by losing to the probe.
    if "learning_rate" in free and _loss(trials[0]) > 1.1 * _loss(probed):
        improves(learning_rate=start["learning_rate"] / 5)
    overfits = "weight_decay" in free and improves(decay=3)
    if "weight_decay" in free:
        improves(decay=3 if overfits else 1 / 3)
    longer, usual, shorter = (max(round(start["epochs"] * by), 1) for by in (2, 1, 1 / 3))
    if "epochs" in free and not overfits and split.epochs(longer) >= 1.5 * split.epochs(usual):
        improves(epochs=longer)
    elif "epochs" in free and 2 * split.epochs(shorter) <= split.epochs(usual):
        improves(epochs=shorter)
    return trials


def best(trials: Sequence[Trial]) -> Trial:
    return min(trials, key=_loss)


def _loss(trial: Trial) -> float:
    return math.inf if trial["loss"] is None else trial["loss"]
