"""A layer of a plain network, so that networks share stacks and the trainer with programs."""

from typing import Any

import numpy as np

from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes, input_weights


class Dense(Program):
    """`y = g(B x + b)`, where `activation` is "relu", "tanh" or "identity"."""

    def __init__(self, activation: str = "relu") -> None:
        self.activation = activation

    def _check(self) -> None:
        limits.check_choice("activation", self.activation, ("relu", "tanh", "identity"))

    def _sizes(self, params: Params) -> tuple[int, int]:
        return params["B"].shape[1], params["B"].shape[0]

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return {"B": (n_outputs, n_inputs), "b": (n_outputs,)}

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        gain = 1 if self.activation == "relu" else 0.5**0.5
        return {"B": gain * input_weights(shapes["B"], rng), "b": np.zeros(shapes["b"])}

    def _spec(self, params: Params) -> list[Any]:
        return ["DenseLayer", self.activation]
