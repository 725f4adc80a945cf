"""The programs that minimise over the envelope of planes, which active-set methods solve."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.engines.arrays import check_inputs
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes
from pyoptprog.runtime.sources import DEFAULTS

MAX_OUTPUTS = 500


class Diagnosis(NamedTuple):
    """The two ways in which planes get no gradient."""

    dead_share: float
    """The share of samples whose `y` is a corner of the box, which no parameter moves."""
    inactive_planes: np.ndarray
    """The indices of the planes that are active in no sample."""


@dataclass(eq=False, repr=False)
class PiecewiseProgram(Program, abstract=True):
    """A program on `max_i (A_i y + B_i x + b_i)`, the envelope of `terms` planes."""

    terms: int

    def diagnose(self, params: Mapping[str, Any], X: Any) -> Diagnosis:
        """The dead zones and the inactive planes of the solutions for `X`."""
        solution = self.solve(params, X)
        X = check_inputs(X)
        checked = self.check_params(params, X.shape[1], X.dtype)
        (saved,) = self.engine(checked).saved(checked, X, solution)
        # The active constraints are counted from one, planes first.
        active = saved["active"].astype(int) - 1
        is_plane = (active >= 0) & (active < self.terms)
        dead = np.mean(is_plane.sum(axis=1) == 1) if self.boxed else 0
        return Diagnosis(float(dead), np.setdiff1d(np.arange(self.terms), active[is_plane]))

    def check(self) -> None:
        validation.check_count("terms", self.terms, 1, validation.MAX_TERMS)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        name = f"the number of outputs of a {type(self).__name__}"
        validation.check_count(name, n_outputs, 1, MAX_OUTPUTS)
        return affine_shapes(int(self.terms), n_outputs, n_inputs)


class LinearProgram(PiecewiseProgram):
    """`argmin_y max_i (A_i y + B_i x + b_i)` over `-1 <= y <= 1`: equation 3.4 of the thesis.

    The solver is exact and ignores `tol`. Where several points are optimal it returns one of
    them, with the status `DEGENERATE`.
    """

    boxed = True


@dataclass(eq=False, repr=False)
class QuadraticProgram(PiecewiseProgram):
    """`argmin_y max_i (A_i y + B_i x + b_i) + ‖y‖²/2`: equation 3.12 of the thesis.

    The solver is exact and ignores `tol`. `gradient` chooses how the active planes are
    differentiated: "lagrangian" (3.21) is exact, and "penalty" (3.15) approximates it.
    """

    gradient: str = DEFAULTS["QuadraticProgram"]["gradient"]

    def check(self) -> None:
        super().check()
        validation.check_choice("gradient", self.gradient, ("lagrangian", "penalty"))

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {"gradient": self.gradient}
