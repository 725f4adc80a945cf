"""What training makes and changes: a model, and the state that Julia updates in place."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from pyoptprog.engines.arrays import Params, under
from pyoptprog.programs.base import Program
from pyoptprog.storage import Arrays
from pyoptprog.training.factors import fold_basis
from pyoptprog.training.losses import Loss, RegressionLoss
from pyoptprog.training.options import Settings
from pyoptprog.training.signs import SignRule
from pyoptprog.training.training_set import TrainingSet

# Julia's running totals, in the order in which checkpoints and pickles hold them.
TALLY = ("steps", "batches", "weight", "loss", "correct", "iterations", "unconverged", "flat")
# So many residuals fix the coverage of a 90% range to about 1%.
MOST_RESIDUALS = 1000
_GROUPS = ("params", "first", "second", "starts", "best")


@dataclass
class State:
    """All that training changes. An epoch depends on nothing else, so it can resume exactly.

    `first` and `second` are Adam's moving averages, and `input_scales` multiply the learning rate
    of each input's weights. While a fit runs, `starts` has each sample's last solution, under the
    prefix of each layer that can use it, and `best` has the parameters that early stopping keeps.
    """

    seed: int
    params: Params
    first: Params
    second: Params
    input_scales: np.ndarray
    starts: Params = field(default_factory=dict)
    best: Params = field(default_factory=dict)
    tally: np.ndarray = field(default_factory=lambda: np.zeros(len(TALLY)))
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def begin(cls, seed: int, params: Params, input_scales: np.ndarray) -> Self:
        """The state before any step, with a copy of `params` in the precision of the scales."""
        params = {name: np.array(a, input_scales.dtype, order="F") for name, a in params.items()}
        first = {name: np.zeros_like(array) for name, array in params.items()}
        second = {name: np.zeros_like(array) for name, array in params.items()}
        return cls(seed, params, first, second, input_scales)

    def count(self, name: str) -> float:
        """An entry of the tally. All but "steps" are for the present epoch."""
        return float(self.tally[TALLY.index(name)])

    def begin_epoch(self) -> None:
        self.tally[[name != "steps" for name in TALLY]] = 0

    def convert(self, dtype: np.dtype) -> None:
        """Change the precision of the parameters, and of all that goes with them."""
        self.input_scales = self.input_scales.astype(dtype, copy=False)
        for arrays in (getattr(self, group) for group in _GROUPS):
            arrays.update({name: array.astype(dtype, copy=False) for name, array in arrays.items()})

    def close(self) -> None:
        """Drop the arrays that serve only while a fit runs."""
        self.starts, self.best = {}, {}

    def to_arrays(self) -> Arrays:
        """Every array, under the name that it has in a checkpoint."""
        arrays = {"input_scales": self.input_scales, "tally": self.tally}
        for group in _GROUPS:
            arrays |= {f"{group}/{name}": array for name, array in getattr(self, group).items()}
        return arrays

    @classmethod
    def from_stored(cls, header: dict[str, Any], arrays: Arrays) -> Self:
        """The whole state, from a checkpoint or a pickle."""
        return cls(
            seed=int(header["seed"]),
            input_scales=arrays["input_scales"],
            tally=arrays["tally"],
            history=list(header["history"]),
            **{group: under(f"{group}/", arrays) for group in _GROUPS},
        )


def initial_state(
    program: Program, loss: Loss, data: TrainingSet, scales: np.ndarray, seed: int
) -> State:
    """New parameters, whose weights on each input start and learn in proportion to `scales`."""
    scales = scales.astype(data.X.dtype)
    params = program.init(len(scales), loss.n_outputs, seed)
    input_weights = program.layers()[0][0] + "B"
    if input_weights in params:
        params[input_weights] *= scales / 2 if data.source.ramps else scales
    SignRule.of(program, loss, data.directions).begin(params)
    return State.begin(seed, params, scales)


class HeldOut(NamedTuple):
    """A regressor's `residuals` on samples that it did not train on, and their `weights`."""

    residuals: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_stored(cls, arrays: Arrays) -> Self | None:
        own = under("held_out/", arrays)
        return cls(**own) if own else None


@dataclass
class Model:
    """A program with its loss and its parameters, and the `engine` and settings that train it."""

    program: Program
    loss: Loss
    engine: str
    settings: Settings
    state: State
    trials: list[dict[str, Any]] = field(default_factory=list)
    held_out: HeldOut | None = None
    few_rows_encoder: Any = None
    """What an estimator has prepared to encode single rows. No file or pickle holds it."""

    def outputs(self, data: TrainingSet, tol: float | None = None) -> np.ndarray:
        """The program's outputs for every sample, by default as exact as predictions are."""
        tol = tol or self.loss.solver_tol(self.settings["tol"])
        params, X = fold_basis(self.program, self.state.params, data.X)
        return self.program.outputs(params, X, data.regions, tol)[0]

    def prediction_loss(self, data: TrainingSet) -> float:
        return self.loss.of_predictions(self.outputs(data), data.y, data.weights)

    def measure(self, data: TrainingSet, rows: np.ndarray) -> HeldOut | None:
        """The residuals of some of the `rows`, which did not train, if the loss has scenarios."""
        if not (isinstance(self.loss, RegressionLoss) and self.loss.has_scenarios and len(rows)):
            return None
        held = data.take(np.sort(np.random.default_rng(0).permutation(rows)[:MOST_RESIDUALS]))
        weights = held.weights.astype(float) if len(held.weights) else np.ones(len(held.y))
        with np.errstate(all="ignore"):
            return HeldOut(self.loss.residuals(held.y, self.outputs(held)), weights)

    def julia_loss(self, data: TrainingSet) -> dict[str, Any]:
        """The loss that training minimises on `data`, as a request to Julia states it."""
        smoothing = self.settings["label_smoothing"] if self.loss.classifies else 0
        return self.loss.to_julia(data.y, data.weights, smoothing)

    def keep_solutions(self, data: TrainingSet) -> None:
        """Make room for each sample's last solution, from which the next epoch starts."""
        layers = self.program.engine_layers(self.state.params)
        for (prefix, program), layer in zip(self.program.layers(), layers, strict=True):
            if program.warm_starts and self.settings["epochs"] > 1:
                shape = data.X.shape[0], layer.n_variables
                self.state.starts[prefix] = np.zeros(shape, data.X.dtype)

    def to_stored(self) -> tuple[dict[str, Any], Arrays]:
        """The model's part of a file's header and arrays. The optimizer's state is left out."""
        header, arrays = self.loss.to_stored()
        header |= {
            "loss": type(self.loss).__name__,
            "settings": self.settings,
            "engine": self.engine,
            "seed": self.state.seed,
            "history": self.state.history,
            "trials": self.trials,
        }
        arrays |= {f"params/{name}": array for name, array in self.state.params.items()}
        if self.held_out:
            arrays |= {f"held_out/{name}": array for name, array in self.held_out._asdict().items()}
        return header, arrays | {"input_scales": self.state.input_scales}
