"""The programs that minimise over the envelope of planes, which active-set methods solve."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes, affine_shapes, input_weights

MAX_OUTPUTS = 500


class Diagnosis(NamedTuple):
    """The two ways in which planes get no gradient."""

    dead_share: float
    """The share of rows in a dead zone: `y` is a corner of the box, which no parameter moves."""
    inactive_planes: np.ndarray
    """The indices of the planes that are active in no row."""


class PiecewiseProgram(Program):
    """A program on `max_i (A_i y + B_i x + b_i)`, the envelope of `terms` planes."""

    terms: int

    def diagnose(self, params: Mapping[str, Any], X: Any) -> Diagnosis:
        """The dead zones and the inactive planes of the solutions for `X`."""
        solution = self.solve(params, X)
        n = solution.y.shape[1]
        # After `y`, a state lists the active constraints, counted from one, planes first.
        active = solution._states[0][:, n : 2 * n + 1].astype(int) - 1
        is_plane = (active >= 0) & (active < self.terms)
        dead = np.mean(is_plane.sum(axis=1) == 1) if self._boxed else 0
        return Diagnosis(float(dead), np.setdiff1d(np.arange(self.terms), active[is_plane]))

    def _check(self) -> None:
        limits.check_count("terms", self.terms, 1, limits.MAX_TERMS)

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        name = f"the number of outputs of a {type(self).__name__}"
        limits.check_count(name, n_outputs, 1, MAX_OUTPUTS)
        return affine_shapes(int(self.terms), n_outputs, n_inputs)

    def _saved(self) -> int:
        return 5

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        # Opposite pairs of planes that meet near zero keep the first optima off the box, and
        # spread the rows over all the planes.
        terms, n = shapes["A"]
        half = rng.normal(0, 1.0, (terms - terms // 2, n))
        return {
            "A": np.concatenate([half, -half])[:terms],
            "B": 0.1 * input_weights(shapes["B"], rng),
            "b": np.zeros(terms),
        }


class LinearProgram(PiecewiseProgram):
    """`argmin_y max_i (A_i y + B_i x + b_i)` over `-1 <= y <= 1`: equation 3.4 of the thesis.

    The solver is exact and ignores `tol`. Where several points are optimal it returns one of
    them, with the status `DEGENERATE`.
    """

    _boxed = True

    def __init__(self, terms: int) -> None:
        self.terms = terms

    def _spec(self, params: Params) -> list[Any]:
        return ["LinearProgram"]


class QuadraticProgram(PiecewiseProgram):
    """`argmin_y max_i (A_i y + B_i x + b_i) + ‖y‖²/2`: equation 3.12 of the thesis.

    The solver is exact and ignores `tol`. `gradient` chooses how the active planes are
    differentiated: "lagrangian" (3.21) is exact, and "penalty" (3.15) approximates it.
    """

    def __init__(self, terms: int, gradient: str = "lagrangian") -> None:
        self.terms = terms
        self.gradient = gradient

    def _check(self) -> None:
        super()._check()
        limits.check_choice("gradient", self.gradient, ("lagrangian", "penalty"))

    def _spec(self, params: Params) -> list[Any]:
        return ["QuadraticProgram", self.gradient]
