"""The requests that `solve_qp` makes of Julia."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyoptprog import runtime
from pyoptprog.engines.julia import Named, OpenMP, inputs, statuses

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1}
"""The arguments in their order, with the number of axes that each has in one program."""


def solve(
    arrays: Sequence[np.ndarray], smoothing: float, lent: OpenMP | None, whole: bool
) -> Named:
    """Each of `arrays` has one batch axis or none. The answer is that of `Calls.solve_qp`."""
    request = _request(arrays, row_count(arrays), smoothing, lent)
    request["all"] = whole
    found = runtime.call("Calls.solve_qp", request)
    if "state" in found:
        m, n = arrays[2].shape[-2:]
        found["multipliers"] = found["state"][:, n : n + m]
        (numbers, solved), codes = _codes(), found["status"]
        found["status"], found["converged"] = numbers.take(codes), solved.take(codes)
    return found


def pullback(
    arrays: Sequence[np.ndarray],
    smoothing: float,
    lent: OpenMP | None,
    state: np.ndarray,
    dY: np.ndarray,
    gradients: Mapping[str, np.ndarray],
) -> None:
    """Fill the `gradients`, which are float64 and named as the arrays that want one."""
    request = _request(arrays, len(state), smoothing, lent)
    request["gradients"] = _UNWANTED | {k: _batched(k, a) for k, a in gradients.items()}
    request["state"], request["dy"] = np.ascontiguousarray(state), np.ascontiguousarray(dY, float)
    runtime.call("Calls.pullback_qp", request)


def row_count(arrays: Sequence[Any]) -> int:
    for array, axes in zip(arrays, AXES.values(), strict=True):
        if array.ndim > axes and array.shape[0] != 1:
            return array.shape[0]
    return 1


def state_width(variables: int, limits: int, smoothing: float) -> int:
    """How many float64 a row keeps for `pullback`."""
    return variables + limits * (3 if smoothing else 1)


_UNWANTED = {name: np.empty((0,) * (axes + 1)) for name, axes in AXES.items()}


@functools.cache
def _codes() -> tuple[np.ndarray, np.ndarray]:
    """`statuses`, with a number in place of each `Status`."""
    names, solved = statuses()
    return names.astype(np.int64), solved


def _batched(name: str, array: np.ndarray) -> np.ndarray:
    return inputs(np.ascontiguousarray(array if array.ndim > AXES[name] else array[None], float))


def _request(
    arrays: Sequence[np.ndarray], rows: int, smoothing: float, lent: OpenMP | None
) -> Named:
    single = arrays[0].itemsize == 4 or arrays[1].itemsize == 4
    return {
        "key": f"{arrays[2].shape[-2:]} {smoothing}",
        "data": {k: _batched(k, a) for k, a in zip(AXES, arrays, strict=True)},
        "rows": rows,
        "smoothing": smoothing,
        "precision": 2.0**-23 if single else 2.0**-52,
        "openmp": lent and lent._asdict(),
    }
