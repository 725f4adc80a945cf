"""One epoch of training: the task, the state that Julia updates in place, and the call."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyoptprog.constraints.regions import Regions
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.julia import JuliaEngine
from pyoptprog.engines.losses import Loss
from pyoptprog.estimators.settings import Settings

# The order in which checkpoints and pickles hold the tally.
_TALLY = ("steps", "batches", "weight", "loss", "correct", "iterations", "unconverged", "flat")

# Between calls, the progress bar moves and other threads get their turn with Julia.
_SECONDS_PER_CALL = 0.25


@dataclass
class Task:
    """What stays fixed while a model trains."""

    engine: JuliaEngine
    X: Inputs
    loss: Loss
    settings: Settings
    tol: float
    regions: Regions | None = None


@dataclass
class State:
    """All that training changes. An epoch depends on nothing else, so it can resume exactly.

    `first` and `second` are Adam's averages. `starts` has each row's last solution, under the
    prefix of each layer that can use it.
    """

    seed: int
    params: Params
    first: Params
    second: Params
    input_scales: np.ndarray
    starts: Params = field(default_factory=dict)
    best: Params = field(default_factory=dict)
    tally: np.ndarray = field(default_factory=lambda: np.zeros(len(_TALLY)))
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def begin(cls, seed: int, params: Params, input_scales: np.ndarray) -> "State":
        params = {name: np.array(a, input_scales.dtype, order="F") for name, a in params.items()}
        first, second = ({name: np.zeros_like(a) for name, a in params.items()} for _ in range(2))
        return cls(seed, params, first, second, input_scales)

    def count(self, name: str) -> float:
        """An entry of the tally. All but "steps" are for the present epoch."""
        return float(self.tally[_TALLY.index(name)])

    def begin_epoch(self) -> None:
        self.tally[[name != "steps" for name in _TALLY]] = 0


def advance(task: Task, state: State, order: np.ndarray, rates: np.ndarray) -> bool:
    """Train on some more batches of the rows `order`, at the given rates, and add to the tally.

    Returns False, with the parameters of the last good step, if a gradient is not finite.
    """
    settings = task.settings
    options = {
        "batch_size": int(settings["batch_size"]),
        "tol": task.tol,
        "weight_decay": float(settings["weight_decay"]),
        "dropout": float(settings["dropout"]),
        "seed": state.seed,
        "seconds": _SECONDS_PER_CALL,
    }
    return task.engine.train(
        task.X,
        task.regions,
        task.loss,
        params=state.params,
        first=state.first,
        second=state.second,
        starts=state.starts,
        input_scales=state.input_scales,
        tally=dict(zip(_TALLY, state.tally[:, None], strict=True)),
        order=order,
        rates=rates,
        optimizer=settings["optimizer"],
        options=options,
    )
