"""What a program is to the rest of the package, and the checks of what users pass to one."""

import copy
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from pyoptprog import runtime
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.compiler import Compiler, rules_in
from pyoptprog.constraints.rounding_errors import DOUBLE, column_eps
from pyoptprog.constraints.stated import Constraints
from pyoptprog.engines.arrays import Inputs, Params, check_finite, check_inputs, under
from pyoptprog.engines.julia.engine import JuliaEngine
from pyoptprog.engines.julia.states import state_widths
from pyoptprog.engines.numpy.engine import NumpyEngine
from pyoptprog.engines.protocol import Engine, Layer, Starts
from pyoptprog.engines.solution import Failures, Solution, has_no_point, warn_wrong_gradients
from pyoptprog.names import check_row_order
from pyoptprog.programs import initial_values, registry, validation

Shapes = dict[str, tuple[int, ...]]

_PREPARED = ("_compiler", "_last_engine")


class Program(BaseEstimator):
    """A family of optimization programs, `F(x) = argmin_y f(x, y)`.

    A program's only state is its options. Its parameters are a dict of arrays, made by `init`.
    Users call that, `solve` and `backward`. The other methods serve the package. A new family
    defines `check` and `shapes`, and whichever of the rest differ from their defaults.
    """

    positive: ClassVar[tuple[str, ...]] = ()
    """The parameters that must not be negative."""
    warm_starts: ClassVar[bool] = False
    """Whether any start gives the same result, so that training may reuse the last solution."""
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
    constraints: Constraints = None
    barrier: float = 0.0
    """These two are options of a family that `takes_constraints`."""
    _last_engine: Any = None

    def __init_subclass__(cls, *, abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not abstract:
            cls.julia_type = getattr(cls, "julia_type", cls.__name__)
            registry.register(cls)

    @functools.cached_property
    def _compiler(self) -> Compiler:
        return Compiler()

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles compile their constraints and prepare their engine anew."""
        return {name: value for name, value in vars(self).items() if name not in _PREPARED}

    def check(self) -> None:
        """Raise ValueError for a bad option."""
        raise NotImplementedError

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        raise NotImplementedError

    def initial_values(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        return {name: initial_values.draw(self, name, shape, rng) for name, shape in shapes.items()}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        """The fields of the Julia type, by name."""
        return {}

    def compiled(self, n_outputs: int, known: bool = False) -> CompiledConstraints | None:
        """The constraints on the outputs, if there are any or some outputs may be `known`."""
        if self.constraints is None and not known:
            return None
        if not self.takes_constraints:
            raise ValueError(
                f"{type(self).__name__} cannot hold known outputs: use TermSum or LogSumExp, alone "
                "or as the last program of a Stack, or put the model in a ConstrainedRegressor"
            )
        compiled = self._compiler.for_outputs(self.constraints, n_outputs)
        if known:
            return compiled.with_known
        return compiled if compiled.stated else None

    def check_constraints(self, n_inputs: int, n_outputs: int) -> None:
        """Refuse constraints that do not fit these sizes, or that no sample could meet."""
        if self.constraints is not None:
            self._compiler.for_outputs(self.constraints, n_outputs, n_inputs).check(n_inputs)

    def has_constraints(self) -> bool:
        """Whether the user stated any constraints on the last layer."""
        return bool(rules_in(self.layers()[-1][1].constraints))

    def without_constraints(self) -> "Program":
        """A copy whose last layer has no constraints."""
        free = copy.deepcopy(self)
        if (last := free.layers()[-1][1]).takes_constraints:
            last.constraints = None
        return free

    def target_constraints(
        self, targets: Columns, mean: np.ndarray, scale: np.ndarray
    ) -> CompiledConstraints:
        """A fitted regressor's constraints on its targets, `mean + scale * y`. They may be none."""
        return self._compiler.for_targets(self.layers()[-1][1].constraints, targets, mean, scale)

    def regions(
        self, params: Params, X: Inputs, known: Any = None, eps: Any = DOUBLE
    ) -> Regions | None:
        """The feasible region of each sample in `X`, if there are constraints or `known` outputs.

        `eps` is the `column_eps` of what the user passed, if that has been converted to `X`.
        """
        if (compiled := self.compiled(self.sizes(params)[1], known is not None)) is None:
            return None
        if compiled.reads_table:
            raise ValueError("the constraints read a raw table: pass that to the model's solve")
        return compiled.bind(X, known, eps)

    def monotone_signs(self, rising: np.ndarray) -> tuple[Params, np.ndarray]:
        """Signs of the parameters under which each output moves in its direction in `rising`.

        The first result has the sign of each entry of some parameters, or 0 where it must be zero.
        The second is the sign of a column of `B` whose input is to move the outputs that way.
        """
        raise ValueError(
            f"monotonic_cst needs a TermSum: no signs of the parameters of a {type(self).__name__} "
            "are known to make its solution monotone"
        )

    def suits_float32(self) -> bool:
        """Whether single precision trains it as well as double does, on inputs of unit size."""
        return False

    def n_hidden(self) -> int:
        return 0

    def sizes(self, params: Params) -> tuple[int, int]:
        """The numbers of inputs and outputs that `params` are made for."""
        return params["B"].shape[1], params["A"].shape[1] - self.n_hidden()

    def layers(self) -> list[tuple[str, "Program"]]:
        """Each layer, with the prefix of its parameters' names."""
        return [("", self)]

    def positive_names(self) -> set[str]:
        return {prefix + name for prefix, layer in self.layers() for name in layer.positive}

    def init(self, n_inputs: int, n_outputs: int, random_state: Any = None) -> Params:
        """Draw initial parameters, in float64, for inputs of about unit size."""
        self.check()
        validation.check_count("n_inputs", n_inputs, 1, validation.MAX_VALUES)
        validation.check_count("n_outputs", n_outputs, 1, validation.MAX_VARIABLES)
        shapes = self.shapes(int(n_inputs), int(n_outputs))
        self.check_constraints(int(n_inputs), int(n_outputs))
        size = sum(map(math.prod, shapes.values()))
        validation.check_count("the number of parameters", size, 0, validation.MAX_VALUES)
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
        """Minimise the program for each sample in `X`, a dense array or a SciPy sparse matrix.

        float32 input is computed in float32, with `tol` 1e-3 by default; anything else in
        float64, with 1e-8. `y0` is an array of starting outputs or an earlier `Solution`. A sample
        that does not converge is flagged and warned of, and changes no other. `known` is shaped
        like the outputs, and holds them fixed where it is not NaN. `engine="numpy"` solves without
        Julia, and its solution cannot go to `backward`.
        """
        check_row_order(X=X, known=known)
        eps = column_eps(X)
        X = check_inputs(X)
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

        Returns `(grads, dX)`, with `grads` summed over the samples. A sample that did not converge,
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
        if self._needs_new_states(checked, solution):
            solution = self.solve_checked(checked, X, self.regions(checked, X), None, y0=solution)
        regions = solution.regions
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
        dX = np.empty(X.shape, X.dtype)
        d_known = np.empty(shape, X.dtype) if to_known else None
        engine = self.engine(checked, regions, solution._engine)
        failed = engine.pullback(checked, X, regions, solution._states, dY, grads, dX, d_known)
        warn_wrong_gradients((failed | ~solution.converged) & ~has_no_point(solution))
        return (grads, dX, d_known) if to_known else (grads, dX)

    def _needs_new_states(self, params: Params, solution: Solution) -> bool:
        """Whether a stored `solution` lacks what this program saves of its constraints."""
        if solution.regions is not None:
            return False
        layers = self.engine_layers(params)
        constrained = any(layer.constraints is not None for layer in layers)
        return constrained and state_widths(layers) != [s.shape[1] for s in solution._states]

    def choose_engine(self, name: str) -> str:
        """The kernels that run when `name` is asked for: "native" or "flux"."""
        validation.check_choice("engine", name, ("auto", "native", "flux"))
        native = all(layer.native for _, layer in self.layers())
        if name == "native" and not native:
            raise ValueError("a FluxProgram has no native kernels: use engine='auto' or 'flux'")
        if native and name != "flux":
            return "native"
        runtime.require_flux()
        return "flux"

    def engine(
        self, params: Params, regions: Regions | None = None, name: str = "auto"
    ) -> JuliaEngine:
        """The Julia engine for parameters like `params`, and the constraints of `regions`.

        Here the `name` "native" asks for native kernels only in the layers that have them.
        """
        name = name if name == "native" else self.choose_engine(name)
        return JuliaEngine(self.engine_layers(params, regions), name)

    def engine_layers(
        self, params: Params, regions: Regions | None = None, known: bool = False
    ) -> list[Layer]:
        """The layers as engines see them. The last has the constraints of `regions`, if given."""
        found, layers = [], self.layers()
        for prefix, layer in layers:
            own = under(prefix, params)
            is_last = prefix == layers[-1][0]
            n_inputs, n_outputs = layer.sizes(own)
            if is_last and regions is not None:
                constraints: CompiledConstraints | None = regions.compiled
            else:
                constraints = layer.compiled(n_outputs, known and is_last)
            described = Layer(
                family=type(layer),
                options=layer.julia_fields(n_outputs),
                prefix=prefix,
                shapes={name: array.shape for name, array in own.items()},
                n_inputs=n_inputs,
                n_outputs=n_outputs,
                n_variables=n_outputs + layer.n_hidden(),
                constraints=constraints,
                barrier=float(layer.barrier),
            )
            found.append(described)
        return found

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
        validation.check_count("the number of outputs", n_outputs, 1, validation.MAX_VARIABLES)
        shapes = self.shapes(n_inputs, n_outputs)
        if shapes.keys() != arrays.keys():
            raise ValueError(f"params must have the keys {list(shapes)}, not {list(arrays)}")
        for name, shape in shapes.items():
            if arrays[name].shape != shape:
                raise ValueError(f"params[{name!r}] has shape {arrays[name].shape}, not {shape}")
        self.check_constraints(n_inputs, n_outputs)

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
        validation.check_choice("engine", engine, ("auto", "native", "flux", "numpy"))
        layers = self.engine_layers(params, regions)
        name = engine if engine == "numpy" else self.choose_engine(engine)
        chosen = self._engine_for(layers, name, X.dtype)
        stopping = validation.check_stopping(tol, max_iter, X.dtype)
        validation.check_saved(state_widths(layers), X.shape[0])
        starts = None if y0 is None else _check_starts(layers, X, y0)
        return chosen.solve(params, X, regions, stopping, starts)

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
        name = engine if engine == "numpy" else "native"
        chosen = self._engine_for(self.engine_layers(params, regions), name, X.dtype)
        stopping = validation.check_stopping(tol, max_iter, X.dtype)
        if regions is None:
            solution = chosen.predict(params, X, stopping)
            return solution.y, Failures.of(solution)
        outputs, failures = [], Failures()
        for samples, chunk in regions.chunks():
            solution = chosen.solve(params, X[samples], chunk, stopping)
            outputs.append(solution.y)
            failures = failures.joined(Failures.of(solution))
        return np.concatenate(outputs), failures

    def _engine_for(self, layers: list[Layer], name: str, dtype: np.dtype) -> Engine:
        """The last engine serves again if all that it was made from is equal."""
        kept = self._last_engine
        if kept is None or kept[0] != (layers, name, dtype):
            engine = NumpyEngine(layers) if name == "numpy" else JuliaEngine(layers, name)
            # An option that is a list may be changed in place.
            copies = [layer._replace(options=copy.deepcopy(layer.options)) for layer in layers]
            kept = self._last_engine = (copies, name, dtype), engine
        return kept[1]


def _check_starts(layers: list[Layer], X: Inputs, y0: Any) -> Starts:
    shape = (X.shape[0], layers[-1].n_outputs)
    if isinstance(y0, Solution):
        if len(y0._states) != len(layers) or y0.y.shape != shape:
            raise ValueError(f"y0 must be a solution of this program, with y of shape {shape}")
        return y0
    y0 = check_finite("y0", y0, X.dtype)
    if y0.shape not in (shape, shape[1:], (X.shape[0], layers[-1].n_variables)):
        raise ValueError(f"y0 has shape {y0.shape}, not {shape}")
    return np.broadcast_to(y0, (X.shape[0], y0.shape[-1]))


def affine_shapes(terms: int, n_variables: int, n_inputs: int) -> Shapes:
    """The shapes in `A y + B x + b`."""
    return {"A": (terms, n_variables), "B": (terms, n_inputs), "b": (terms,)}
