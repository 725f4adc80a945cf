"""A non-convex program, solved by a fixed number of gradient steps."""

from typing import Any

import numpy as np

from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes, affine_shapes, input_weights


class UnrolledDescent(Program):
    """`steps` gradient steps of `step_size` on `w' σ(A y + B x + b) + 1e-4 ‖y‖²/2`, from zero.

    Equation 5.2 and Algorithm 3 of the thesis. The energy is a network of `units` sigmoids.
    """

    def __init__(self, units: int, steps: int = 10, step_size: float = 0.5) -> None:
        self.units = units
        self.steps = steps
        self.step_size = step_size

    def _check(self) -> None:
        limits.check_count("units", self.units, 1, limits.MAX_TERMS)
        limits.check_count("steps", self.steps, 1, limits.MAX_STEPS)
        limits.check_number("step_size", self.step_size)

    def _saved(self) -> int:
        return int(self.steps) + 1

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return affine_shapes(int(self.units), n_outputs, n_inputs) | {"w": (int(self.units),)}

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        return {
            "A": rng.normal(0, 0.3, shapes["A"]),
            "B": input_weights(shapes["B"], rng),
            "b": np.zeros(shapes["b"]),
            "w": rng.normal(0, 0.3, shapes["w"]),
        }

    def _spec(self, params: Params) -> list[Any]:
        return ["UnrolledDescent", int(self.steps), float(self.step_size)]

    def _flux_spec(self, params: Params) -> list[Any]:
        return ["FluxDescent", *self._spec(params)[1:]]
