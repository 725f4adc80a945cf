"""Running a program's layers in turn, on chunks of samples that take little memory."""

from collections.abc import Iterable

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.numpy.layers import SOLVERS
from pyoptprog.engines.protocol import Family, Layer, Starts, Stopping
from pyoptprog.engines.solution import SOLVED, STATUSES, Solution, Status
from pyoptprog.storage import UnsupportedError

MAX_DENSE_VALUES = 2**24
"""The size cap of one sample's constraint matrix and Hessian, which are dense here."""

_VALUES_AT_ONCE = 2**18


def check_families(families: Iterable[type[Family]]) -> None:
    """Raise `UnsupportedError` unless the engine has a solver for each of these classes."""
    if others := {f.__name__ for f in families if f.julia_file or f.julia_type not in SOLVERS}:
        raise UnsupportedError(
            f"only Julia solves {' and '.join(sorted(others))}: the NumPy engine has TermSum, "
            "LogSumExp, Dense, UnrolledDescent and their stacks"
        )


class NumpyEngine:
    """An `Engine`. It raises `UnsupportedError` for layers that it lacks or that are too large."""

    def __init__(self, layers: list[Layer]) -> None:
        check_families(layer.family for layer in layers)
        for layer in layers:
            count, variables = len(layer.constraints or ()), layer.n_variables
            if count and (count + variables) * variables > MAX_DENSE_VALUES:
                raise UnsupportedError(
                    f"a {layer.family.__name__} with {count:,} constraints on {variables:,} "
                    "variables needs Julia: the NumPy engine takes (constraints + variables) × "
                    f"variables up to {MAX_DENSE_VALUES:,}"
                )
        self.layers = layers

    def solve(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        stop: Stopping,
        y0: Starts = None,
        keep_states: bool = True,
    ) -> Solution:
        """Here a layer's state is only its variables."""
        params = {name: np.asarray(array, X.dtype, order="F") for name, array in params.items()}
        solvers = [
            SOLVERS[layer.family.julia_type](layer, under(layer.prefix, params))
            for layer in self.layers
        ]
        count, last = X.shape[0], solvers[-1]
        starts = y0._states if isinstance(y0, Solution) else [*(None for _ in solvers[1:]), y0]
        states = [np.empty((count, s.variables if keep_states else 0), X.dtype) for s in solvers]
        y = np.empty((count, last.layer.n_outputs), X.dtype)
        multipliers = np.empty((count, len(last.layer.constraints or ())), X.dtype)
        objective, bound = np.empty((2, count), X.dtype)
        iterations = np.zeros(count, int)
        status = np.full(count, Status.COMPLETED)
        step = max(_VALUES_AT_ONCE // max(solver.width() for solver in solvers), 1)
        for chunk in (slice(first, first + step) for first in range(0, count, step)):
            x = X[chunk]
            for solver, given, state in zip(solvers, starts, states, strict=True):
                start = np.zeros((x.shape[0], solver.variables))
                if given is not None:
                    values = np.nan_to_num(given[chunk, : solver.variables], posinf=0, neginf=0)
                    start[:, : values.shape[1]] = values
                own_regions = regions[chunk] if regions and solver is last else None
                # A sample that overflows says so in its status.
                with np.errstate(all="ignore"):
                    found = solver.solve(x, start, own_regions, stop)
                    variables = found.y.astype(X.dtype)
                    if solver is last:
                        objective[chunk], multipliers[chunk] = found.objective, found.multipliers
                        bound[chunk] = found.error_bound if len(solvers) == 1 else np.inf
                x = variables[:, : solver.layer.n_outputs]
                state[chunk] = variables[:, : state.shape[1]]
                found.status[np.isinf(variables).any(axis=1)] = Status.NON_FINITE
                status[chunk] = _combined(status[chunk], found.status)
                iterations[chunk] += found.iterations
            y[chunk] = x
        return Solution(
            y=y,
            objective=objective,
            iterations=iterations,
            status=STATUSES[status],
            converged=np.isin(status, SOLVED),
            error_bound=bound,
            multipliers=multipliers,
            _states=tuple(states),
            _engine="numpy",
            _regions=regions,
        )

    def predict(self, params: Params, X: Inputs, stop: Stopping) -> Solution:
        return self.solve(params, X, None, stop, keep_states=False)


def _combined(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """A stack has the status of its first failure, and is `COMPLETED` only if every layer is."""
    return np.where(np.isin(earlier, SOLVED) & (later != Status.COMPLETED), later, earlier)
