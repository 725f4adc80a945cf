"""The constraints on single targets, as an interval for each."""

from typing import NamedTuple

import numpy as np


class SimpleBounds(NamedTuple):
    """`low <= y[targets] <= high` for each sample and simple bound, stated with these `weights`."""

    targets: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def tightest(self, n_targets: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each sample's targets."""
        shape = len(self.low), n_targets
        least, most = np.full(shape, -np.inf), np.full(shape, np.inf)
        np.maximum.at(least.T, self.targets, self.low.T)
        np.minimum.at(most.T, self.targets, self.high.T)
        return least, most


def interval(weights: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
    """The least and the greatest `y` for which `lower <= weights * y <= upper` holds in float64."""
    ends = []
    with np.errstate(all="ignore"):
        for first, second, inward in ((lower, upper, np.inf), (upper, lower, -np.inf)):
            end = np.where(weights > 0, first, second) / weights
            outside = ((weights * end < lower) | (weights * end > upper)) & (lower < upper)
            end = np.where(outside, np.nextafter(end, inward), end)
            ends.append(np.where((weights == 0) | np.isnan(end), -inward, end + 0.0))
    return ends
