"""The rounding errors of the numbers that state a constraint.

One rule serves `solve_qp` and both engines. A number's error follows the type in which it was given
and its own size, and a bound that is computed carries the errors of its operands. A region is empty
only if its bounds conflict by more than their errors. Julia's `constraints/precision.jl` reads the
same constants.

A type is described by its `eps`, which NumPy, PyTorch and JAX all report.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.runtime.sources import DEFAULTS

_RULE = DEFAULTS["precision"]

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)
HALF = float(np.finfo(np.float16).eps)


class BoundErrors(NamedTuple):
    """The rounding error of each lower and each upper bound."""

    lower: np.ndarray
    upper: np.ndarray


@functools.lru_cache(maxsize=64)
def eps_of(dtype: Any) -> float:
    """The `eps` of a NumPy or pandas type. One that is no float counts as float64."""
    dtype = getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", dtype)
    if isinstance(dtype, np.dtype) and dtype.kind == "f":
        return max(float(np.finfo(dtype).eps), DOUBLE)
    return DOUBLE


def column_eps(table: Any) -> np.ndarray:
    """The `eps` of each column of a table as the user passed it, or the one of an array."""
    if hasattr(type(table), "to_pandas"):
        table = table[:0].to_pandas()
    if hasattr(table, "columns"):
        return np.array([eps_of(dtype) for dtype in table.dtypes])
    return np.array([eps_of(getattr(table, "dtype", None))])


def relative_error(eps: Any) -> Any:
    """The relative error of a number whose type has this `eps`.

    Frameworks compute half precision in float32 and round once, so it gets only one rounding.
    """
    return np.where(np.greater(eps, SINGLE), 1, _RULE["roundings"]) * eps


def error_of(values: Any, eps: Any = DOUBLE) -> np.ndarray:
    """The rounding error of `values` whose type has this `eps`. Infinity is exact.

    A difference that should be zero, such as `0.3 - 0.1 - 0.2`, comes out as a few times the
    spacing of its operands. Such a value is all error. Its few significant bits tell it from one in
    small units.
    """
    relative = relative_error(eps)
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    errors = relative * sizes
    if (is_tiny := (sizes <= relative) & (sizes > 0)).any():
        spacing = _RULE["smallest_operand"] * relative / _RULE["roundings"]
        errors = np.where(is_tiny & (sizes % spacing == 0), sizes, errors)
    return errors


def rounded(values: np.ndarray, eps: float, direction: np.ufunc = np.rint) -> np.ndarray:
    """`values` as numbers of the type with this `eps`, held in float64.

    `direction` is `np.rint`, `np.floor` or `np.ceil`. NumPy has no bfloat16 to do this for us.
    """
    if eps <= DOUBLE:
        return values
    least_exponent = np.finfo(np.float16 if eps == HALF else np.float32).minexp
    spacing = np.ldexp(eps, np.maximum(np.frexp(values)[1] - 1, least_exponent))
    return direction(values / spacing) * spacing
