"""Running a solver of `OptProg.Linear` to its end, and checking its options."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar

from pyoptprog import runtime

# Multiplications in one call: a fraction of a second, after which Python sees Ctrl-C.
CALL_WORK = 2 * 10**9


def solve(function: str, *arguments: Any, max_iter: int, step_work: int) -> dict[str, Any]:
    """Call a solver until it converges, stalls or has taken `max_iter` steps of `step_work`."""
    check_scalar(max_iter, "max_iter", Integral, min_val=1)
    done = 0
    while True:
        steps = min(max(1, CALL_WORK // step_work), int(max_iter) - done)
        result = runtime.call(f"Linear.{function}", *arguments, steps)
        done += result["iterations"]
        if not np.isfinite(result["objective"]):
            raise ValueError("the objective overflows float64: rescale the data")
        if result["converged"] or result["stalled"] or done >= max_iter:
            return result | {"iterations": done}


def factoring_work(X: np.ndarray) -> int:
    """The cost of a step that factors the smaller Gram matrix of `X`, and reads `X` often."""
    return X.size * (min(X.shape) + 100)


def warn_if_unconverged(result: dict[str, Any], measure: str) -> None:
    if result["converged"]:
        return
    remedy = (
        "rounding stopped it, so standardise the data" if result["stalled"] else "raise max_iter"
    )
    warnings.warn(
        f"the solver ended with a {measure} of {result['optimality']:.2g} at an objective of "
        f"{result['objective']:.6g}: {remedy} or loosen tol",
        ConvergenceWarning,
        stacklevel=3,
    )


def non_negative(value: Any, name: str, count: int | None = None) -> np.ndarray:
    """One finite number that is not negative or, given `count`, that many of them."""
    array = np.asarray(value)
    shape = () if count is None else (count,)
    if (
        array.dtype.kind not in "iuf"
        or array.shape not in ((), shape)
        or not np.all(np.isfinite(array) & (array >= 0))
    ):
        each = "" if count is None else f", or one for each of the {count} features"
        raise ValueError(f"{name} must be a finite number of at least 0{each}, not {value!r}")
    return np.full(shape, array, dtype=np.float64)


def floats(array: Any) -> np.ndarray:
    """`array` as the bridge takes it."""
    return np.ascontiguousarray(array, dtype=np.float64)
