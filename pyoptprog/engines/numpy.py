"""The engine that solves with NumPy and SciPy alone. It has no derivatives, and never starts Julia.

A layer takes `z = B x + b` in the precision of `x`, finds its `y` in float64, and rounds that.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rules import Rules
from pyoptprog.engines import energies
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.constrained import minimise_within
from pyoptprog.engines.newton import EPS, MOST_FACTORED, Outcome, minimise, norm
from pyoptprog.engines.solution import SOLVED, Solution, Status
from pyoptprog.storage import UnsupportedError

if TYPE_CHECKING:
    from pyoptprog.programs.base import Program

MAX_DENSE_VALUES = 2**24
"""In one row's limits and Hessian, which are dense under constraints."""

_VALUES_AT_ONCE = 2**18
_STATUSES = np.array(sorted(Status), object)
_DENSE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "identity": lambda z: z,
}


class _Layer:
    """A program with its parameters. Its `options` are those that Julia would be given."""

    def __init__(self, program: "Program", params: Params, rules: Rules | None) -> None:
        self.program, self.rules, self.outputs = program, rules, program.sizes(params)[1]
        self.variables = self.outputs + program.n_hidden()
        self.options, self.B = program.julia_fields(self.outputs), params["B"].T
        self.params = {name: a.astype(float) for name, a in params.items() if name != "B"}

    def width(self) -> int:
        """About the size of the largest array that a row needs."""
        return max(self.B.shape[1], self.variables)

    def offsets(self, X: Inputs) -> np.ndarray:
        return X @ self.B + self.params["b"]

    def solve(
        self, X: Inputs, y: np.ndarray, regions: Regions | None, tol: float, max_iter: int
    ) -> Outcome:
        raise NotImplementedError


class _Dense(_Layer):
    def solve(self, X: Inputs, *_: Any, **__: Any) -> Outcome:
        y = _DENSE[self.options["activation"]](self.offsets(X))
        return _completed(y, np.zeros(len(y)), 0)


class _Descent(_Layer):
    def solve(self, X: Inputs, y: np.ndarray, *_: Any, **__: Any) -> Outcome:
        energy = energies.TermSum(self.params | {"p": self.params["w"]}, "sigmoid", ridge=1e-4)
        z = self.offsets(X)
        for _step in range(self.options["steps"]):
            y = y - self.options["step_size"] * energy.at(z, y).gradient
        return _completed(y, energy.at(z, y).f, self.options["steps"])


class _Smooth(_Layer):
    def energy(self) -> energies.Energy:
        raise NotImplementedError

    def width(self) -> int:
        if not self.rules and self.variables > MOST_FACTORED:
            return super().width()
        return max(super().width(), 4 * len(self.rules or ())) * self.variables

    def solve(
        self, X: Inputs, y: np.ndarray, regions: Regions | None, tol: float, max_iter: int
    ) -> Outcome:
        # Half of the tolerance is left for rounding.
        problem, stopping = (self.energy(), self.offsets(X), y), (tol / 2, max_iter)
        if not self.rules:
            found = minimise(*problem, *stopping)
        else:
            regions = regions or Regions(self.rules, np.empty((len(y), 0)))
            found = minimise_within(*problem, regions, self.program.barrier, *stopping, X.dtype)
        bound = found.error_bound + np.finfo(X.dtype).eps * (1 + norm(found.y)) + 32 * EPS
        bound[np.isnan(bound) | (found.status == Status.NON_FINITE)] = np.inf
        found.status[found.status == Status.CONVERGED] = Status.STALLED
        found.status[bound <= tol] = Status.CONVERGED
        return found._replace(error_bound=bound)


class _TermSum(_Smooth):
    def energy(self) -> energies.Energy:
        if blind := self.options["blind_terms"]:
            self.params["A"][blind:, : self.outputs] = 0
        return energies.TermSum(self.params, self.options["activation"])

    def offsets(self, X: Inputs) -> np.ndarray:
        z, blind = super().offsets(X), self.options["blind_terms"]
        z[:, :blind] = self.params["b"][:blind]
        return z


class _LogSumExp(_Smooth):
    def energy(self) -> energies.Energy:
        return energies.LogSumExp(self.params, self.options["sharpness"])


class _Projection(_Smooth):
    def energy(self) -> energies.Energy:
        return energies.Distance(self.params)

    def offsets(self, X: Inputs) -> np.ndarray:
        return X @ self.B


_LAYERS: dict[str, Callable[..., _Layer]] = {
    "DenseLayer": _Dense,
    "LogSumExp": _LogSumExp,
    "Projection": _Projection,
    "TermSum": _TermSum,
    "UnrolledDescent": _Descent,
}


