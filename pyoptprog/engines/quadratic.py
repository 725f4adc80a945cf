"""The requests that `solve_qp` makes of Julia."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyoptprog import runtime
from pyoptprog.engines.julia import Named, OpenMP

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1}
"""The arguments in their order, with the number of axes that each has in one program."""


def solve(arrays: Sequence[np.ndarray], rows: int, smoothing: float, lent: OpenMP | None) -> Named:
    """Each of `arrays` has a first axis of 1 or `rows`. The answer is that of `Calls.solve_qp`."""
    return runtime.call("Calls.solve_qp", _request(arrays, rows, smoothing, lent))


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
    request["gradients"] = _UNWANTED | dict(gradients)
    request["state"], request["dy"] = np.ascontiguousarray(state), np.ascontiguousarray(dY, float)
    runtime.call("Calls.pullback_qp", request)


def state_width(variables: int, limits: int, smoothing: float) -> int:
    """How many float64 a row keeps for `pullback`."""
    return variables + limits * (3 if smoothing else 1)


_UNWANTED = {name: np.empty((0,) * (axes + 1)) for name, axes in AXES.items()}


def _request(
    arrays: Sequence[np.ndarray], rows: int, smoothing: float, lent: OpenMP | None
) -> Named:
    single = any(array.dtype == np.float32 for array in arrays[:2])
    return {
        "key": f"{arrays[2].shape[1:]} {smoothing}",
        "data": {k: np.require(a, float, "CA") for k, a in zip(AXES, arrays, strict=True)},
        "rows": rows,
        "smoothing": smoothing,
        "precision": 2.0**-23 if single else 2.0**-52,
        "openmp": lent and lent._asdict(),
    }
