"""The smooth, strongly convex programs, which Newton's method solves."""

from typing import Any

import numpy as np

from pyoptprog.programs import constraints as constraining
from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes, affine_shapes, input_weights
from pyoptprog.programs.constraints import Constraint, Constraints


class SmoothProgram(Program):
    """A sum over `terms` affine functions of `x` and `y`, where `y` has `hidden` extra entries."""

    terms: int
    hidden: int = 0
    solver: str = "auto"
    constraints: Constraints = None
    barrier: float = 0.01
    _warm_starts = True

    def _check(self) -> None:
        limits.check_count("terms", self.terms, 1, limits.MAX_TERMS)
        limits.check_count("hidden", self.hidden, 0, limits.MAX_VARIABLES)
        limits.check_choice("solver", self.solver, ("auto", "cholesky", "cg"))
        limits.check_number("barrier", self.barrier)
        self._constraints()

    def _constraints(self) -> list[Constraint]:
        return constraining.listed(self.constraints)

    def _energy(self) -> list[Any]:
        """`_spec`, without the constraints."""
        raise NotImplementedError

    def _spec(self, params: Params) -> list[Any]:
        if not (stated := self._constraints()):
            return self._energy()
        fields = constraining.for_julia(stated, len(params["A"]) - self._hidden(), self._hidden())
        return ["Constrained", self._energy(), *fields, float(self.barrier)]

    def _hidden(self) -> int:
        return int(self.hidden)

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        n = n_outputs + self._hidden()
        if self.solver == "cholesky":
            name = "with solver='cholesky', the number of variables"
            limits.check_count(name, n, 1, limits.MAX_CHOLESKY_VARIABLES)
        if stated := self._constraints():
            constraining.for_julia(stated, n_outputs, self._hidden())  # refuses them early
        return affine_shapes(int(self.terms), n, n_inputs)


class TermSum(SmoothProgram):
    """`argmin_y Σ p_i g(A_i y + B_i x + b_i) + ‖C y - d‖²/2 + ‖y‖²/2`.

    Equation 4.20 of the thesis. Without `quadratic_rows` it is 4.18, with no `p`, `C` or `d`.

    Parameters
    ----------
    terms : the number of rows of `A` and `B`.
    activation : `g`, one of "q", "exp" and "logistic".
    quadratic_rows : the number of rows of `C`.
    hidden : variables that are optimised with the outputs, and not returned.
    constraints : SciPy's `Bounds` and `LinearConstraint`, which every solution's outputs meet.
    barrier : the weight of the logarithmic barrier on each inequality. A smaller one lets the
        outputs come closer to a limit, and gives smaller gradients there.
    input_terms : if given, only the last `input_terms` terms see the input, and they do not see
        the outputs, so the input acts through the hidden variables (4.45 and 4.46).
    solver : how Newton's linear systems are solved: "cholesky", "cg" or "auto".
    """

    _positive = ("p",)

    def __init__(
        self,
        terms: int,
        activation: str = "q",
        quadratic_rows: int = 0,
        hidden: int = 0,
        *,
        constraints: Constraints = None,
        barrier: float = 0.01,
        input_terms: int | None = None,
        solver: str = "auto",
    ) -> None:
        self.terms = terms
        self.activation = activation
        self.quadratic_rows = quadratic_rows
        self.hidden = hidden
        self.constraints = constraints
        self.barrier = barrier
        self.input_terms = input_terms
        self.solver = solver

    def _check(self) -> None:
        super()._check()
        limits.check_choice("activation", self.activation, ("q", "exp", "logistic"))
        limits.check_count("quadratic_rows", self.quadratic_rows, 0, limits.MAX_TERMS)
        if self.input_terms is not None:
            limits.check_count("input_terms", self.input_terms, 1, limits.MAX_TERMS)
            if self.input_terms >= self.terms or self.hidden == 0:
                raise ValueError(
                    "input_terms needs hidden variables and further terms, to link the input to "
                    "the outputs: set hidden > 0 and terms > input_terms"
                )

    def _blind_terms(self) -> int:
        return 0 if self.input_terms is None else int(self.terms - self.input_terms)

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        shapes = super()._shapes(n_inputs, n_outputs)
        (m, n), k = shapes["A"], int(self.quadratic_rows)
        return shapes | {"p": (m,), "C": (k, n), "d": (k,)} if k else shapes

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        params = {
            "A": rng.normal(0, 0.1, shapes["A"]),
            "B": input_weights(shapes["B"], rng),
            "b": np.full(shapes["b"], -2.0),
        }
        if self.quadratic_rows:
            params["p"] = np.ones(shapes["p"])
            params["C"] = rng.normal(0, 0.02, shapes["C"])
            params["d"] = np.zeros(shapes["d"])
        if blind := self._blind_terms():
            params["A"][blind:, : -self.hidden] = 0
            params["B"][:blind] = 0
        return params

    def _energy(self) -> list[Any]:
        sizes = int(self.quadratic_rows), self._hidden(), self._blind_terms()
        return ["TermSum", self.activation, *sizes, self.solver]


class LogSumExp(SmoothProgram):
    """`argmin_y log(Σ exp(λ (A_i y + B_i x + b_i))) / λ + ‖y‖²/2`, with `λ = sharpness`.

    Equation 4.11 of the thesis, its "Softmax" model. The other options are as in `TermSum`.
    """

    def __init__(
        self,
        terms: int,
        sharpness: float = 1.0,
        hidden: int = 0,
        *,
        constraints: Constraints = None,
        barrier: float = 0.01,
        solver: str = "auto",
    ) -> None:
        self.terms = terms
        self.sharpness = sharpness
        self.hidden = hidden
        self.constraints = constraints
        self.barrier = barrier
        self.solver = solver

    def _check(self) -> None:
        super()._check()
        limits.check_number("sharpness", self.sharpness)

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        # The outputs stay in the hull of the rows of -A, which must start wide.
        return {
            "A": rng.normal(0, 1.0, shapes["A"]),
            "B": input_weights(shapes["B"], rng),
            "b": np.zeros(shapes["b"]),
        }

    def _energy(self) -> list[Any]:
        return ["LogSumExp", float(self.sharpness), self._hidden(), self.solver]
