"""What a program is to the rest of the package, and the checks of what users pass to one."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from pyoptprog import runtime
from pyoptprog.constraints.precision import column_eps, matrix_eps
from pyoptprog.constraints.regions import Regions, check_known
from pyoptprog.constraints.rules import Rules
from pyoptprog.engines.arrays import Inputs, Params, check_finite, check_inputs, under
from pyoptprog.engines.julia import JuliaEngine, Starts
from pyoptprog.engines.numpy import NumpyEngine
from pyoptprog.engines.solution import Failures, Solution, Status, warn_doubtful
from pyoptprog.names import check_row_order
from pyoptprog.programs import defaults, limits, registry
from pyoptprog.runtime.sources import DEFAULTS

Shapes = dict[str, tuple[int, ...]]


class Program(BaseEstimator):
    """A family of optimization programs, `F(x) = argmin_y f(x, y)`.

    A program holds options only. Its parameters are a dict of arrays, made by `init`. Users call
    that, `solve` and `backward`. The other methods serve the package, and a new family defines
    `check` and `shapes`, and whichever of the rest differ from their defaults.
    """

    positive: ClassVar[tuple[str, ...]] = ()
    """The parameters that must not be negative."""
    warm_starts: ClassVar[bool] = False
    """Whether the result is the same from any start, so training may reuse a row's last one."""
    boxed: ClassVar[bool] = False
    """Whether the outputs lie between -1 and 1."""
    takes_constraints: ClassVar[bool] = False
    native: ClassVar[bool] = True
    """Whether the program runs without Flux."""
    julia_type: ClassVar[str]
    """By default the name of the family's class."""
    has_flux_model: ClassVar[bool] = False
    """Whether `engine="flux"` replaces the native solver by a Flux model of the energy."""
    julia_file: ClassVar[Path | None] = None
    """Julia source that defines the type, if the package does not hold it."""
    barrier: float
    """The weight of the barrier, in a program that takes constraints."""

    def __init_subclass__(cls, *, abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not abstract:
            cls.julia_type = getattr(cls, "julia_type", cls.__name__)
            registry.register(cls)

    def check(self) -> None:
        """Raise ValueError for a bad option."""
        raise NotImplementedError

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        raise NotImplementedError

    def initial_values(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        rules = defaults.initial_rules(self.julia_type)
        return {
            name: defaults.draw(rules.get(name, {}), shape, self, rng)
            for name, shape in shapes.items()
        }

    def julia_part(self, n_outputs: int) -> str:
        """The name under which set-up compiles this program's solver."""
        return self.julia_type

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        """The fields of the Julia type, by name."""
        return {}

    def rules(self, n_outputs: int, known: bool = False) -> Rules | None:
        """The constraints on the outputs, if there are any or some outputs may be `known`."""
        if known:
            raise ValueError(
                f"{type(self).__name__} cannot hold known outputs: use TermSum or LogSumExp, alone "
                "or as the last program of a Stack, or put the model in a ConstrainedRegressor"
            )
        return None

    def check_rules(self, n_inputs: int, n_outputs: int) -> None:
        """Refuse constraints that do not fit these sizes, or that no row could meet."""

    def regions(
        self, params: Params, X: Inputs, known: Any = None, eps: np.ndarray | None = None
    ) -> Regions | None:
        """The feasible region of each sample in `X`, if there are rules.

        `eps` is the `column_eps` of what the user passed, if that has been converted to `X`.
        """
        n_outputs = self.sizes(params)[1]
        if (rules := self.rules(n_outputs, known is not None)) is None:
            return None
        if rules.tabular and len(rules.columns):
            raise ValueError("the constraints read a raw table: pass that to the model's solve")
        fixed = None if known is None else check_known(known, (X.shape[0], n_outputs))
        inputs, known_eps = X[:, rules.columns].astype(float), column_eps(known).max()
        eps = matrix_eps(X, eps)[rules.columns]
        return Regions(rules, inputs, fixed, input_eps=eps, known_eps=known_eps)

    def n_hidden(self) -> int:
        return 0

    def n_saved(self, n_outputs: int) -> int:
        """The length of a row's state without rules: its variables, and what `backward` needs."""
        return n_outputs + self.n_hidden()

    def sizes(self, params: Params) -> tuple[int, int]:
        """The numbers of inputs and outputs that `params` are made for."""
        return params["B"].shape[1], params["A"].shape[1] - self.n_hidden()

    def layers(self) -> list[tuple[str, "Program"]]:
        """Each layer, with the prefix of its parameters' names."""
        return [("", self)]

    def positive_names(self) -> set[str]:
        return {prefix + name for prefix, layer in self.layers() for name in layer.positive}

    def n_variables(self, params: Params) -> list[int]:
        """For each layer, hidden ones included."""
        return [
            layer.sizes(under(prefix, params))[1] + layer.n_hidden()
            for prefix, layer in self.layers()
        ]

    def state_widths(self, params: Params, known: bool = False) -> list[int]:
        """The length of each layer's state."""
        layers, widths = self.layers(), []
        for prefix, layer in layers:
            n = layer.sizes(under(prefix, params))[1]
            rules = layer.rules(n, known and prefix == layers[-1][0])
            # A limit saves its multiplier and its two slacks.
            widths.append(layer.n_saved(n) + 3 * len(rules or ()))
        return widths

    def init(self, n_inputs: int, n_outputs: int, random_state: Any = None) -> Params:
        """Draw initial parameters, in float64, for inputs of about unit size."""
        self.check()
        limits.check_count("n_inputs", n_inputs, 1, limits.MAX_VALUES)
        limits.check_count("n_outputs", n_outputs, 1, limits.MAX_VARIABLES)
        shapes = self.shapes(int(n_inputs), int(n_outputs))
        self.check_rules(int(n_inputs), int(n_outputs))
        size = sum(map(math.prod, shapes.values()))
        limits.check_count("the number of parameters", size, 0, limits.MAX_VALUES)
        if isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31)
        values = self.initial_values(shapes, np.random.default_rng(random_state))
        return {name: np.asfortranarray(values[name], np.float64) for name in shapes}

    def solve(
        self,
        params: Mapping[str, Any],
        X: Any,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        y0: Any = None,
        engine: str = "auto",
        known: Any = None,
    ) -> Solution:
        """Minimise the program for each row of `X`, a dense array or a SciPy sparse matrix.

        float32 input is computed in float32, with `tol` 1e-3 by default; anything else in
        float64, with 1e-8. `y0` is an array of starting outputs or an earlier `Solution`. A row
        that does not converge is flagged and warned of, and changes no other row. `known` is shaped
        like the outputs, and holds them fixed where it is not NaN. `engine="numpy"` solves without
        Julia, and its solution cannot go to `backward`.
        """
        check_row_order(X=X, known=known)
        X, eps = check_inputs(X), column_eps(X)
        checked = self.check_params(params, X.shape[1], X.dtype)
        regions = self.regions(checked, X, known, eps)
        solution = self.solve_checked(checked, X, regions, tol, max_iter, y0, engine)
        Failures.of(solution).warn()
        return solution

    def backward(
        self,
        params: Mapping[str, Any],
        X: Any,
        solution: Solution,
        dY: Any,
        *,
        to_known: bool = False,
    ) -> tuple[Any, ...]:
        """Pull `dY`, a loss's gradient in `solution.y`, back to the parameters and to `X`.

        Returns `(grads, dX)`, with `grads` summed over the rows. A row that did not converge,
        or whose reverse pass fails, gives a `ConvergenceWarning`; one that overflows or is
        infeasible adds nothing. With `to_known`, a third result is the gradient in `known`.
        """
        X = check_inputs(X)
        checked = self.check_params(params, X.shape[1], X.dtype)
        shape = (X.shape[0], self.sizes(checked)[1])
        layers = self.layers()
        if not isinstance(solution, Solution) or len(solution._states) != len(layers):
            raise ValueError("solution must come from this program's solve")
        if solution._engine == "numpy":
            raise ValueError("the NumPy engine has no derivatives: solve with engine='auto'")
        if solution._of_format_1 and self.state_widths(checked) != [
            s.shape[1] for s in solution._states
        ]:
            solution = self.solve_checked(checked, X, self.regions(checked, X), None, y0=solution)
        regions = solution._regions
        if to_known and (regions is None or regions.known is None):
            raise ValueError("to_known needs a solution for which outputs were known")
        if regions and np.shape(dY) == solution.y.shape:
            dY = np.where(np.isnan(solution.y), 0, dY)
        dY = check_finite("dY", dY, X.dtype)
        if not dY.shape == solution.y.shape == shape:
            raise ValueError(
                f"dY has shape {dY.shape} and solution.y {solution.y.shape}; both must be {shape}"
            )
        grads = {name: np.empty(array.shape, X.dtype, "F") for name, array in checked.items()}
        engine, dX = self.engine(solution._engine), np.empty(X.shape, X.dtype)
        d_known = np.empty(shape, X.dtype) if to_known else None
        failed = engine.pullback(checked, X, regions, solution._states, dY, grads, dX, d_known)
        warn_doubtful((failed | ~solution.converged) & (solution.status != Status.INFEASIBLE))
        return (grads, dX, d_known) if to_known else (grads, dX)

    def engine(self, name: str = "auto") -> JuliaEngine:
        """The engine that runs when `name` is asked for."""
        limits.check_choice("engine", name, ("auto", "native", "flux"))
        native = all(layer.native for _, layer in self.layers())
        if name == "native" and not native:
            raise ValueError("a FluxProgram has no native kernels: use engine='auto' or 'flux'")
        if native and name != "flux":
            return JuliaEngine(self, "native")
        runtime.require_flux()
        return JuliaEngine(self, "flux")

    def check_params(self, params: Mapping[str, Any], n_inputs: int, dtype: np.dtype) -> Params:
        """`params` as arrays of `dtype`, or ValueError."""
        arrays = {
            name: check_finite(f"params[{name!r}]", value, dtype, "K")
            for name, value in params.items()
        }
        self.check_shapes(arrays, n_inputs)
        for name in self.positive_names() & arrays.keys():
            if (arrays[name] < 0).any():
                raise ValueError(f"params[{name!r}] is negative: that is not convex")
        return arrays

    def check_shapes(self, arrays: dict[str, Any], n_inputs: int) -> None:
        """The part of `check_params` that reads no values."""
        self.check()
        try:
            expected_inputs, n_outputs = self.sizes(arrays)
        except KeyError as error:
            raise ValueError(f"params lacks {error}: make them with this program's init") from None
        except IndexError:
            raise ValueError("params has a vector where this program has a matrix") from None
        if expected_inputs != n_inputs:
            raise ValueError(f"X has {n_inputs} columns, but the params take {expected_inputs}")
        limits.check_count("the number of outputs", n_outputs, 1, limits.MAX_VARIABLES)
        shapes = self.shapes(n_inputs, n_outputs)
        if shapes.keys() != arrays.keys():
            raise ValueError(f"params must have the keys {list(shapes)}, not {list(arrays)}")
        for name, shape in shapes.items():
            if arrays[name].shape != shape:
                raise ValueError(f"params[{name!r}] has shape {arrays[name].shape}, not {shape}")
        self.check_rules(n_inputs, n_outputs)

    def solve_checked(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        tol: float | None,
        max_iter: int | None = None,
        y0: Any = None,
        engine: str = "auto",
    ) -> Solution:
        """`solve` for checked `params` and `X`, with no warning."""
        limits.check_choice("engine", engine, ("auto", "native", "flux", "numpy"))
        chosen = NumpyEngine(self) if engine == "numpy" else self.engine(engine)
        stopping = check_stopping(tol, max_iter, X.dtype)
        limits.check_saved(
            self.state_widths(params, bool(regions and regions.rules.known)), X.shape[0]
        )
        starts = None if y0 is None else self._check_starts(params, X, y0)
        return chosen.solve(params, X, regions, *stopping, starts)

    def outputs(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        tol: float | None,
        max_iter: int | None = None,
        engine: str = "auto",
    ) -> tuple[np.ndarray, Failures]:
        """Only `y` for checked `params` and `X`, in little memory."""
        # A model predicts with the native kernels wherever they exist, whatever trained it.
        chosen = NumpyEngine(self) if engine == "numpy" else JuliaEngine(self, "native")
        stopping = check_stopping(tol, max_iter, X.dtype)
        if regions is None:
            y, unconverged = chosen.predict(params, X, *stopping)
            return y, Failures(len(y), unconverged)
        outputs, failures = [], Failures()
        for rows, block in regions.blocks():
            solution = chosen.solve(params, X[rows], block, *stopping)
            outputs.append(solution.y)
            failures = failures.joined(Failures.of(solution))
        return np.concatenate(outputs), failures

    def _check_starts(self, params: Params, X: Inputs, y0: Any) -> Starts:
        widths, rows = self.n_variables(params), X.shape[0]
        shape = (rows, self.sizes(params)[1])
        if isinstance(y0, Solution):
            if len(y0._states) != len(widths) or y0.y.shape != shape:
                raise ValueError(f"y0 must be a solution of this program, with y of shape {shape}")
            return y0
        y0 = check_finite("y0", y0, X.dtype)
        if y0.shape not in (shape, shape[1:], (rows, widths[-1])):
            raise ValueError(f"y0 has shape {y0.shape}, not {shape}")
        return np.broadcast_to(y0, (rows, y0.shape[-1]))


def check_stopping(tol: float | None, max_iter: int | None, dtype: np.dtype) -> tuple[float, int]:
    """`tol` and `max_iter`, with the defaults in place of None."""
    tol = defaults.default_tolerance(dtype) if tol is None else tol
    max_iter = DEFAULTS["solve"]["max_iter"] if max_iter is None else max_iter
    limits.check_number("tol", tol, zero=True)
    limits.check_count("max_iter", max_iter, 0, limits.MAX_VALUES)
    return float(tol), int(max_iter)


def affine_shapes(terms: int, n_variables: int, n_inputs: int) -> Shapes:
    """The shapes in `A y + B x + b`."""
    return {"A": (terms, n_variables), "B": (terms, n_inputs), "b": (terms,)}
