"""Users' arrays, checked, in the forms that the engines take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array

Params = dict[str, np.ndarray]
Inputs = Any
"""A C-ordered array of float32 or float64, or a SciPy CSR matrix of them."""

INPUT_CHECKS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "order": "C",
}


def is_ready(X: Any) -> bool:
    """Whether `X` passes `INPUT_CHECKS` as it is. They cost more than solving one sample."""
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size > 0
        and (X.dtype == np.float32 or X.dtype == np.float64)
        and X.flags.c_contiguous
        and is_finite(X)
    )


def is_finite(array: np.ndarray) -> bool:
    # A finite sum settles it in one pass, with no array of flags.
    if array.size > 65536 and np.isfinite(np.einsum(array, range(array.ndim), ())):
        return True
    return np.count_nonzero(np.isfinite(array)) == array.size


def check_inputs(X: Any) -> Inputs:
    return X if is_ready(X) else check_array(X, input_name="X", **INPUT_CHECKS)


def check_finite(name: str, value: Any, dtype: np.dtype, order: Any = "C") -> np.ndarray:
    """`value` as a finite array of `dtype`, aligned in memory as Julia needs it."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        array = np.asarray(array, dtype, order=order)
    if not is_finite(array):
        raise ValueError(f"{name} contains NaN, infinity or a value too large for {dtype}")
    return array if array.flags.aligned else array.copy("K")


def under(prefix: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    if not prefix:
        return dict(params)
    return {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}
