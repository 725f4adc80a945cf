"""Arithmetic on a row's inputs, kept as a list of steps so that it can be run and reversed."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Result(NamedTuple):
    """The result of one step."""

    step: int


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
            return _OPERATIONS[name](left, right)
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
            a, b = read(left, results), read(right, results)
            if name == "/":
                slopes = 1 / b, -results[step] / b
            else:
                slopes = {"+": (1, 1), "-": (1, -1), "*": (b, a)}[name]
            add(left, sums[step], slopes[0])
            add(right, sums[step], slopes[1])
        return gradient


def read(value: Value, results: list[np.ndarray]) -> Any:
    return results[value.step] if isinstance(value, Result) else value
