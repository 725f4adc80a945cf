"""A non-convex program, solved by a fixed number of gradient steps."""

from dataclasses import dataclass
from typing import Any

from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes


@dataclass(eq=False, repr=False)
class UnrolledDescent(Program):
    """`steps` gradient steps of `step_size` on `w' σ(A y + B x + b) + 1e-4 ‖y‖²/2`, from zero.

    Equation 5.2 and Algorithm 3 of the thesis. The energy is a network of `units` sigmoids.
    """

    has_flux_model = True

    units: int
    steps: int = 10
    step_size: float = 0.5

    def check(self) -> None:
        validation.check_count("units", self.units, 1, validation.MAX_TERMS)
        validation.check_count("steps", self.steps, 1, validation.MAX_STEPS)
        validation.check_number("step_size", self.step_size)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        return affine_shapes(int(self.units), n_outputs, n_inputs) | {"w": (int(self.units),)}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {"steps": int(self.steps), "step_size": float(self.step_size)}
