"""The code of a column of numbers or dates that has one input."""

from typing import Literal, Self

import numpy as np
from pydantic import Field

from pyoptprog.data.encode.code import Code
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Block, Single
from pyoptprog.data.read.dates import Order
from pyoptprog.data.read.table import Cells

TOO_FAR = "is too far from the training values to compute with"


class Standardised(Code):
    """Numbers, or dates as days, as the input `(value - mean) / scale`. An empty cell gives 0.

    Constant columns have this code, and so do all numbers in an encoding without ramps. `order` is
    the order of day and month in the training table's dates, if they showed one.
    """

    kind: Literal["number", "date"]
    mean: float
    # 0 marks a column that never varied in training, whose input is always 0.
    scale: float = Field(ge=0)
    order: Order | None

    @classmethod
    def fit(
        cls, name: str, kind: Literal["number", "date"], values: np.ndarray, order: Order | None
    ) -> Self:
        """The code for the training `values`, among which NaN is an empty cell."""
        values = values[~np.isnan(values)]
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max(initial=0)
        if size == 0:
            return cls(kind=kind, name=name, mean=0.0, scale=0.0, order=order)
        values = values / size
        if np.ptp(values) <= 4 * np.finfo(float).eps:
            return cls(kind=kind, name=name, mean=values[0] * size, scale=0.0, order=order)
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=name, mean=values.mean() * size, scale=scale, order=order)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days(self.order) if self.kind == "date" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values = self.read(cells)
        empty = np.isnan(values)
        with np.errstate(all="ignore"):
            inputs = np.where(empty | (self.scale == 0), 0, (values - self.mean) / self.scale)
            inputs = inputs.astype(dtype)
        cells.refuse(np.isinf(inputs), TOO_FAR)
        gaps.count_empty(self.name, empty.sum(), expected=True)
        return Single(np.zeros(len(inputs), int), inputs, [0.0])

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        gradients = d_inputs[..., 0] / (self.scale or np.inf)
        return np.where(np.isnan(self.read(cells)), np.nan, gradients)
