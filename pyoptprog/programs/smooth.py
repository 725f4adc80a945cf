"""The smooth, strongly convex programs, which Newton's method solves."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pyoptprog.constraints.compiler import rules_in
from pyoptprog.constraints.stated import Constraints
from pyoptprog.engines.arrays import Params
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes
from pyoptprog.runtime.sources import DEFAULTS

_SMOOTH, _TERM_SUM = DEFAULTS["smooth"], DEFAULTS["TermSum"]


class SmoothProgram(Program, abstract=True):
    """A sum over `terms` affine functions of `x` and `y`, where `y` has `hidden` extra entries."""

    terms: int
    hidden: int = _SMOOTH["hidden"]
    solver: str = _SMOOTH["linear_solver"]
    barrier: float = _SMOOTH["barrier"]
    warm_starts = takes_constraints = True

    def check(self) -> None:
        validation.check_count("terms", self.terms, 1, validation.MAX_TERMS)
        validation.check_count("hidden", self.hidden, 0, validation.MAX_VARIABLES)
        validation.check_choice("solver", self.solver, ("auto", "cholesky", "cg"))
        validation.check_number("barrier", self.barrier, zero=True)
        rules_in(self.constraints)

    def n_hidden(self) -> int:
        return int(self.hidden)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        n = n_outputs + self.n_hidden()
        if self.solver == "cholesky" or self.barrier == 0:
            name = "with solver='cholesky' or barrier=0, the number of variables"
            validation.check_count(name, n, 1, validation.MAX_CHOLESKY_VARIABLES)
        return affine_shapes(int(self.terms), n, n_inputs)


@dataclass(eq=False, repr=False)
class TermSum(SmoothProgram):
    """`argmin_y Σ p_i g(A_i y + B_i x + b_i) + ‖C y - d‖²/2 + ‖y‖²/2`.

    Equation 4.20 of the thesis. Without `quadratic_rows` it is 4.18, with no `p`, `C` or `d`.

    Parameters
    ----------
    terms : the number of rows of `A` and `B`.
    activation : `g`, one of "q", "exp" and "logistic".
    quadratic_rows : the number of rows of `C`.
    hidden : variables that are optimised with the outputs, and not returned.
    constraints : rules that every solution's outputs meet: text such as "y0 + y1 == x0",
        `InputConstraint`, and SciPy's `Bounds` and `LinearConstraint`.
    barrier : the weight of the logarithmic barrier on each inequality. A smaller one lets the
        outputs come closer to a bound, and 0 lets them lie on it.
    input_terms : if given, only the last `input_terms` terms see the input, and they do not see
        the outputs, so the input acts through the hidden variables (4.45 and 4.46).
    solver : "cholesky" or "cg" is Newton's method, with that solver of its linear systems. "auto"
        chooses between them, and first takes cheaper steps that need no Hessian.
    """

    positive = ("p",)
    has_flux_model = True

    terms: int
    activation: str = _TERM_SUM["activation"]
    quadratic_rows: int = _TERM_SUM["quadratic_rows"]
    hidden: int = _SMOOTH["hidden"]
    _: KW_ONLY
    constraints: Constraints = None
    barrier: float = _SMOOTH["barrier"]
    input_terms: int | None = None
    solver: str = _SMOOTH["linear_solver"]

    def check(self) -> None:
        super().check()
        validation.check_choice("activation", self.activation, ("q", "exp", "logistic"))
        validation.check_count("quadratic_rows", self.quadratic_rows, 0, validation.MAX_TERMS)
        if self.input_terms is not None:
            validation.check_count("input_terms", self.input_terms, 1, validation.MAX_TERMS)
            if self.input_terms >= self.terms or self.hidden == 0:
                raise ValueError(
                    "input_terms needs hidden variables and further terms, to link the input to "
                    "the outputs: set hidden > 0 and terms > input_terms"
                )

    def suits_float32(self) -> bool:
        return self.activation != "exp"

    def _blind_terms(self) -> int:
        """The number of leading terms that do not see the input."""
        return 0 if self.input_terms is None else int(self.terms - self.input_terms)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        shapes = super().shapes(n_inputs, n_outputs)
        m, n = shapes["A"]
        k = int(self.quadratic_rows)
        return shapes | {"p": (m,), "C": (k, n), "d": (k,)} if k else shapes

    def initial_values(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        params = super().initial_values(shapes, rng)
        if blind := self._blind_terms():
            params["A"][blind:, : -self.hidden] = 0
            params["B"][:blind] = 0
        return params

    def monotone_signs(self, rising: np.ndarray) -> tuple[Params, np.ndarray]:
        """Each term and each quadratic row sees one output, so each output has its own energy.

        An output's derivative in the input `k` is then `-Σ p_i g″ A_i B_ik` over a positive
        curvature. It is never negative if `A_i B_ik <= 0` in each of the output's terms. Those with
        `A_i < 0` add convex rises and the others concave ones, so an output gets half of each.
        """
        n, terms = len(rising), np.arange(self.terms)
        if self.hidden:
            raise ValueError(
                "monotonic_cst needs hidden=0: through hidden variables, an input can move an "
                "output either way"
            )
        if len(terms) < n:
            raise ValueError(
                f"with monotonic_cst each term serves one of the {n} outputs: set terms to at "
                f"least {n}"
            )
        alternating = np.where(terms // n % 2, -1.0, 1.0)
        signs = {"A": alternating[:, None] * (terms[:, None] % n == np.arange(n))}
        if self.quadratic_rows:
            signs["C"] = 1.0 * (np.arange(self.quadratic_rows)[:, None] % n == np.arange(n))
        return signs, -alternating * rising[terms % n]

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {
            "activation": self.activation,
            "quadratic_rows": int(self.quadratic_rows),
            "hidden": self.n_hidden(),
            "blind_terms": self._blind_terms(),
            "linear_solver": self.solver,
        }


@dataclass(eq=False, repr=False)
class LogSumExp(SmoothProgram):
    """`argmin_y log(Σ exp(λ (A_i y + B_i x + b_i))) / λ + ‖y‖²/2`, with `λ = sharpness`.

    Equation 4.11 of the thesis, its "Softmax" model. The other options are as in `TermSum`.
    """

    has_flux_model = True

    terms: int
    sharpness: float = DEFAULTS["LogSumExp"]["sharpness"]
    hidden: int = _SMOOTH["hidden"]
    _: KW_ONLY
    constraints: Constraints = None
    barrier: float = _SMOOTH["barrier"]
    solver: str = _SMOOTH["linear_solver"]

    def check(self) -> None:
        super().check()
        validation.check_number("sharpness", self.sharpness)

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {
            "sharpness": float(self.sharpness),
            "hidden": self.n_hidden(),
            "linear_solver": self.solver,
        }
