"""What every contender is asked to do: the data, the model, the recipe and the stopping rule."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

import pyoptprog as op

# A row is solved once the norm of its gradient is below these.
TRAINING_TOL, PREDICTION_TOL = 1e-2, 1e-3
MAX_STEPS = 200
# Conjugate gradients in the reverse pass shrink their residual by this much.
ADJOINT_TOL = 1e-3
# What the package chooses for MNIST.
REGULARISATION = {"weight_decay": 0.05, "dropout": 0.2, "label_smoothing": 0.1}


@dataclass(frozen=True)
class Work:
    """A fit by Adam with cosine decay, in float32. Rows start from their last solution.

    In a `plain` loop they start from zero, and are solved as in prediction, as a layer must do.
    The `source` of the data is "mnist", "dense mnist", "clusters" or "words".
    """

    model: str = "headline"
    rows: int = 60_000
    epochs: int = 3
    batch: int = 128
    terms: int = 500
    inputs: int = 784
    steps: int = 10
    classes: int = 10
    source: str = "mnist"
    regularised: bool = False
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

    @property
    def regularisation(self) -> dict[str, float]:
        return {name: value * self.regularised for name, value in REGULARISATION.items()}

    @property
    def learning_rate(self) -> float:
        """With regularisation, held-out images chose it for the program and the network alike."""
        return 6e-3 if self.regularised else 3e-3

    def initial(self) -> dict[str, np.ndarray]:
        """The package's initial parameters, with the logarithm of each `p`."""
        params = self.program.init(self.inputs, self.classes, 0)
        return {
            name: np.ascontiguousarray(np.log(array) if name[-1] == "p" else array, np.float32)
            for name, array in params.items()
        }

    def data(self, split: str = "train") -> tuple[Any, np.ndarray]:
        rows = self.rows if split == "train" else 10_000
        return _data(self.source, split, rows, self.inputs, self.classes)

    def batches(self) -> Iterator[tuple[np.ndarray, float]]:
        """The rows and the learning rate of each step. A last, short batch is left out."""
        count, rng = self.rows // self.batch, np.random.default_rng(0)
        for epoch in range(self.epochs):
            order = rng.permutation(self.rows)[: count * self.batch].reshape(count, -1)
            for step, rows in enumerate(order, epoch * count):
                done = step / count / self.epochs
                yield rows, self.learning_rate * (1 + math.cos(math.pi * done)) / 2


def require_convergence(model: Any, converged: Any) -> None:
    """The time of a solver that gave up is no result."""
    if not converged:
        raise RuntimeError(f"{type(model).__module__} did not converge on {model.work}")


_mnist = functools.cache(op.load_mnist)


@functools.lru_cache(maxsize=8)
def _data(source: str, split: str, rows: int, inputs: int, classes: int) -> tuple[Any, np.ndarray]:
    if source.endswith("mnist"):
        return _digits(split, rows, inputs, source != "mnist")
    labels, rng = np.arange(rows) % classes, np.random.default_rng([split == "test", 1])
    if source == "clusters":
        centres = np.random.default_rng(0).normal(0, 0.4, (classes, inputs))
        return (centres[labels] + rng.normal(size=(rows, inputs))).astype(np.float32), labels
    # One column in 200, at random. Every tenth is from those that belong to the row's class.
    columns = rng.integers(inputs, size=(rows, inputs // 200))
    columns[:, ::10] += labels[:, None] - columns[:, ::10] % classes
    places = np.repeat(np.arange(rows), columns.shape[1]), columns.ravel()
    values = np.full(columns.size, 0.1, np.float32)
    return sparse.csr_array((values, places), (rows, inputs)), labels


def _digits(split: str, rows: int, inputs: int, dense: bool) -> tuple[np.ndarray, np.ndarray]:
    """MNIST, repeated or cut to size. The dense form has each pixel's mean taken off."""
    X, labels = _mnist(split)
    X = X - _mnist("train")[0].mean(axis=0) + 0.01 if dense else X
    chosen = np.arange(rows) % len(X)
    X = X[chosen].take(np.arange(inputs), axis=1, mode="wrap")
    return np.ascontiguousarray(X, np.float32), labels[chosen].astype(np.int64)
