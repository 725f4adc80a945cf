"""The two passes of `solve_qp` on flat NumPy arrays, as requests to Julia."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.rounding_errors import SINGLE, BoundErrors, error_of, relative_error
from pyoptprog.engines.julia.requests import Named, OpenMP, inputs, statuses
from pyoptprog.engines.numpy.feasibility import normalised
from pyoptprog.engines.numpy.rounding import round_results
from pyoptprog.programs import validation
from pyoptprog.quadratic.batches import AXES, sample_count
from pyoptprog.quadratic.messages import describe_fault, warn_unsolved

_UNWANTED = {name: np.empty((0,) * (axes + 1)) for name, axes in AXES.items()}


class Options(NamedTuple):
    """The barrier's weight, the `eps` of the type of each argument as given, and that of `y`."""

    smoothing: float
    argument_eps: tuple[float, ...]
    result_eps: float


def check_smoothing(smoothing: float) -> float:
    if type(smoothing) is not float or smoothing:
        validation.check_number("smoothing", smoothing, zero=True)
    return float(smoothing)


def state_width(variables: int, constraints: int, smoothing: float) -> int:
    """How many float64 a sample keeps for `pullback`."""
    return 2 * variables + (3 * constraints + 1 if smoothing else constraints)


def forward(
    arrays: Sequence[np.ndarray],
    batch: Sequence[int],
    options: Options,
    threads: OpenMP | None = None,
    all_fields: bool = False,
) -> Named:
    """`y`, the number of each `status`, the `state`, and with `all_fields` a whole solution."""
    request = _request(arrays, sample_count(arrays), options, threads)
    request["all"] = all_fields
    found = runtime.call("Calls.solve_qp", request)
    if "fault" in found:
        raise ValueError(describe_fault(found, request["data"][found["argument"]], batch))
    m, n = arrays[2].shape[-2:]
    found["multipliers"] = found["state"][:, n : n + m]
    numbers, solved = _codes()
    found["converged"] = solved.take(found["status"])
    found["status"] = numbers.take(found["status"])
    if np.count_nonzero(found["converged"]) < len(found["y"]):
        warn_unsolved(found, batch)
    if options.result_eps > SINGLE:
        found["y"] = _in_half_precision(found["y"], arrays, options)
    return found


def _in_half_precision(y: np.ndarray, arrays: Sequence[np.ndarray], options: Options) -> np.ndarray:
    """Julia rounds a solution into its region in float32 only."""
    count, (m, n) = len(y), arrays[2].shape[-2:]
    A = np.broadcast_to(arrays[2], (count, m, n))
    bounds = [np.broadcast_to(array, (count, m)) for array in arrays[3:]]

    def regions_of(samples: np.ndarray) -> tuple:
        lower, upper = (array[samples].astype(float) for array in bounds)
        errors = BoundErrors(*map(error_of, (lower, upper), options.argument_eps[3:]))
        return normalised(A[samples].astype(float), lower, upper, errors, np.zeros(n))

    return round_results(y, options.result_eps, m, regions_of)


def backward(
    arrays: Sequence[np.ndarray],
    state: np.ndarray,
    dY: np.ndarray,
    wanted: Sequence[bool],
    options: Options,
    threads: OpenMP | None = None,
) -> list[np.ndarray]:
    """The gradients of the `wanted` arrays, each in its own type."""
    asked = dict(itertools.compress(zip(AXES, arrays, strict=True), wanted))
    gradients = {name: np.empty(array.shape) for name, array in asked.items()}
    request = _request(arrays, len(state), options, threads)
    request["gradients"] = _UNWANTED | {k: _batched(k, a) for k, a in gradients.items()}
    request["state"], request["dy"] = np.ascontiguousarray(state), np.ascontiguousarray(dY, float)
    runtime.call("Calls.pullback_qp", request)
    return [gradients[name].astype(array.dtype, copy=False) for name, array in asked.items()]


@functools.cache
def _codes() -> tuple[np.ndarray, np.ndarray]:
    """`statuses`, with a number in place of each `Status`."""
    names, solved = statuses()
    return names.astype(np.int64), solved


@functools.cache
def _relative_errors(eps: tuple[float, ...]) -> np.ndarray:
    return relative_error(np.array(eps))


def _batched(name: str, array: np.ndarray) -> np.ndarray:
    return inputs(np.ascontiguousarray(array if array.ndim > AXES[name] else array[None], float))


def _request(
    arrays: Sequence[np.ndarray], samples: int, options: Options, threads: OpenMP | None
) -> Named:
    return {
        "key": f"{arrays[2].shape[-2:]} {options.smoothing}",
        "data": {k: _batched(k, a) for k, a in zip(AXES, arrays, strict=True)},
        "rows": samples,
        "smoothing": options.smoothing,
        "errors": _relative_errors(options.argument_eps),
        "narrow": options.result_eps == SINGLE,
        "openmp": threads and threads._asdict(),
    }
