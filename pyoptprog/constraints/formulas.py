"""Arithmetic on a row's inputs, kept as a list of steps so that it can be run and reversed."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.constraints.precision import error_of

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Result(NamedTuple):
    """The result of one step."""

    step: int


class Constant(float):
    """A number that was computed from others, and how far their rounding may have moved it."""

    error: float


Value = float | Result


@dataclass
class Formulas:
    """A step is an operator with two values, or "input" with a place in `columns`."""

    steps: list[tuple[str, Any, Any]] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)

    def input(self, column: int) -> Result:
        if column not in self.columns:
            self.columns.append(column)
        self.steps.append(("input", self.columns.index(column), None))
        return Result(len(self.steps) - 1)

    def apply(self, name: str, left: Value, right: Value) -> Value:
        if isinstance(left, float) and isinstance(right, float):
            constant = Constant(_OPERATIONS[name](left, right))
            errors = read_error(left, []), read_error(right, [])
            constant.error = float(_propagated(name, left, right, constant, *errors))
            return constant
        if right == (0 if name in "+-" else 1):
            return left
        if (name, left) in (("+", 0), ("*", 1)):
            return right
        self.steps.append((name, left, right))
        return Result(len(self.steps) - 1)

    def run(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The result of each step, for `inputs` that have the `columns`."""
        results: list[np.ndarray] = []
        for name, left, right in self.steps:
            if name == "input":
                results.append(inputs[:, left])
            else:
                results.append(_OPERATIONS[name](read(left, results), read(right, results)))
        return results

    def errors(self, inputs: np.ndarray, eps: np.ndarray) -> list[np.ndarray]:
        """A first-order bound on each step's error, for columns whose types have this `eps`."""
        results, errors = self.run(inputs), list[np.ndarray]()
        for (name, left, right), result in zip(self.steps, results, strict=True):
            if name == "input":
                errors.append(error_of(result, eps[left]))
                continue
            operands = read(left, results), read(right, results)
            carried = read_error(left, errors), read_error(right, errors)
            errors.append(_propagated(name, *operands, result, *carried))
        return errors

    def reverse(self, inputs: np.ndarray, seeds: Iterable[tuple[Value, np.ndarray]]) -> np.ndarray:
        """The gradient in `inputs`, from the gradients in some values."""
        results, gradient = self.run(inputs), np.zeros(inputs.shape)
        sums = np.zeros((len(results), len(inputs)))

        def add(value: Value, change: np.ndarray, slope: Any = 1) -> None:
            if isinstance(value, Result):
                # A limit that has no effect may be infinite.
                sums[value.step] += np.where(change == 0, 0, change * slope)

        for value, seed in seeds:
            add(value, seed)
        for step, (name, left, right) in reversed(list(enumerate(self.steps))):
            if name == "input":
                gradient[:, left] += sums[step]
                continue
            slopes = _slopes(name, read(left, results), read(right, results), results[step])
            add(left, sums[step], slopes[0])
            add(right, sums[step], slopes[1])
        return gradient


def read(value: Value, results: list[np.ndarray]) -> Any:
    return results[value.step] if isinstance(value, Result) else value


def read_error(value: Value, errors: list[np.ndarray]) -> Any:
    if isinstance(value, Result):
        return errors[value.step]
    return value.error if isinstance(value, Constant) else float(error_of(value))


def _slopes(name: str, left: Any, right: Any, result: Any) -> tuple[Any, Any]:
    """The derivatives of a step's `result` in its two operands."""
    if name == "/":
        return 1 / right, -result / right
    return {"+": (1, 1), "-": (1, -1), "*": (right, left)}[name]


def _propagated(
    name: str, left: Any, right: Any, result: Any, left_error: Any, right_error: Any
) -> np.ndarray:
    """The error that a step's `result` takes from its operands. One that is not finite has none."""
    slopes = _slopes(name, left, right, result)
    error = abs(slopes[0]) * left_error + abs(slopes[1]) * right_error
    return np.where(np.isfinite(error + result), error, 0)
