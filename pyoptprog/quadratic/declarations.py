"""Checks that the value of a CVXPY parameter is as the parameter was declared.

CVXPY relies on a declaration when it reduces a problem, so a value that breaks one would give the
minimiser of some other problem. `PSD` and `NSD` need only symmetry here: CVXPY relies on them for
the convexity of the objective, which `solve_qp` checks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

_TOLERANCE = 1e-10
"""How far an entry may be from what was declared. CVXPY allows the same."""
_RELATIVE_ASYMMETRY = 1e-2
"""As a share of the largest entry. A matrix product in bfloat16 is only about this symmetric."""
_ABSOLUTE_ASYMMETRY = 2e-6
"""A check of gradients by finite differences moves one entry at a time, by 1e-6."""


def is_symmetric(leaf: Any) -> bool:
    """Whether a CVXPY variable or parameter was declared to be a symmetric matrix."""
    return any(leaf.attributes[name] for name in ("symmetric", "PSD", "NSD"))


def declarations_of(parameter: Any) -> list[tuple[str, np.ndarray, str]]:
    """The conditions that a CVXPY `parameter`'s attributes put on its value.

    Each is a key of `_VIOLATIONS`, an operand, and what the user declared, for messages. The
    operand is shaped like the parameter: a bound, or ones at the entries to which the test applies.
    """
    attributes, shape = parameter.attributes, parameter.shape
    found = []

    def add(test: str, operand: Any, description: str) -> None:
        dense = operand.toarray() if sparse.issparse(operand) else operand
        found.append((test, np.full(shape, dense, float), description))

    signs = {"nonneg": "at least", "pos": "at least", "nonpos": "at most", "neg": "at most"}
    for name, test in signs.items():
        if attributes[name]:
            add(test, 0, f"{name}=True")
    if parameter.bounds is not None:
        add("at least", parameter.bounds[0], "with a lower bound")
        add("at most", parameter.bounds[1], "with an upper bound")
    for name in ("boolean", "integer"):
        if attributes[name] is True:
            add(name, 1, f"{name}=True")
        elif attributes[name]:
            listed = attributes[name]
            index = listed if isinstance(listed, tuple) else tuple(np.transpose(listed))
            add(name, _mask(shape, index), name)
    if attributes["diag"]:
        add("zero", 1 - np.eye(shape[-1]), "diag=True")
    if parameter.sparse_idx is not None:
        add("zero", 1 - _mask(shape, parameter.sparse_idx), "with a sparsity pattern")
    if is_symmetric(parameter):
        add("symmetric", 1, "symmetric")
    return found


def check_value(value: np.ndarray, operand: np.ndarray, test: str, subject: str) -> None:
    """Raise ValueError unless `value`, which may have batch axes, passes a declaration's `test`.

    The message begins with `subject`, which names the parameter and its declaration.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        # A value that was rounded to float32 is compared with a bound that is rounded likewise.
        violations = _VIOLATIONS[test](value, operand.astype(value.dtype))
    if not violations.any():
        return
    index = tuple(np.argwhere(violations)[0].tolist())
    entry = f"its entry {list(index)}" if index else "it"
    message = f"{subject}, but {entry} is {value[index]:g}"
    if test == "symmetric":
        mirrored = value.swapaxes(-1, -2)[index]
        message += f", and the one across the diagonal is {mirrored:g}"
    raise ValueError(message)


def _mask(shape: tuple[int, ...], index: Any) -> np.ndarray:
    mask = np.zeros(shape)
    mask[index] = 1
    return mask


def _differs(value: np.ndarray, allowed: Any, mask: np.ndarray) -> np.ndarray:
    return (mask != 0) & ~(abs(value - allowed) <= _TOLERANCE)


def _asymmetric(value: np.ndarray, mask: np.ndarray) -> np.ndarray:
    largest = abs(value).max(axis=(-2, -1), keepdims=True)
    tolerance = _RELATIVE_ASYMMETRY * largest + _ABSOLUTE_ASYMMETRY
    return abs(value - value.swapaxes(-1, -2)) > tolerance


_VIOLATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "at least": lambda value, bound: value < bound - _TOLERANCE,
    "at most": lambda value, bound: value > bound + _TOLERANCE,
    "zero": lambda value, mask: _differs(value, 0, mask),
    "integer": lambda value, mask: _differs(value, value.round(), mask),
    "boolean": lambda value, mask: _differs(value, value.round().clip(0, 1), mask),
    "symmetric": _asymmetric,
}
