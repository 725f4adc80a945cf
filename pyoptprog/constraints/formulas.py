"""Arithmetic on a sample's inputs, recorded as steps that can be run and differentiated."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from pyoptprog.constraints.rounding_errors import error_of


def _step(difference: Any) -> Any:
    """The slope of a maximum. A tie shares it, and an unknown difference leaves it unknown."""
    return np.heaviside(difference, 0.5)


# For each operation: its function, and its derivatives from its result and its operands.
_OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., tuple]]] = {
    "+": (operator.add, lambda result, a, b: (1, 1)),
    "-": (operator.sub, lambda result, a, b: (1, -1)),
    "*": (operator.mul, lambda result, a, b: (b, a)),
    "/": (operator.truediv, lambda result, a, b: (1 / b, -result / b)),
    "**": (np.power, lambda result, a, b: (b * np.power(a, b - 1), xlogy(result, abs(a)))),
    "min": (np.minimum, lambda result, a, b: (_step(b - a), _step(a - b))),
    "max": (np.maximum, lambda result, a, b: (_step(a - b), _step(b - a))),
    "abs": (np.abs, lambda result, a: (np.sign(a),)),
    "sqrt": (np.sqrt, lambda result, a: (0.5 / result,)),
    "log": (np.log, lambda result, a: (np.reciprocal(a),)),
    "exp": (np.exp, lambda result, a: (result,)),
}
# The right operand with which an operation has no effect.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "**": 1}


class Result(NamedTuple):
    """The result of one step, which differs between samples."""

    step: int


class Constant(float):
    """A number that was computed from others, with the rounding error that it inherits."""

    error: float


Value = float | Result


@dataclass
class Formulas:
    """Each step is an operation with its operands, or "input" with a position in `columns`.

    The methods that run the steps take `inputs` that have only the `columns`.
    """

    steps: list[tuple[str, Any]] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)
    _inputs: dict[int, Result] = field(default_factory=dict)

    def input(self, column: int) -> Result:
        if column not in self._inputs:
            self._inputs[column] = Result(len(self.steps))
            self.steps.append(("input", len(self.columns)))
            self.columns.append(column)
        return self._inputs[column]

    def apply(self, name: str, *operands: Value) -> Value:
        """Record a step, unless all operands are numbers or one has no effect."""
        if all(isinstance(operand, float) for operand in operands):
            return _constant(name, operands)
        if operands[-1] == _NEUTRAL.get(name):
            return operands[0]
        if name in ("+", "*") and operands[0] == _NEUTRAL[name]:
            return operands[1]
        self.steps.append((name, operands))
        return Result(len(self.steps) - 1)

    def apply_to_weight(self, name: str, left: Value, right: Value) -> Value:
        """The same for a target's coefficient. Its rounding error is not needed, and takes long."""
        if isinstance(left, float) and isinstance(right, float):
            return float(_OPERATIONS[name][0](left, right))
        return self.apply(name, left, right)

    def run(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The result of each step."""
        results: list[np.ndarray] = []
        for name, operands in self.steps:
            if name == "input":
                results.append(inputs[:, operands])
            else:
                results.append(_OPERATIONS[name][0](*(read(x, results) for x in operands)))
        return results

    def errors(self, inputs: np.ndarray, eps: np.ndarray) -> list[np.ndarray]:
        """A first-order bound on each step's rounding error, for inputs of types with `eps`."""
        results = self.run(inputs)
        errors: list[np.ndarray] = []
        for (name, operands), result in zip(self.steps, results, strict=True):
            if name == "input":
                errors.append(error_of(result, eps[operands]))
            else:
                errors.append(_inherited_error(name, operands, result, results, errors))
        return errors

    def pullback(self, inputs: np.ndarray, seeds: Iterable[tuple[Value, np.ndarray]]) -> np.ndarray:
        """The gradient in `inputs`, from the gradients in some values, by a reverse pass."""
        results = self.run(inputs)
        adjoints = np.zeros((len(results), len(inputs)))
        gradient = np.zeros(inputs.shape)

        def add(value: Value, adjoint: np.ndarray, slope: Any = 1) -> None:
            if isinstance(value, Result):
                # A bound that has no effect may be infinite, and so may its slope.
                adjoints[value.step] += np.where((adjoint == 0) | (slope == 0), 0, adjoint * slope)

        for value, seed in seeds:
            add(value, seed)
        for step, (name, operands) in reversed(list(enumerate(self.steps))):
            if name == "input":
                gradient[:, operands] += adjoints[step]
            else:
                for operand, slope in _slopes(name, operands, results[step], results):
                    add(operand, adjoints[step], slope)
        return gradient

    def constant_slopes(self, place: int) -> list[float]:
        """Each step's derivative in the input at `place`, or NaN if that depends on any input."""
        unknown = [np.float64(np.nan)] * len(self.steps)
        found: list[float] = []
        for name, operands in self.steps:
            if name == "input":
                found.append(float(operands == place))
                continue
            total = 0.0
            for operand, slope in _slopes(name, operands, np.nan, unknown):
                if isinstance(operand, Result) and found[operand.step] != 0:
                    total += slope * found[operand.step]
            found.append(total)
        return found


def _constant(name: str, operands: Sequence[Value]) -> Constant:
    with np.errstate(all="ignore"):
        result = _OPERATIONS[name][0](*operands)
        constant = Constant(result)
        constant.error = float(_inherited_error(name, operands, result, [], []))
    return constant


def read(value: Value, results: list[np.ndarray]) -> Any:
    return results[value.step] if isinstance(value, Result) else value


def read_error(value: Value, errors: list[np.ndarray]) -> Any:
    if isinstance(value, Result):
        return errors[value.step]
    return value.error if isinstance(value, Constant) else float(error_of(value))


def _slopes(name: str, operands: Sequence[Value], result: Any, results: list) -> Iterable[tuple]:
    """Each operand of a step, with the derivative of the step's `result` in it."""
    slopes = _OPERATIONS[name][1](result, *(read(x, results) for x in operands))
    return zip(operands, slopes, strict=True)


def _inherited_error(
    name: str, operands: Sequence[Value], result: Any, results: list, errors: list
) -> np.ndarray:
    """The error that a step's `result` takes from its operands. One that is not finite has none."""
    slopes = _slopes(name, operands, result, results)
    error = sum(abs(slope) * read_error(operand, errors) for operand, slope in slopes)
    return np.where(np.isfinite(error + result), error, 0)
