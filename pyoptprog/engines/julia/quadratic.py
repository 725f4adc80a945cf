"""The requests that `solve_qp` makes of Julia."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.rounding_errors import SINGLE, relative_error
from pyoptprog.engines.julia.requests import Named, OpenMP, inputs, statuses

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1}
"""The arguments in their order, with the number of axes that each has in one program."""


class Options(NamedTuple):
    """The barrier's weight, the `eps` of the type of each argument as given, and that of `y`."""

    smoothing: float
    argument_eps: tuple[float, ...]
    result_eps: float


def solve(
    arrays: Sequence[np.ndarray], options: Options, threads: OpenMP | None, all_fields: bool
) -> Named:
    """Each of `arrays` has one batch axis or none. Returns the answer of `Calls.solve_qp`."""
    request = _request(arrays, sample_count(arrays), options, threads)
    request["all"] = all_fields
    found = runtime.call("Calls.solve_qp", request)
    if "state" in found:
        m, n = arrays[2].shape[-2:]
        found["multipliers"] = found["state"][:, n : n + m]
        numbers, solved = _codes()
        codes = found["status"]
        found["status"], found["converged"] = numbers.take(codes), solved.take(codes)
    return found


def pullback(
    arrays: Sequence[np.ndarray],
    options: Options,
    threads: OpenMP | None,
    state: np.ndarray,
    dY: np.ndarray,
    gradients: Mapping[str, np.ndarray],
) -> None:
    """Fill the `gradients`, which are float64 and named as the arrays that want one."""
    request = _request(arrays, len(state), options, threads)
    request["gradients"] = _UNWANTED | {k: _batched(k, a) for k, a in gradients.items()}
    request["state"], request["dy"] = np.ascontiguousarray(state), np.ascontiguousarray(dY, float)
    runtime.call("Calls.pullback_qp", request)


def sample_count(arrays: Sequence[Any]) -> int:
    for array, axes in zip(arrays, AXES.values(), strict=True):
        if array.ndim > axes and array.shape[0] != 1:
            return array.shape[0]
    return 1


def state_width(variables: int, constraints: int, smoothing: float) -> int:
    """How many float64 a sample keeps for `pullback`."""
    return 2 * variables + (3 * constraints + 1 if smoothing else constraints)


_UNWANTED = {name: np.empty((0,) * (axes + 1)) for name, axes in AXES.items()}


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
