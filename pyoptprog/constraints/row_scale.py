"""Each sample's own units, for targets whose region grows with a total or a cap.

Targets that constraints join form a group, and share one *size* in each sample: a bound of one
constraint, over the sum of its coefficients' sizes, relative to a typical sample's. Dividing the
group's targets and bounds by that size leaves the matrix as it is.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from pyoptprog.constraints.blocks import SampleBounds


class Layout(Protocol):
    """What sizes need to know of `CompiledConstraints`."""

    matrix: sparse.csr_array
    mean: np.ndarray
    products: np.ndarray
    curved: np.ndarray
    varying: np.ndarray
    varying_sums: sparse.csr_array

    def __len__(self) -> int: ...


class Group(NamedTuple):
    """Some `targets`, whose size follows the `upper` or the lower bound of a `constraint`.

    That measure is taken to be at least `least`, and the size is 1 where it is `typical`.
    """

    targets: list[int]
    constraint: int
    upper: bool
    typical: float
    least: float


class RowScale:
    """The sizes of some `groups`, in the samples of the `compiled` constraints.

    An array of sizes has a column for each group, and a last one of ones for the other targets.
    """

    def __init__(self, groups: list[Group], compiled: Layout) -> None:
        matrix, n = compiled.matrix, len(compiled.mean)
        self.of_target = np.full(n, len(groups))
        for place, group in enumerate(groups):
            self.of_target[group.targets] = place
        of_column = self.of_target[np.r_[np.arange(n), compiled.products[:, 0]]]
        self.of_constraint = np.full(len(compiled), len(groups))
        filled = np.diff(matrix.indptr) > 0
        self.of_constraint[filled] = of_column[matrix.indices[matrix.indptr[:-1][filled]]]
        # A curved constraint of a group has only squares.
        self.degrees = 1 + compiled.curved

        _, constraints, upper, typical, least = map(list, zip(*groups, strict=True))
        self._typical, self._least = np.array(typical), np.array(least)
        self._measures = Measures(compiled, np.array(constraints), np.array(upper))

    def sizes(self, stated: SampleBounds) -> np.ndarray:
        """A bound that is infinite or cannot be computed gives the typical size."""
        sizes = np.maximum(self._measures.of(stated), self._least) / self._typical
        return np.hstack([np.where(np.isfinite(sizes), sizes, 1), np.ones((len(sizes), 1))])

    def of_bounds(self, sizes: np.ndarray) -> np.ndarray:
        """What each constraint's bounds are divided by."""
        return sizes[:, self.of_constraint] ** self.degrees

    def pullback(
        self, d_own: SampleBounds, stated: SampleBounds, d_target_sizes: np.ndarray
    ) -> SampleBounds:
        """The gradients in the `stated` bounds, from those in the divided ones and in the sizes."""
        sizes = self.sizes(stated)
        divisors = self.of_bounds(sizes)
        d_stated = d_own._replace(lower=d_own.lower / divisors, upper=d_own.upper / divisors)
        work = sum(np.where(d == 0, 0, d * b) for d, b in zip(d_stated[:2], stated, strict=False))
        d_logs = np.zeros(sizes.shape)
        np.subtract.at(d_logs.T, self.of_constraint, (self.degrees * work).T)
        np.add.at(d_logs.T, self.of_target, (d_target_sizes * sizes[:, self.of_target]).T)
        measures = self._measures.of(stated)
        follows = (measures > self._least) & (measures < np.inf)
        return self._measures.add_gradient(d_stated, stated, np.where(follows, d_logs[:, :-1], 0))


class Measures:
    """About how large the targets of some `constraints` are at their `upper` or lower bounds."""

    def __init__(self, compiled: Layout, constraints: np.ndarray, upper: np.ndarray) -> None:
        self._constraints, self._upper = constraints, upper
        self._degrees = 1 + compiled.curved[constraints]
        shared = abs(compiled.matrix)
        shared.data[compiled.varying] = 0
        self._shared = shared.sum(axis=1)[constraints]
        self._varying: Any = compiled.varying_sums[:, constraints]

    def bounds(self, stated: SampleBounds) -> np.ndarray:
        chosen = self._constraints
        return np.where(self._upper, stated.upper[:, chosen], stated.lower[:, chosen])

    def _weights(self, stated: SampleBounds) -> np.ndarray:
        if not stated.coefficients.size:
            return self._shared
        return self._shared + abs(stated.coefficients) @ self._varying

    def of(self, stated: SampleBounds) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (abs(self.bounds(stated)) / self._weights(stated)) ** (1 / self._degrees)

    def add_gradient(
        self, d_stated: SampleBounds, stated: SampleBounds, d_logs: np.ndarray
    ) -> SampleBounds:
        """Add to `d_stated` what comes through the logarithms of the measures."""
        d_logs = d_logs / self._degrees
        d_bounds = np.where(d_logs == 0, 0, d_logs / self.bounds(stated))
        d_stated.upper[:, self._constraints] += d_bounds * self._upper
        d_stated.lower[:, self._constraints] += d_bounds * ~self._upper
        d_weights = np.where(d_logs == 0, 0, -d_logs / self._weights(stated))
        through = np.sign(stated.coefficients) * (d_weights @ self._varying.T)
        return d_stated._replace(coefficients=d_stated.coefficients + through)
