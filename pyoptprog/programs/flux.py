"""Any Flux model as an energy."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pyoptprog.engines.arrays import Params
from pyoptprog.engines.julia.requests import flux_params
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes
from pyoptprog.runtime.sources import DEFAULTS

_DEFAULTS = DEFAULTS["FluxProgram"]


@dataclass(eq=False, repr=False)
class FluxProgram(Program):
    """`argmin_y model(x, y) + ridge ‖y‖²/2`, with derivatives from automatic differentiation.

    The parameters are the model's trainable arrays, under names such as `model.layers.1.bias`,
    and `sizes`, an empty array of shape `(0, n_inputs, n_outputs)`.

    Parameters
    ----------
    model : Julia source. Its last expression builds the model, and may use `n_inputs` and
        `n_outputs`. The model takes two matrices with a sample in each column, and returns one
        number for each sample.
    solver : "descent" for `steps` steps of `step_size`, or "newton".
    ridge : the weight of `‖y‖²/2`.
    convexity : a promise that the energy is this strongly convex in `y`. Only with it does Newton
        give an error bound.
    """

    native = False

    model: str
    solver: str = _DEFAULTS["solver"]
    _: KW_ONLY
    steps: int = _DEFAULTS["steps"]
    step_size: float = _DEFAULTS["step_size"]
    ridge: float = _DEFAULTS["ridge"]
    convexity: float = _DEFAULTS["convexity"]

    def check(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise ValueError(f"model must be Julia source, not {self.model!r}")
        validation.check_choice("solver", self.solver, ("descent", "newton"))
        validation.check_count("steps", self.steps, 1, validation.MAX_STEPS)
        validation.check_number("step_size", self.step_size)
        validation.check_number("ridge", self.ridge, zero=True)
        validation.check_number("convexity", self.convexity, zero=True)

    def sizes(self, params: Params) -> tuple[int, int]:
        return params["sizes"].shape[1], params["sizes"].shape[2]

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return dict(_model_shapes(self.model, n_inputs, n_outputs))

    def initial_values(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        _, n_inputs, n_outputs = shapes["sizes"]
        seed = int(rng.integers(2**31))
        return flux_params(self.julia_fields(n_outputs), n_inputs, n_outputs, seed)

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {
            "model": self.model,
            "solver": self.solver,
            "steps": int(self.steps),
            "step_size": float(self.step_size),
            "ridge": float(self.ridge),
            "convexity": float(self.convexity),
        }


@functools.lru_cache(maxsize=64)
def _model_shapes(model: str, n_inputs: int, n_outputs: int) -> Shapes:
    arrays = flux_params(FluxProgram(model).julia_fields(n_outputs), n_inputs, n_outputs, 0)
    return {name: array.shape for name, array in arrays.items()}
