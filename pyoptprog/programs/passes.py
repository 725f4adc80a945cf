"""The two passes of a program as a layer, on NumPy arrays: what PyTorch and JAX both call."""

import functools
import itertools
import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from pyoptprog.constraints.compiled import Regions
from pyoptprog.constraints.rounding_errors import SINGLE
from pyoptprog.engines.arrays import Params, check_inputs, is_finite
from pyoptprog.engines.julia.engine import JuliaEngine
from pyoptprog.engines.julia.states import state_widths
from pyoptprog.engines.numpy.curved.region import Curved
from pyoptprog.engines.numpy.curved.rounding import round_curved
from pyoptprog.engines.numpy.feasibility import inequalities_of
from pyoptprog.engines.numpy.rounding import round_exact, round_results
from pyoptprog.engines.solution import Failures, Solution, warn_wrong_gradients
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program

Arrays = Sequence[np.ndarray]

NO_SECOND_DERIVATIVES = (
    "a program has no second derivatives: its gradient cannot be differentiated, as a Hessian or "
    "a gradient penalty would need"
)


class LayerEps(NamedTuple):
    """The `eps` of the types of a layer's input and known outputs as given, and of its result."""

    inputs: float
    known: float
    result: float


class Passes:
    """A program with its present options, for parameters with the names and shapes of `params`.

    All that does not depend on values is done here, once, since a training step is short. The
    passes take `arrays` of `dtype`: the input, with a row for each sample, and then the parameters.
    With `known`, each row of the input is followed by that sample's known outputs.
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
        self.names = tuple(params)
        layers = program.engine_layers(params, known=known)
        self.inputs, self.outputs = n_inputs, layers[-1].n_outputs
        self._constraints = layers[-1].constraints
        if self._constraints and self._constraints.reads_table:
            raise ValueError("the constraints read a raw table, and a layer has none")
        self.widths = state_widths(layers), state_widths(layers, with_offsets=True)
        """Those of the states, by whether a reverse pass may follow."""
        self._max_samples = validation.MAX_VALUES // sum(self.widths[False])
        self._stop = validation.check_stopping(tol, max_iter, dtype)
        self.engine = JuliaEngine(layers, program.choose_engine("auto"))

    def check_batch_size(self, samples: int) -> None:
        """Refuse a batch that is too large, before its states are allocated."""
        if samples > self._max_samples:
            validation.check_saved(self.widths[False], samples)

    def _split(self, arrays: Arrays, *eps: float) -> tuple[Params, np.ndarray, Regions | None]:
        """The parameters, the input and its regions. `eps` goes to `bind`."""
        params = dict(zip(self.names, arrays[1:], strict=True))
        if self._constraints is None:
            return params, np.ascontiguousarray(arrays[0]), None
        X = np.ascontiguousarray(arrays[0][:, : self.inputs])
        known = arrays[0][:, self.inputs :] if self._constraints.known else None
        return params, X, self._constraints.bind(X, known, *eps)

    def forward(self, arrays: Arrays, states: Arrays, eps: LayerEps) -> Solution:
        """Fill `states`, of either of the `widths`. The longer ones make `backward` faster."""
        params, X, regions = self._split(arrays, eps.inputs, eps.known)
        try:
            solution = self.engine.solve_into(states, params, X, regions, self._stop, check=True)
        except FloatingPointError:
            # These checks are slower than Julia's, and name the value at fault.
            self.program.check_params(params, check_inputs(X).shape[1], X.dtype)
            raise
        Failures.of(solution).warn()
        if regions is None or eps.result <= SINGLE:
            return solution
        # The solver rounds into the region in its own precision only.
        round_part = functools.partial(_round_part, regions)
        y = round_results(solution.y, eps.result, len(regions.compiled), round_part)
        return replace(solution, y=y.astype(X.dtype))

    def backward(
        self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool], grads: Arrays
    ) -> None:
        """Fill `grads`, which has an array for each of the arrays whose gradient is `wanted`.

        `saved` has the arrays that `forward` took, whether each sample converged, and the states.
        """
        arrays, (converged, *states) = saved[: len(wanted)], saved[len(wanted) :]
        params, X, regions = self._split(arrays)
        if regions is not None:
            # An infeasible sample's outputs, which begin its state, have made its cotangent NaN.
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
            dX, d_known = np.empty_like(X), joined[:, self.inputs :]
        failed = self.engine.pullback(params, X, regions, states, dY, named, dX, d_known)
        if joined is not None and dX is not joined:
            joined[:, : self.inputs] = dX
        if np.count_nonzero(unreliable := failed | ~converged):
            # A sample that the loss leaves out cannot spoil a gradient.
            warn_wrong_gradients(unreliable & dY.any(axis=1))


def _round_part(regions: Regions, samples: np.ndarray, y: np.ndarray, eps: float) -> np.ndarray:
    if len(regions.compiled.products):
        return round_curved(Curved.of(regions[samples], y.shape[1]), y, eps)
    return round_exact(inequalities_of(regions[samples], y.shape[1]), y, eps)


def check_program(program: Any) -> None:
    if not isinstance(program, Program):
        raise ValueError(f"program must be a program such as TermSum, not {program!r}")


def options_key(program: Program, *settings: Any) -> bytes:
    """A value that changes with any option of `program`, also in place, or with the `settings`."""
    options = [(type(layer).__name__, layer.__getstate__()) for _, layer in program.layers()]
    return pickle.dumps((options, settings))
