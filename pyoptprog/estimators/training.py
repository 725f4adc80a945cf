"""One epoch of training: the task, the state that Julia updates in place, and the call."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyoptprog import runtime
from pyoptprog.estimators.settings import Settings
from pyoptprog.programs.arrays import Inputs, Params, julia_inputs, julia_params
from pyoptprog.programs.base import Program, under

# Positions in `State.tally`, as in Julia's `Tally`. All but the first restart with each epoch.
STEPS, BATCHES, WEIGHT, LOSS, CORRECT, ITERATIONS, UNCONVERGED, FLAT_ROWS = range(8)

# Between calls, the progress bar moves and other threads get their turn with Julia.
_SECONDS_PER_CALL = 0.25


@dataclass
class Task:
    """What stays fixed while a model trains. `loss` is a list that `Calls.loss` reads."""

    program: Program
    X: Inputs
    loss: list[Any]
    settings: Settings
    tol: float
    engine: str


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
    tally: np.ndarray = field(default_factory=lambda: np.zeros(8))
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def begin(cls, seed: int, params: Params, input_scales: np.ndarray) -> "State":
        params = {name: np.array(a, input_scales.dtype, order="F") for name, a in params.items()}
        first, second = ({name: np.zeros_like(a) for name, a in params.items()} for _ in range(2))
        return cls(seed, params, first, second, input_scales)


def advance(task: Task, state: State, order: np.ndarray, rates: np.ndarray) -> bool:
    """Train on some more batches of the rows `order`, at the given rates, and add to the tally.

    Returns False, with the parameters of the last good step, if a gradient is not finite.
    """
    dtype, settings = task.X.dtype, task.settings
    specs, params = task.program._for_julia(state.params, dtype, task.engine)
    layers = [
        {
            "params": arrays,
            "first": julia_params(state.first, prefix, dtype),
            "second": julia_params(state.second, prefix, dtype),
            "starts": state.starts.get(prefix, np.zeros((0, 0), dtype)),
            "input_scales": np.ones(layer._sizes(under(prefix, state.params))[0], dtype)
            if depth
            else state.input_scales,
        }
        for depth, ((prefix, layer), arrays) in enumerate(
            zip(task.program._layers(), params, strict=True)
        )
    ]
    options = {
        "batch_size": int(settings["batch_size"]),
        "tol": task.tol,
        "weight_decay": float(settings["weight_decay"]),
        "dropout": float(settings["dropout"]),
        "seed": state.seed,
        "seconds": _SECONDS_PER_CALL,
    }
    X = julia_inputs(task.X)
    adam = "flux_train!" if task.engine == "flux" else "train!"
    trainer = adam if settings["optimizer"] == "adam" else "line_search!"
    finite: bool = runtime.call(
        "Calls.train", trainer, specs, layers, X, task.loss, order, rates, state.tally, options
    )
    return finite
