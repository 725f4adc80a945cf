"""What every program shares: checking its arguments, and calling Julia to solve and reverse."""

import functools
import math
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from pyoptprog import runtime
from pyoptprog.programs import limits
from pyoptprog.programs.arrays import (
    Inputs,
    Params,
    check_finite,
    check_inputs,
    default_tolerance,
    julia_inputs,
    julia_params,
)
from pyoptprog.programs.solution import CONVERGED, STATUSES, Solution, warn_unconverged

Shapes = dict[str, tuple[int, ...]]

DEFAULT_MAX_ITER = 200


class Program(BaseEstimator):
    """A family of optimization programs, `F(x) = argmin_y f(x, y)`.

    A program holds options only. Its parameters are a dict of arrays, made by `init`.
    A subclass defines `_check`, `_shapes`, `_initial` and `_spec`.
    """

    _positive: ClassVar[tuple[str, ...]] = ()
    """The parameters that must not be negative."""
    _warm_starts: ClassVar[bool] = False
    """Whether the result is the same from any start, so training may reuse a row's last one."""
    _boxed: ClassVar[bool] = False
    """Whether the outputs lie between -1 and 1."""
    _native: ClassVar[bool] = True
    """Whether the program runs without Flux."""
    _julia_file: ClassVar[Path | None] = None
    """Julia source that defines the program, if the package does not hold it."""
    _subclasses: ClassVar[dict[str, type["Program"]]] = {}
    """The latest class of each name: a notebook defines one again each time its cell runs."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Program._subclasses[cls.__name__] = cls

    def _check(self) -> None:
        """Raise ValueError for a bad option."""
        raise NotImplementedError

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        raise NotImplementedError

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        raise NotImplementedError

    def _spec(self, params: Params) -> list[Any]:
        """The name of the Julia type, then its fields. `params` are transposed, as for Julia."""
        raise NotImplementedError

    def _flux_spec(self, params: Params) -> list[Any]:
        """`_spec` for `engine="flux"`."""
        return self._spec(params)

    def _constraints(self) -> list[Any]:
        return []

    def _hidden(self) -> int:
        return 0

    def _saved(self) -> int:
        """How many copies of `y` a solution keeps for `backward`."""
        return 1

    def _sizes(self, params: Params) -> tuple[int, int]:
        """The numbers of inputs and outputs that `params` are made for."""
        return params["B"].shape[1], params["A"].shape[1] - self._hidden()

    def _layers(self) -> list[tuple[str, "Program"]]:
        """Each layer, with the prefix of its parameters' names."""
        return [("", self)]

    def _positive_names(self) -> set[str]:
        return {prefix + name for prefix, layer in self._layers() for name in layer._positive}

    def init(self, n_inputs: int, n_outputs: int, random_state: Any = None) -> Params:
        """Draw initial parameters, in float64, for inputs of about unit size."""
        self._check()
        limits.check_count("n_inputs", n_inputs, 1, limits.MAX_VALUES)
        limits.check_count("n_outputs", n_outputs, 1, limits.MAX_VARIABLES)
        shapes = self._shapes(int(n_inputs), int(n_outputs))
        size = sum(map(math.prod, shapes.values()))
        limits.check_count("the number of parameters", size, 0, limits.MAX_VALUES)
        if isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31)
        values = self._initial(shapes, np.random.default_rng(random_state))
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
    ) -> Solution:
        """Minimise the program for each row of `X`, a dense array or a SciPy sparse matrix.

        float32 input is computed in float32, with `tol` 1e-3 by default; anything else in
        float64, with 1e-8. `y0` is an array of starting outputs or an earlier `Solution`. A row
        that does not converge is flagged and warned of, and changes no other row.
        """
        X = check_inputs(X)
        checked = self._check_params(params, X.shape[1], X.dtype)
        solution = self._solve(checked, X, tol, max_iter, y0, self._engine(engine))
        warn_unconverged(int((~solution.converged).sum()), X.shape[0])
        return solution

    def backward(
        self, params: Mapping[str, Any], X: Any, solution: Solution, dY: Any
    ) -> tuple[Params, np.ndarray]:
        """Pull `dY`, a loss's gradient in `solution.y`, back to the parameters and to `X`.

        Returns `(grads, dX)`, with `grads` summed over the rows. A row that did not converge,
        or whose reverse pass fails, gives a `ConvergenceWarning`; one that overflows adds nothing.
        """
        X = check_inputs(X)
        checked = self._check_params(params, X.shape[1], X.dtype)
        shape = (X.shape[0], self._sizes(checked)[1])
        layers = self._layers()
        if not isinstance(solution, Solution) or len(solution._states) != len(layers):
            raise ValueError("solution must come from this program's solve")
        dY = check_finite("dY", dY, X.dtype)
        if not dY.shape == solution.y.shape == shape:
            raise ValueError(
                f"dY has shape {dY.shape} and solution.y {solution.y.shape}; both must be {shape}"
            )
        specs, arrays = self._for_julia(checked, X.dtype, solution._engine)
        states = [np.ascontiguousarray(state, X.dtype) for state in solution._states]
        sums, dX, flags = runtime.call("Calls.backward", specs, arrays, julia_inputs(X), states, dY)
        named = {
            prefix + name: array.T
            for (prefix, _), layer in zip(layers, sums, strict=True)
            for name, array in layer.items()
        }
        grads, failed = {name: named[name] for name in checked}, ~solution.converged | (flags > 0)
        if failed.any():
            warnings.warn(
                f"the gradients of {failed.sum()} of {len(failed)} rows may be wrong: their "
                "forward or backward solve did not converge. Use float64, or scale the inputs.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return grads, dX

    def _engine(self, engine: str) -> str:
        """The engine that runs when `engine` is asked for."""
        limits.check_choice("engine", engine, ("auto", "native", "flux"))
        native = all(layer._native for _, layer in self._layers())
        if engine == "native" and not native:
            raise ValueError("a FluxProgram has no native kernels: use engine='auto' or 'flux'")
        if native and engine != "flux":
            return "native"
        runtime.require_flux()
        return "flux"

    def _check_params(self, params: Mapping[str, Any], n_inputs: int, dtype: np.dtype) -> Params:
        self._check()
        arrays = {
            name: check_finite(f"params[{name!r}]", value, dtype, "F")
            for name, value in params.items()
        }
        try:
            expected_inputs, n_outputs = self._sizes(arrays)
        except KeyError as error:
            raise ValueError(f"params lacks {error}: make them with this program's init") from None
        except IndexError:
            raise ValueError("params has a vector where this program has a matrix") from None
        if expected_inputs != n_inputs:
            raise ValueError(f"X has {n_inputs} columns, but the params take {expected_inputs}")
        limits.check_count("the number of outputs", n_outputs, 1, limits.MAX_VARIABLES)
        shapes = self._shapes(n_inputs, n_outputs)
        if shapes.keys() != arrays.keys():
            raise ValueError(f"params must have the keys {list(shapes)}, not {list(arrays)}")
        for name, shape in shapes.items():
            if arrays[name].shape != shape:
                raise ValueError(f"params[{name!r}] has shape {arrays[name].shape}, not {shape}")
        for name in self._positive_names() & arrays.keys():
            if (arrays[name] < 0).any():
                raise ValueError(f"params[{name!r}] is negative: that is not convex")
        return arrays

    def _for_julia(
        self, params: Params, dtype: np.dtype, engine: str = "native"
    ) -> tuple[list[Any], list[Params]]:
        specs, arrays = [], []
        for prefix, layer in self._layers():
            if layer._julia_file:
                _include(layer._julia_file, cast(Hashable, type(layer)))
            arrays.append(julia_params(params, prefix, dtype))
            specs.append((layer._flux_spec if engine == "flux" else layer._spec)(arrays[-1]))
        return specs, arrays

    def _solve(
        self,
        params: Params,
        X: Inputs,
        tol: float | None,
        max_iter: int | None = None,
        y0: Any = None,
        engine: str = "native",
    ) -> Solution:
        """`solve` for checked `params` and `X`, with no warning."""
        tol = default_tolerance(X.dtype) if tol is None else tol
        max_iter = DEFAULT_MAX_ITER if max_iter is None else max_iter
        limits.check_number("tol", tol, zero=True)
        limits.check_count("max_iter", max_iter, 0, limits.MAX_VALUES)
        widths = self._widths(params)
        saved = sum(
            n * layer._saved() for n, (_, layer) in zip(widths, self._layers(), strict=True)
        )
        name = "the number of values saved for backward (solve fewer rows at once)"
        limits.check_count(name, saved * X.shape[0], 0, limits.MAX_VALUES)
        specs, arrays = self._for_julia(params, X.dtype, engine)
        starts = [y if y is None else np.ascontiguousarray(y) for y in self._starts(params, X, y0)]
        y, objective, iterations, status, bound, *states = runtime.call(
            "Calls.solve", specs, arrays, julia_inputs(X), float(tol), int(max_iter), starts
        )
        return Solution(
            y,
            objective,
            iterations,
            STATUSES[status],
            CONVERGED[status],
            bound,
            tuple(states),
            engine,
        )

    def _predict(self, params: Params, X: Inputs, tol: float | None) -> tuple[np.ndarray, int]:
        """The outputs for checked `params` and `X`, and how many rows did not converge."""
        specs, arrays = self._for_julia(params, X.dtype)
        tol = default_tolerance(X.dtype) if tol is None else float(tol)
        outputs, unconverged = runtime.call("Calls.predict", specs, arrays, julia_inputs(X), tol)
        return outputs, unconverged

    def _widths(self, params: Params) -> list[int]:
        """The number of variables in each layer, hidden ones included."""
        return [
            layer._sizes(under(prefix, params))[1] + layer._hidden()
            for prefix, layer in self._layers()
        ]

    def _starts(self, params: Params, X: Inputs, y0: Any) -> list[np.ndarray | None]:
        widths, rows = self._widths(params), X.shape[0]
        starts: list[np.ndarray | None] = [None] * len(widths)
        shape = (rows, self._sizes(params)[1])
        if isinstance(y0, Solution):
            if len(y0._states) != len(widths) or y0.y.shape != shape:
                raise ValueError(f"y0 must be a solution of this program, with y of shape {shape}")
            return [
                np.nan_to_num(state[:, :n].astype(X.dtype), posinf=0, neginf=0)
                for state, n in zip(y0._states, widths, strict=True)
            ]
        if y0 is not None:
            y0 = check_finite("y0", y0, X.dtype)
            if y0.shape not in (shape, shape[1:], (rows, widths[-1])):
                raise ValueError(f"y0 has shape {y0.shape}, not {shape}")
            starts[-1] = np.broadcast_to(y0, (rows, y0.shape[-1]))
        return starts


@functools.cache
def _include(path: Path, owner: Hashable) -> None:
    """Load the source once for each definition of its class, since both may have been edited."""
    runtime.call("Calls.include_file", str(path.resolve()))


def under(prefix: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}


def input_weights(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Initial `B`, with which inputs of unit size give `B x` a variance of 2."""
    return rng.normal(0, math.sqrt(2 / shape[1]), shape)


def affine_shapes(terms: int, n_variables: int, n_inputs: int) -> Shapes:
    """The shapes in `A y + B x + b`."""
    return {"A": (terms, n_variables), "B": (terms, n_inputs), "b": (terms,)}
