"""Theorem 3 of the thesis: a term sum that reproduces any function on `{0, 1}^p`."""

import math
from typing import Any

import numpy as np

from pyoptprog.engines.arrays import Params, check_finite
from pyoptprog.programs import validation
from pyoptprog.programs.smooth import TermSum
from pyoptprog.runtime.sources import DEFAULTS

MAX_BITS = 16


def tabulate(
    values: Any, epsilon: float = 1e-6, activation: str = DEFAULTS["TermSum"]["activation"]
) -> tuple[TermSum, Params]:
    """A program and its parameters, whose solution is within `epsilon` of a table of values.

    `values` has a number or a row of outputs for each of the `2**p` inputs, in the order of
    `itertools.product([0, 1], repeat=p)`. The program has a term for each, and `p` is at most 16.
    Half of `epsilon` is left for the solver's `tol`.
    """
    validation.check_number("epsilon", epsilon)
    table = check_finite("values", values, np.dtype(float))
    rows = len(table) if table.ndim in (1, 2) and table.size else 0
    bits = rows.bit_length() - 1
    if bits < 1 or rows != 2**bits:
        raise ValueError(f"values must have 2**p rows with p >= 1, not the shape {table.shape}")
    validation.check_count("p, the number of inputs,", bits, 1, MAX_BITS)
    program = TermSum(rows, activation)
    table = table.reshape(rows, -1)
    program.check()

    squares = (table**2).sum(axis=1)
    radius = max(math.sqrt(squares.max()), epsilon)
    # At its own input and value, a term has the argument `level`, where g' equals `slope`. A large
    # slope keeps the argument of exp small all the way from y = 0.
    slope = {"q": 1.0, "logistic": 0.5, "exp": max(radius**2, 1.0)}[activation]
    level = math.log(slope) if activation == "exp" else 0.0
    # Each differing bit lowers the argument by `gap`, and g'(h) <= exp(h) bounds the rest.
    gap = level + 2 * radius**2 / slope + math.log(2 * rows * radius / (slope * epsilon))
    inputs = np.arange(rows)[:, None] >> np.arange(bits)[::-1] & 1
    return program, {
        "A": -table / slope,
        "B": gap * (2.0 * inputs - 1),
        "b": level + squares / slope - gap * inputs.sum(axis=1),
    }
