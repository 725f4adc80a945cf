"""What every contender is asked to do: the data, the model, the recipe and the stopping rule."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import pyoptprog as op

CLASSES, LEARNING_RATE = 10, 3e-3
# A row is solved once the norm of its gradient is below these.
TRAINING_TOL, PREDICTION_TOL = 1e-2, 1e-3
MAX_STEPS = 200


@dataclass(frozen=True)
class Work:
    """A fit by Adam with cosine decay, in float32. Rows start from their last solution.

    In a `plain` loop they start from zero, and are solved as in prediction, as a layer must do.
    """

    model: str = "headline"
    rows: int = 60_000
    epochs: int = 3
    batch: int = 128
    terms: int = 500
    inputs: int = 784
    steps: int = 10
    dense: bool = False
    plain: bool = False

    @property
    def program(self) -> Any:
        return {
            "headline": op.TermSum(self.terms, quadratic_rows=100),
            "network": op.Stack([op.Dense(), op.Dense("identity")], [800]),
            "log-sum-exp": op.LogSumExp(100),
            "descent": op.UnrolledDescent(20, self.steps, 0.5),
            "cycling": op.CoordinateCycling(100, 5),
            "stack": op.Stack([op.TermSum(50, quadratic_rows=10)] * 3, [20, 10]),
        }[self.model]

    def initial(self) -> dict[str, np.ndarray]:
        """The package's initial parameters, with the logarithm of each `p`."""
        params = self.program.init(self.inputs, CLASSES, 0)
        return {
            name: np.ascontiguousarray(np.log(array) if name[-1] == "p" else array, np.float32)
            for name, array in params.items()
        }

    def data(self, split: str = "train") -> tuple[np.ndarray, np.ndarray]:
        """MNIST, repeated or cut to size. The dense form has each pixel's mean taken off."""
        return _data(split, self.rows if split == "train" else 10_000, self.inputs, self.dense)

    def batches(self) -> Iterator[tuple[np.ndarray, float]]:
        """The rows and the learning rate of each step. A last, short batch is left out."""
        count, rng = self.rows // self.batch, np.random.default_rng(0)
        for epoch in range(self.epochs):
            order = rng.permutation(self.rows)[: count * self.batch].reshape(count, -1)
            for step, rows in enumerate(order, epoch * count):
                yield rows, LEARNING_RATE * (1 + math.cos(math.pi * step / count / self.epochs)) / 2


def require_convergence(model: Any, converged: Any) -> None:
    """The time of a solver that gave up is no result."""
    if not converged:
        raise RuntimeError(f"{type(model).__module__} did not converge on {model.work}")


_mnist = functools.cache(op.load_mnist)


@functools.lru_cache(maxsize=8)
def _data(split: str, rows: int, inputs: int, dense: bool) -> tuple[np.ndarray, np.ndarray]:
    X, labels = _mnist(split)
    X = X - _mnist("train")[0].mean(axis=0) + 0.01 if dense else X
    chosen = np.arange(rows) % len(X)
    X = X[chosen].take(np.arange(inputs), axis=1, mode="wrap")
    return np.ascontiguousarray(X, np.float32), labels[chosen].astype(np.int64)
