"""The two passes of `solve_qp` on flat NumPy arrays, as requests to Julia."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.rounding_errors import SINGLE, BoundErrors, error_of, relative_error
from pyoptprog.engines.julia.requests import Named, inputs, statuses
from pyoptprog.engines.numpy.feasibility import normalised
from pyoptprog.engines.numpy.rounding import round_results
from pyoptprog.programs import validation
from pyoptprog.programs.passes import Arrays
from pyoptprog.quadratic.batches import AXES, sample_count
from pyoptprog.quadratic.messages import describe_fault, warn_unsolved

_UNWANTED = {name: np.empty((0,) * (axes + 1)) for name, axes in AXES.items()}


def check_smoothing(smoothing: float) -> float:
    if type(smoothing) is not float or smoothing:
        validation.check_number("smoothing", smoothing, zero=True)
    return float(smoothing)


@dataclass(unsafe_hash=True)
class QuadraticPasses:
    """The arguments of one solve that are not arrays. A pass may borrow the threads `openmp`."""

    smoothing: float
    argument_eps: Sequence[float]
    """The `eps` of the type in which each argument was given."""
    result_eps: float
    batch: Sequence[int]
    """The shape of the batch before it was flattened, by which messages name a sample."""

    def forward(self, arrays: Arrays, openmp: Named | None = None, whole: bool = False) -> Named:
        """`y`, the number of each `status`, the `state`, and if `whole` the rest of a solution."""
        request = self._request(arrays, sample_count(arrays), openmp)
        request["all"] = whole
        found = runtime.call("Calls.solve_qp", request)
        if "fault" in found:
            raise ValueError(describe_fault(found, request["data"][found["argument"]], self.batch))
        m, n = arrays[2].shape[-2:]
        found["multipliers"] = found["state"][:, n : n + m]
        numbers, solved = _codes()
        found["converged"] = solved.take(found["status"])
        found["status"] = numbers.take(found["status"])
        if np.count_nonzero(found["converged"]) < len(found["y"]):
            warn_unsolved(found, self.batch)
        if self.result_eps > SINGLE:
            found["y"] = self._in_half_precision(found["y"], arrays)
        return found

    def backward(
        self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool], openmp: Named | None = None
    ) -> list[np.ndarray]:
        """The `wanted` gradients, each in its array's type. `saved` is the arrays and the state."""
        *arrays, state = saved
        asked = dict(itertools.compress(zip(AXES, arrays, strict=True), wanted))
        gradients = {name: np.empty(array.shape) for name, array in asked.items()}
        request = self._request(arrays, len(state), openmp)
        request["gradients"] = _UNWANTED | {k: _batched(k, a) for k, a in gradients.items()}
        request["state"] = np.ascontiguousarray(state)
        request["dy"] = np.ascontiguousarray(dY, float)
        runtime.call("Calls.pullback_qp", request)
        return [gradients[name].astype(array.dtype, copy=False) for name, array in asked.items()]

    def _request(self, arrays: Arrays, samples: int, openmp: Named | None) -> Named:
        return {
            "key": f"{arrays[2].shape[-2:]} {self.smoothing}",
            "data": {k: _batched(k, a) for k, a in zip(AXES, arrays, strict=True)},
            "samples": samples,
            "smoothing": self.smoothing,
            "errors": _relative_errors(*self.argument_eps),
            "narrow": self.result_eps == SINGLE,
            "openmp": openmp,
        }

    def _in_half_precision(self, y: np.ndarray, arrays: Arrays) -> np.ndarray:
        """Julia rounds a solution into its region in float32 only."""
        m, n = arrays[2].shape[-2:]
        A = np.broadcast_to(arrays[2], (len(y), m, n))
        bounds = [np.broadcast_to(array, (len(y), m)) for array in arrays[3:]]

        def regions_of(samples: np.ndarray) -> tuple:
            lower, upper = (array[samples].astype(float) for array in bounds)
            errors = BoundErrors(*map(error_of, (lower, upper), self.argument_eps[3:]))
            return normalised(A[samples].astype(float), lower, upper, errors, np.zeros(n))

        return round_results(y, self.result_eps, m, regions_of)


@functools.cache
def _codes() -> tuple[np.ndarray, np.ndarray]:
    """`statuses`, with a number in place of each `Status`."""
    names, solved = statuses()
    return names.astype(np.int64), solved


@functools.cache
def _relative_errors(*eps: float) -> np.ndarray:
    return relative_error(np.array(eps))


def _batched(name: str, array: np.ndarray) -> np.ndarray:
    return inputs(np.ascontiguousarray(array if array.ndim > AXES[name] else array[None], float))