class NumpyEngine:
    """`program` in NumPy, or `UnsupportedError`. Its methods take what `JuliaEngine`'s do."""

    def __init__(self, program: "Program") -> None:
        self.program = program
        if others := {
            type(layer).__name__
            for _, layer in program.layers()
            if layer.julia_file or layer.julia_type not in _LAYERS
        }:
            raise UnsupportedError(
                f"only Julia solves {' and '.join(sorted(others))}: the NumPy engine has TermSum, "
                "LogSumExp, Dense, UnrolledDescent and their stacks"
            )

    def layers(self, params: Params, regions: Regions | None = None) -> list[_Layer]:
        """Ready to solve, or `UnsupportedError` for one that is too large."""
        layers, last = [], self.program.layers()[-1][0]
        for prefix, program in self.program.layers():
            own = under(prefix, params)
            outputs = program.sizes(own)[1]
            rules = regions.rules if regions and prefix == last else program.rules(outputs)
            layers.append(layer := _LAYERS[program.julia_type](program, own, rules))
            if rules and (len(rules) + layer.variables) * layer.variables > MAX_DENSE_VALUES:
                raise UnsupportedError(
                    f"a {type(program).__name__} with {len(rules):,} limits on "
                    f"{layer.variables:,} variables needs Julia: the NumPy engine takes "
                    f"(limits + variables) × variables up to {MAX_DENSE_VALUES:,}"
                )
        return layers

    def solve(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        tol: float,
        max_iter: int,
        y0: Solution | np.ndarray | None = None,
        keep: bool = True,
    ) -> Solution:
        """With `keep`, the solution has every layer's variables, and so can be a `y0`."""
        params = {name: np.asarray(array, X.dtype, order="F") for name, array in params.items()}
        layers, count = self.layers(params, regions), X.shape[0]
        starts = y0._states if isinstance(y0, Solution) else [*(None for _ in layers[1:]), y0]
        states = [np.empty((count, keep * layer.variables), X.dtype) for layer in layers]
        y = np.empty((count, layers[-1].outputs), X.dtype)
        multipliers = np.empty((count, len(layers[-1].rules or ())), X.dtype)
        objective, bound = np.empty((2, count), X.dtype)
        iterations, status = np.zeros(count, int), np.full(count, Status.COMPLETED)
        step = max(_VALUES_AT_ONCE // max(layer.width() for layer in layers), 1)
        for rows in (slice(first, first + step) for first in range(0, count, step)):
            x = X[rows]
            for layer, given, state in zip(layers, starts, states, strict=True):
                start = np.zeros((x.shape[0], layer.variables))
                if given is not None:
                    known = np.nan_to_num(given[rows, : layer.variables], posinf=0, neginf=0)
                    start[:, : known.shape[1]] = known
                own = regions[rows] if regions and layer is layers[-1] else None
                # A row that overflows says so in its status.
                with np.errstate(all="ignore"):
                    found = layer.solve(x, start, own, tol, max_iter)
                    variables, objective[rows] = found.y.astype(X.dtype), found.objective
                    bound[rows] = found.error_bound if len(layers) == 1 else np.inf
                    if layer is layers[-1]:
                        multipliers[rows] = found.multipliers
                x, state[rows] = variables[:, : layer.outputs], variables[:, : state.shape[1]]
                found.status[np.isinf(variables).any(axis=1)] = Status.NON_FINITE
                status[rows] = _combined(status[rows], found.status)
                iterations[rows] += found.iterations
            y[rows] = x
        return Solution(
            y=y,
            objective=objective,
            iterations=iterations,
            status=_STATUSES[status],
            converged=np.isin(status, SOLVED),
            error_bound=bound,
            _states=tuple(states),
            _engine="numpy",
            multipliers=multipliers,
            _regions=regions,
        )

    def predict(
        self, params: Params, X: Inputs, tol: float, max_iter: int
    ) -> tuple[np.ndarray, int]:
        solution = self.solve(params, X, None, tol, max_iter, keep=False)
        return solution.y, int(np.count_nonzero(~solution.converged))


def _completed(y: np.ndarray, objective: np.ndarray, steps: int) -> Outcome:
    finite = np.isfinite(y).all(axis=1) & np.isfinite(objective)
    status = np.where(finite, Status.COMPLETED, Status.NON_FINITE)
    return Outcome(y, objective, np.full(len(y), steps), status, np.full(len(y), np.inf), y[:, :0])


def _combined(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """A stack has the status of its first failure, and is `COMPLETED` only if every layer is."""
    return np.where(np.isin(earlier, SOLVED) & (later != Status.COMPLETED), later, earlier)
