"""A layer of a plain network, so that networks share stacks and the trainer with programs."""

from dataclasses import dataclass
from typing import Any

from pyoptprog.engines.arrays import Params
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes
from pyoptprog.runtime.sources import DEFAULTS


@dataclass(eq=False, repr=False)
class Dense(Program):
    """`y = g(B x + b)`, where `activation` is "relu", "tanh" or "identity"."""

    julia_type = "DenseLayer"

    activation: str = DEFAULTS["DenseLayer"]["activation"]

    def check(self) -> None:
        validation.check_choice("activation", self.activation, ("relu", "tanh", "identity"))

    def sizes(self, params: Params) -> tuple[int, int]:
        return params["B"].shape[1], params["B"].shape[0]

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return {"B": (n_outputs, n_inputs), "b": (n_outputs,)}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {"activation": self.activation}
