"""Tables whose rules multiply targets.

The pooling data and their six rules are from KKT-Hardnet (Iftakher and others, MIT licence), in the
repository SOULS-TAMU/kkt-hardnet. The curve and its numbers of training and test samples are from
ENFORCE (Lastrucci and Schweidtmann, 2025).
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

Samples = tuple[pd.DataFrame, pd.DataFrame]


@dataclass
class Problem:
    """Samples, with their rules both as text and as formulas that use none of the package's code.

    `residuals(X, Y, xp)` has a column for each rule: its left side less its right. The arrays are
    those of `xp`, which is NumPy or PyTorch. `sizes(X, Y)` sums the magnitudes of each rule's
    terms. The last `inequalities` rules hold where their residual is at most zero.
    """

    train: Samples
    validation: Samples
    test: Samples
    rules: list[str]
    linear_rules: list[str]
    residuals: Callable[[Any, Any, ModuleType], Any]
    sizes: Callable[[np.ndarray, np.ndarray], np.ndarray]
    inequalities: int = 0

    def misses(self, X: Any, Y: Any) -> tuple[np.ndarray, np.ndarray]:
        """By how much each sample misses each rule: absolutely, and relative to its terms."""
        X, Y = np.asarray(X, float), np.asarray(Y, float)
        residuals = self.residuals(X, Y, np)
        is_equality = np.arange(len(self.rules)) < len(self.rules) - self.inequalities
        misses = np.where(is_equality, abs(residuals), np.maximum(residuals, 0))
        return misses, misses / np.maximum(self.sizes(X, Y), np.finfo(float).tiny)


def split(X: pd.DataFrame, Y: pd.DataFrame, train: int, validation: int) -> dict[str, Any]:
    """The fields of a `Problem` for shuffled samples, of which those left over are for testing."""
    order = np.random.default_rng(0).permutation(len(X))
    parts = np.split(order, [train, train + validation])
    names = "train", "validation", "test"
    return {name: (X.iloc[at], Y.iloc[at]) for name, at in zip(names, parts, strict=True)}


def formulas(terms: Callable[..., list[list[Any]]]) -> dict[str, Any]:
    """The fields of a `Problem`, from the signed terms of each rule as functions of the columns."""

    def residuals(X: Any, Y: Any, xp: ModuleType) -> Any:
        return xp.stack([sum(rule) for rule in terms(*X.T, *Y.T)], 1)

    def sizes(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        return np.stack([np.abs(rule).sum(axis=0) for rule in terms(*X.T, *Y.T)], 1)

    return {"residuals": residuals, "sizes": sizes}


def pooling(path: Path) -> Problem:
    """Two feeds mix in a pool of sulphur content `y1`, which a third stream joins in two products.

    The four equalities leave one degree of freedom, the division of the pool between the products.
    """
    table = pd.read_csv(path)
    X, Y = table[["x1", "x2", "x3", "x4"]], table[["y1", "y2", "y3", "y4", "y5"]]
    linear = ["y2 + y3 == x1 + x2", "y2 + y4 == x3", "y3 + y5 == x4"]
    products = [
        "y1 * y2 + y1 * y3 == 3 * x1 + x2",
        "y1 * y2 + 2 * y4 <= 2.5 * x3",
        "y1 * y3 + 2 * y5 <= 1.5 * x4",
    ]

    def terms(*columns: Any) -> list[list[Any]]:
        x1, x2, x3, x4, y1, y2, y3, y4, y5 = columns
        return [
            [y2, y3, -x1, -x2],
            [y2, y4, -x3],
            [y3, y5, -x4],
            [y1 * y2, y1 * y3, -3 * x1, -x2],
            [y1 * y2, 2 * y4, -2.5 * x3],
            [y1 * y3, 2 * y5, -1.5 * x4],
        ]

    return Problem(
        **split(X, Y, train=1300, validation=300),
        **formulas(terms),
        rules=linear + products,
        linear_rules=linear,
        inequalities=2,
    )


def curve(train: int = 1000, validation: int = 250, test: int = 100_000, seed: int = 0) -> Problem:
    """`y1 = 2 sin 5x` on [-2, 2], and a second target that one rule ties to it."""
    x = np.random.default_rng(seed).uniform(-2, 2, train + validation + test)
    Y = pd.DataFrame({"y1": 2 * np.sin(5 * x), "y2": -(np.sin(5 * x) ** 2) - x**2})
    return Problem(
        **split(pd.DataFrame({"x": x}), Y, train, validation),
        **formulas(lambda x, y1, y2: [[(y1 / 2) ** 2, x**2, y2]]),
        rules=["(y1 / 2)**2 + x**2 + y2 == 0"],
        linear_rules=[],
    )
