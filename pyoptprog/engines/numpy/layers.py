"""A solver for each family that the NumPy engine covers.

A layer takes `z = B x + b` in the precision of `x`, and finds its `y` in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.numpy import energies
from pyoptprog.engines.numpy.constrained import minimise_within
from pyoptprog.engines.numpy.curved.region import Curved
from pyoptprog.engines.numpy.curved.solving import minimise_curved
from pyoptprog.engines.numpy.feasibility import inequalities_of
from pyoptprog.engines.numpy.newton import EPS, MAX_FACTORED, Outcome, minimise, norm
from pyoptprog.engines.protocol import Layer, Stopping
from pyoptprog.engines.solution import Status

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "identity": lambda z: z,
}


class Solver:
    """A layer with its parameters."""

    def __init__(self, layer: Layer, params: Params) -> None:
        self.layer, self.options = layer, layer.options
        self.variables = layer.n_variables
        self.B = params["B"].T
        self.params = {name: a.astype(float) for name, a in params.items() if name != "B"}

    def width(self) -> int:
        """About the size of the largest array that a sample needs."""
        return max(self.B.shape[1], self.variables)

    def offsets(self, X: Inputs) -> np.ndarray:
        return X @ self.B + self.params["b"]

    def solve(self, X: Inputs, y: np.ndarray, regions: Regions | None, stop: Stopping) -> Outcome:
        """The minimisers for `X`, from the starting points `y`."""
        raise NotImplementedError


class _Dense(Solver):
    def solve(self, X: Inputs, *_: Any, **__: Any) -> Outcome:
        y = _ACTIVATIONS[self.options["activation"]](self.offsets(X))
        return _completed(y, np.zeros(len(y)), 0)


class _Descent(Solver):
    def solve(self, X: Inputs, y: np.ndarray, *_: Any, **__: Any) -> Outcome:
        energy = energies.TermSum(self.params | {"p": self.params["w"]}, "sigmoid", ridge=1e-4)
        z = self.offsets(X)
        for _step in range(self.options["steps"]):
            y = y - self.options["step_size"] * energy.at(z, y).gradient
        return _completed(y, energy.at(z, y).f, self.options["steps"])


class _Smooth(Solver):
    def energy(self) -> energies.Energy:
        raise NotImplementedError

    def width(self) -> int:
        constraints = len(self.layer.constraints or ())
        if not constraints and self.variables > MAX_FACTORED:
            return super().width()
        entries = self.layer.constraints.matrix.nnz if self.layer.constraints else 0
        return max(max(super().width(), 4 * constraints) * self.variables, entries)

    def solve(self, X: Inputs, y: np.ndarray, regions: Regions | None, stop: Stopping) -> Outcome:
        energy, z = self.energy(), self.offsets(X)
        # Half of the tolerance is left for rounding.
        closer = stop._replace(tol=stop.tol / 2)
        if constraints := self.layer.constraints:
            regions = regions or constraints.bind(X)
            settings = self.layer.barrier, closer, X.dtype
            if len(constraints.products):
                curved = Curved.of(regions, self.variables)
                found = minimise_curved(energy, z, y, curved, *settings)
            else:
                linear = inequalities_of(regions, self.variables)
                found = minimise_within(energy, z, y, linear, *settings)
        else:
            found = minimise(energy, z, y, closer)
        bound = found.error_bound + np.finfo(X.dtype).eps * (1 + norm(found.y)) + 32 * EPS
        # A local minimiser has no bound, and keeps the verdict of its own test.
        found.status[(found.status == Status.CONVERGED) & (bound != np.inf)] = Status.STALLED
        bound[np.isnan(bound) | (found.status == Status.NON_FINITE)] = np.inf
        found.status[bound <= stop.tol] = Status.CONVERGED
        return found._replace(error_bound=bound)


class _TermSum(_Smooth):
    def energy(self) -> energies.Energy:
        if blind := self.options["blind_terms"]:
            self.params["A"][blind:, : self.layer.n_outputs] = 0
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


def _completed(y: np.ndarray, objective: np.ndarray, steps: int) -> Outcome:
    finite = np.isfinite(y).all(axis=1) & np.isfinite(objective)
    status = np.where(finite, Status.COMPLETED, Status.NON_FINITE)
    return Outcome(y, objective, np.full(len(y), steps), status, np.full(len(y), np.inf), y[:, :0])


SOLVERS: dict[str, type[Solver]] = {
    "DenseLayer": _Dense,
    "LogSumExp": _LogSumExp,
    "Projection": _Projection,
    "TermSum": _TermSum,
    "UnrolledDescent": _Descent,
}
"""By the name of the family's Julia type."""
