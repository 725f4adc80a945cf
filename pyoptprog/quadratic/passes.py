"""The two passes of `solve_qp` on flat NumPy arrays, as requests to Julia."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.rounding_errors import SINGLE, BoundErrors, error_of, relative_error
from pyoptprog.engines.julia.requests import Named, inputs, statuses
from pyoptprog.engines.numpy.feasibility import normalised
from pyoptprog.engines.numpy.rounding import round_exact, round_results
from pyoptprog.programs import validation
from pyoptprog.programs.passes import Arrays
from pyoptprog.quadratic.batches import ARGUMENTS, AXES, program_size, sample_count
from pyoptprog.quadratic.limits import check_batch_size, check_dense_program
from pyoptprog.quadratic.matrices import dense_matrices
from pyoptprog.quadratic.messages import describe_fault, warn_unsolved
from pyoptprog.runtime.bridge import calls

_UNWANTED = {name: np.empty((0,) * (AXES[name] + 1)) for name in ARGUMENTS}
_SPARSE_PART = "Quadratic", "Sparse"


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
    cones: Sequence[int] = ()
    """The sizes of the second-order cones and then the number of exponential ones, or nothing.

    They take the last constraints, for which `A y - lower` lies in the cone.
    """
    duals: bool = False
    """Whether the multipliers follow `y` in the result, and have gradients too."""

    def result_width(self, arrays: Sequence[Any]) -> int:
        n, m = program_size(arrays)
        return n + m if self.duals else n

    def forward(self, arrays: Arrays, openmp: Named | None = None, whole: bool = False) -> Named:
        """`y`, the number of each `status`, the `state`, and if `whole` the rest of a solution."""
        n, m = program_size(arrays)
        samples = sample_count(arrays)
        check_batch_size(samples, n, m)
        if self.smoothing or self.result_eps > SINGLE:
            check_dense_program("smoothing" if self.smoothing else "half precision", n, m)
        request = self._request(arrays, samples, openmp)
        request["all"] = whole
        found = _call("Calls.solve_qp", request)
        if "fault" in found:
            raise ValueError(describe_fault(found, request["data"], self.batch))
        found["multipliers"] = found["state"][:, n : n + m]
        numbers, solved = _codes()
        found["converged"] = solved.take(found["status"])
        found["status"] = numbers.take(found["status"])
        if np.count_nonzero(found["converged"]) < len(found["y"]):
            warn_unsolved(found, self.batch)
        if self.result_eps > SINGLE:
            found["y"] = self._in_half_precision(found["y"], arrays)
        if self.duals:
            found["y"] = np.hstack([found["y"], found["multipliers"]])
        return found

    def backward(
        self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool], openmp: Named | None = None
    ) -> list[np.ndarray]:
        """The `wanted` gradients, each in its array's type. `saved` is the arrays and the state."""
        *arrays, state = saved
        asked = dict(itertools.compress(zip(AXES, arrays, strict=False), wanted))
        gradients = {name: np.empty(array.shape) for name, array in asked.items()}
        request = self._request(arrays, len(state), openmp)
        request["gradients"] = _UNWANTED | {k: _batched(k, a) for k, a in gradients.items()}
        request["state"] = np.ascontiguousarray(state)
        request["dy"] = np.ascontiguousarray(dY, float)
        _call("Calls.pullback_qp", request)
        return [gradients[name].astype(array.dtype, copy=False) for name, array in asked.items()]

    def _request(self, arrays: Arrays, samples: int, openmp: Named | None) -> Named:
        form = f"{arrays[2].shape[-2]} {len(self.cones)} {self.smoothing}"
        return {
            "key": f"{arrays[1].shape[-1]} {arrays[3].shape[-1]} {form}",
            "data": {k: _batched(k, a) for k, a in zip(AXES, arrays, strict=False)},
            "samples": samples,
            "smoothing": self.smoothing,
            "errors": _relative_errors(*self.argument_eps),
            "narrow": self.result_eps == SINGLE,
            "openmp": openmp,
            "cones": np.array(self.cones, np.int64) if self.cones else None,
            "duals": self.duals,
            "sparse_part": calls.is_loaded(_SPARSE_PART),
        }

    def _in_half_precision(self, y: np.ndarray, arrays: Arrays) -> np.ndarray:
        """Julia rounds a solution into its region in float32 only."""
        n, m = program_size(arrays)
        is_stored = len(arrays) > len(ARGUMENTS) and arrays[-1].shape[-1] > 0
        A = dense_matrices(arrays[2], arrays[-1], (m, n)) if is_stored else arrays[2]
        m -= sum(self.cones[:-1]) + 3 * sum(self.cones[-1:])
        A = np.broadcast_to(A[..., :m, :], (len(y), m, n))
        bounds = [np.broadcast_to(array[..., :m], (len(y), m)) for array in arrays[3:5]]

        def round_part(samples: np.ndarray, points: np.ndarray, eps: float) -> np.ndarray:
            lower, upper = (array[samples].astype(float) for array in bounds)
            errors = BoundErrors(*map(error_of, (lower, upper), self.argument_eps[3:]))
            regions = normalised(A[samples].astype(float), lower, upper, errors, np.zeros(n))
            return round_exact(regions, points, eps)

        return round_results(y, self.result_eps, m, round_part)


def _call(name: str, request: Named) -> Any:
    """Julia chooses the route, and answers None if that needs a part that is not loaded."""
    found = runtime.call(name, request)
    if found is None:
        calls.require(_SPARSE_PART)
        found = runtime.call(name, request | {"sparse_part": True})
    _settle_heap(name, calls.is_loaded(_SPARSE_PART))
    return found


@functools.cache
def _settle_heap(name: str, has_sparse_part: bool) -> None:
    """Once after the first call of each kind: single solves are short enough to show a pause."""
    runtime.call("Calls.settle_heap")


@functools.cache
def _codes() -> tuple[np.ndarray, np.ndarray]:
    """`statuses`, with a number in place of each `Status`."""
    names, solved = statuses()
    return names.astype(np.int64), solved


@functools.cache
def _relative_errors(*eps: float) -> np.ndarray:
    return relative_error(np.array(eps))


def _batched(name: str, array: np.ndarray) -> np.ndarray:
    dtype = float if name in ARGUMENTS else np.int32
    return inputs(np.ascontiguousarray(array if array.ndim > AXES[name] else array[None], dtype))
