"""The two passes of a program as a layer, on NumPy arrays: what PyTorch and JAX both call."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from pyoptprog.constraints.precision import SINGLE, LayerEps
from pyoptprog.constraints.regions import Regions, check_known
from pyoptprog.engines.arrays import Params, check_inputs, is_finite, under
from pyoptprog.engines.feasibility import sides_of
from pyoptprog.engines.rounding import round_results
from pyoptprog.engines.solution import Failures, Solution, warn_doubtful
from pyoptprog.programs import limits
from pyoptprog.programs.base import Program, check_stopping

NO_SECOND_DERIVATIVES = (
    "a program has no second derivatives: its gradient cannot be differentiated, as a Hessian or "
    "a gradient penalty would need"
)


class Passes:
    """A program as it is now, for parameters with the names and shapes of `params`.

    All that does not depend on values is done here, once, since a training step is short. The
    passes take `arrays` of `dtype`: the input, with a row for each sample, and then the parameters.
    With `known`, each row of the input is followed by its known outputs.
    """

    def __init__(
        self,
        program: Program,
        params: dict[str, Any],
        n_inputs: int,
        dtype: np.dtype,
        tol: float | None,
        max_iter: int | None,
        known: bool = False,
    ) -> None:
        program.check_shapes(params, n_inputs)
        self.program: Program = clone(program)
        self.names, self.outputs = tuple(params), program.sizes(params)[1]
        self.widths = state_widths(program, params, known)
        self._inputs, self.rules = n_inputs, program.rules(self.outputs, known)
        if self.rules and self.rules.tabular and len(self.rules.columns):
            raise ValueError("the constraints read a raw table, and a layer has none")
        self._most_rows = limits.MAX_VALUES // sum(self.widths[False])
        self._stopping = check_stopping(tol, max_iter, dtype)
        self.engine = self.program.engine()

    def check_rows(self, rows: int) -> None:
        """Refuse a batch before its states are allocated."""
        if rows > self._most_rows:
            limits.check_saved(self.widths[False], rows)

    def _split(self, arrays: Sequence[np.ndarray]) -> tuple[Params, np.ndarray, Regions | None]:
        params, rules = dict(zip(self.names, arrays[1:], strict=True)), self.rules
        if rules is None:
            return params, np.ascontiguousarray(arrays[0]), None
        X, rest = np.ascontiguousarray(arrays[0][:, : self._inputs]), arrays[0][:, self._inputs :]
        known = check_known(rest, rest.shape) if rules.known else None
        return params, X, Regions(rules, X[:, rules.columns].astype(float), known)

    def forward(
        self, arrays: Sequence[np.ndarray], states: Sequence[np.ndarray], eps: LayerEps
    ) -> Solution:
        """Fill `states`, of either of the `widths`. The longer ones make `backward` faster."""
        params, X, regions = self._split(arrays)
        if regions is not None:
            regions = replace(regions, input_eps=eps.inputs, known_eps=eps.known)
        solution = self.engine.solve_if_valid(params, X, regions, *self._stopping, states)
        if solution is None:
            self.program.check_params(params, check_inputs(X).shape[1], X.dtype)
            raise AssertionError("Julia refused values that pass the checks")
        Failures.of(solution).warn()
        if regions is None or eps.result <= SINGLE:
            return solution
        # The solver rounds into the region in its own precision only.
        y = round_results(
            solution.y,
            eps.result,
            len(regions.rules),
            lambda at: sides_of(regions[at], self.outputs),
        )
        return replace(solution, y=y.astype(X.dtype))

    def backward(
        self,
        arrays: Sequence[np.ndarray],
        converged: np.ndarray,
        states: Sequence[np.ndarray],
        dY: np.ndarray,
        wanted: Sequence[bool],
        grads: Sequence[np.ndarray],
    ) -> None:
        """Fill `grads`, those of the `wanted` ones among the `arrays` that `forward` had."""
        params, X, regions = self._split(arrays)
        if regions is not None:
            # An infeasible row's outputs, which begin its state, have made its cotangent NaN.
            dY = np.where(np.isnan(states[-1][:, :1]), 0, dY)
        if not is_finite(dY):
            # Training in low precision finds that its scale is too large by such gradients.
            for grad in grads:
                grad.fill(np.nan)
            return
        named = dict(zip(itertools.compress(("", *self.names), wanted), grads, strict=True))
        dX = joined = named.pop("", None)
        d_known = None
        if joined is not None and joined.shape != X.shape:
            dX, d_known = np.empty_like(X), joined[:, self._inputs :]
        failed = self.engine.pullback(params, X, regions, states, dY, named, dX, d_known)
        if joined is not None and dX is not joined:
            joined[:, : self._inputs] = dX
        if np.count_nonzero(doubtful := failed | ~converged):
            # A row that the loss leaves out cannot spoil a gradient.
            warn_doubtful(doubtful & dY.any(axis=1))


def state_widths(program: Program, params: dict[str, Any], known: bool) -> dict[bool, list[int]]:
    """The widths of the states that `forward` gives, by whether it is reversible."""
    layers, widths = program.layers(), program.state_widths(params, known)
    if not all(layer.native for _, layer in layers):
        return {False: widths, True: widths}
    terms = [under(prefix, params)["B"].shape[0] for prefix, _ in layers]
    return {False: widths, True: [sum(pair) for pair in zip(widths, terms, strict=True)]}
