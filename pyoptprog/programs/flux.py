"""Any Flux model as an energy."""

import functools
from typing import Any

import numpy as np

from pyoptprog import runtime
from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes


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

    _native = False

    def __init__(
        self,
        model: str,
        solver: str = "descent",
        *,
        steps: int = 10,
        step_size: float = 0.5,
        ridge: float = 0.0,
        convexity: float = 0.0,
    ) -> None:
        self.model = model
        self.solver = solver
        self.steps = steps
        self.step_size = step_size
        self.ridge = ridge
        self.convexity = convexity

    def _check(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise ValueError(f"model must be Julia source, not {self.model!r}")
        limits.check_choice("solver", self.solver, ("descent", "newton"))
        limits.check_count("steps", self.steps, 1, limits.MAX_STEPS)
        limits.check_number("step_size", self.step_size)
        limits.check_number("ridge", self.ridge, zero=True)
        limits.check_number("convexity", self.convexity, zero=True)

    def _saved(self) -> int:
        return int(self.steps) + 1 if self.solver == "descent" else 1

    def _sizes(self, params: Params) -> tuple[int, int]:
        return params["sizes"].shape[1], params["sizes"].shape[2]

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return dict(_shapes(self.model, n_inputs, n_outputs))

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        _, n_inputs, n_outputs = shapes["sizes"]
        return _draw(self.model, n_inputs, n_outputs, int(rng.integers(2**31)))

    def _spec(self, params: Params) -> list[Any]:
        runtime.require_flux()
        numbers = map(float, (self.step_size, self.ridge, self.convexity))
        return ["FluxProgram", self.model, self.solver, int(self.steps), *numbers]


def _draw(model: str, n_inputs: int, n_outputs: int, seed: int) -> Params:
    """The arrays of a new model, from its own initialisers."""
    spec = FluxProgram(model)._spec({})
    arrays = runtime.call("Calls.flux_params", spec, n_inputs, n_outputs, seed)
    return {name: arrays[name].T for name in sorted(arrays)}


@functools.lru_cache(maxsize=64)
def _shapes(model: str, n_inputs: int, n_outputs: int) -> Shapes:
    return {name: array.shape for name, array in _draw(model, n_inputs, n_outputs, 0).items()}
