"""Checks of options, and the size caps above which a program is refused before it is allocated."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from pyoptprog.engines.protocol import Stopping
from pyoptprog.runtime.sources import DEFAULTS

MAX_TERMS = 1_000_000
MAX_VARIABLES = 100_000
MAX_CHOLESKY_VARIABLES = 10_000
MAX_CYCLING_VARIABLES = 300
MAX_STEPS = 100_000
MAX_VALUES = 1_000_000_000
"""In a program's parameters, and in what a solution saves for `backward`."""


def check_count(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} is {value:,}, above the limit of {most:,}")


def check_saved(widths: list[int], samples: int) -> None:
    name = "the number of values saved for backward (solve fewer rows at once)"
    check_count(name, sum(widths) * samples, 0, MAX_VALUES)


def check_stopping(tol: float | None, max_iter: int | None, dtype: np.dtype) -> Stopping:
    """`tol` and `max_iter`, with the defaults in place of None."""
    if tol is None:
        tol = DEFAULTS["solve"]["tol"]["float32" if dtype == np.float32 else "float64"]
    else:
        check_number("tol", tol, zero=True)
    if max_iter is None:
        max_iter = DEFAULTS["solve"]["max_iter"]
    else:
        check_count("max_iter", max_iter, 0, MAX_VALUES)
    return Stopping(float(tol), int(max_iter))


def check_number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> None:
    """Require `0 < value < below`, or `0 <= value` with `zero`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < below or (zero and number == 0)):
        lower = "at least 0" if zero else "above 0"
        upper = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be a number, {lower} and {upper}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
