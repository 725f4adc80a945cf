"""The range of a column's training values, without its outliers."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from pyoptprog.data.encode.code import Stored

# A value is far from the others if the gap to them is this many times as wide as their range.
FAR = 3
# At each end of a column, at most one value in so many is an outlier.
_VALUES_PER_OUTLIER = 50


class Extent(Stored):
    """The range of a column's training values, from `low` to `high`, without its outliers.

    Outliers are a few values that lie far from the rest, as typos and codes such as 9999 do. On a
    side that has some, `floor` or `ceiling` lies halfway to them. A value past that point counts as
    another outlier, so that no training sample is ever extrapolated to.
    """

    low: float
    high: float
    floor: float | None
    ceiling: float | None

    @model_validator(mode="after")
    def _has_a_width(self) -> Self:
        if not 0 < self.width < math.inf:
            raise ValueError("an extent must have a finite width above 0")
        return self

    @classmethod
    def fit(cls, values: np.ndarray) -> Self | None:
        """The extent of a column's sorted `values`, or None if it has no usable width."""
        high, ceiling = _upper_end(values)
        negated_low, negated_floor = _upper_end(-values[::-1])
        if not np.finfo(float).tiny < high + negated_low < math.inf:
            return None
        floor = None if negated_floor is None else -negated_floor
        return cls(low=-negated_low, high=high, floor=floor, ceiling=ceiling)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def fences(self) -> tuple[float, float]:
        """`floor` and `ceiling`, which are infinite on a side without outliers."""
        floor = -math.inf if self.floor is None else self.floor
        return floor, math.inf if self.ceiling is None else self.ceiling

    def continuous(self) -> Self:
        """The extent whose outliers begin right at its ends, on the sides that have any.

        Otherwise inputs go on straight up to a fence and jump back there, which is not monotone.
        """
        floor = None if self.floor is None else self.low
        ceiling = None if self.ceiling is None else self.high
        return self.model_copy(update={"floor": floor, "ceiling": ceiling})

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value clipped to the extent, and its signed distance from there, in widths.

        An outlier is not clipped, so its distance is 0.
        """
        floor, ceiling = self.fences
        outliers = (values < floor) | (values > ceiling)
        inside = np.where(outliers, values, values.clip(self.low, self.high))
        with np.errstate(over="ignore"):
            return inside, (values - inside) / self.width


def _upper_end(values: np.ndarray) -> tuple[float, float | None]:
    """The last of the sorted `values` that is no outlier, and the point halfway to any next one."""
    most = max(len(values) // _VALUES_PER_OUTLIER, 1)
    if len(values) >= 20 and values[most] < values[-most - 1]:
        tail = values[-most - 1 :]
        with np.errstate(over="ignore"):
            before_gap = np.flatnonzero(np.diff(tail) > FAR * (tail[:-1] - values[most]))
        if len(before_gap):
            last, first_outlier = tail[before_gap[0] :][:2].tolist()
            return last, last / 2 + first_outlier / 2
    return float(values[-1]), None
