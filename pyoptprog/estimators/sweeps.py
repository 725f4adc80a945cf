"""Copies of some samples in which one column takes a series of rising values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pyoptprog.constraints.blocks import dense
from pyoptprog.data.encode.ordered import Ordered
from pyoptprog.data.samples import Samples, encode_table

# The days since 1970 that every reader of dates takes.
_DAYS = (-90_000, 90_000)

Grid = Callable[[np.ndarray], np.ndarray]
"""Rising numbers for a column to take, from those that it has."""


def sweep(samples: Samples, column: Any, grid: Grid) -> tuple[Any, Samples]:
    """The values of the `grid`, and for each in turn all the `samples` with that value.

    The `column` is a table's name or a matrix's position. An ordered category takes all its
    values. If the column has no value to make a grid from, there are none.
    """
    count = samples.shape[0]
    if samples.encoding is None or samples.table is None:
        X = dense(samples.matrix())
        values = grid(X[:, column].astype(float)).astype(X.dtype)
        copies = np.tile(X, (len(values), 1))
        copies[:, column] = values.repeat(count)
        return values, Samples(copies, given=copies)
    values = _table_values(samples, str(column), grid)
    if not len(values):
        return values, samples
    table = samples.table.take(np.tile(np.arange(count), len(values)))
    swept = table.with_values({str(column): values.repeat(count)})
    return values, encode_table(samples.encoding, swept)


def _table_values(samples: Any, name: str, grid: Grid) -> np.ndarray:
    pairs = [pair for pair in samples.encoding.pairs(samples.table) if pair[0].name == name]
    if not pairs:
        return np.zeros(0)
    ((code, cells),) = pairs
    if isinstance(code, Ordered):
        return np.array(code.categories, object)
    if code.kind == "category":
        raise ValueError(f"the model has no order for the categories of {name!r}")
    numbers = code.read(cells)
    if np.isnan(numbers).all():
        return np.zeros(0)
    values = grid(numbers[~np.isnan(numbers)])
    if code.kind.startswith("date"):
        return pd.to_datetime(np.unique(values.clip(*_DAYS).round()), unit="D").to_numpy()
    return values
