"""The samples of a fit, and the choice of those to hold out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pyoptprog.constraints.compiled import Regions
from pyoptprog.data.encode.matrices import Matrix, stored_columns
from pyoptprog.data.samples import Samples
from pyoptprog.data.splits import originals_in_matrix

_LEAST_TO_CALIBRATE = 200


@dataclass(frozen=True)
class TrainingSet:
    """Checked inputs and targets, of which only the samples at `rows` train.

    `weights` have mean 1 over those samples, or are empty. `source` tells where `X` came from, and
    `regions` are the samples' feasible regions, if the program has constraints. If those instead
    apply to the predictions, after the loss's link, they are the `bounds`. For a monotone model,
    `directions` has 1 or -1 for each input in which predictions rise or fall, and 0 for the others.
    """

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    source: Samples
    regions: Regions | None = None
    bounds: Regions | None = None
    directions: np.ndarray | None = None

    @property
    def encoding(self) -> Any:
        """The `TableEncoding` that made `X`, or None if the user passed a matrix."""
        return self.source.encoding

    def astype(self, dtype: Any) -> Self:
        """The same samples in another precision."""
        return replace(self, X=self.X.astype(dtype, copy=False), weights=self.weights.astype(dtype))

    def in_quick_precision(self) -> Self:
        """The samples for a trial, which single precision serves as well, in less time.

        Constraints that join targets need double precision.
        """
        compiled = self.regions and self.regions.compiled
        is_simple = not compiled or len(compiled.simple) == len(compiled)
        # Only a table's inputs are known to be of unit size.
        return self.astype(np.float32) if self.source.ramps and is_simple else self

    def in_own_units(self) -> Self:
        """The same samples, with targets that were stated divided by their regions' units."""
        if self.regions is None or self.regions.compiled.row_scale is None:
            return self
        return replace(self, y=self.y / self.regions.target_units().reshape(self.y.shape))

    def take(self, rows: np.ndarray) -> Self:
        """A copy of only these samples. Its `source` still has all of them."""
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            weights=self.weights[rows] if len(self.weights) else self.weights,
            rows=np.arange(len(rows)),
            regions=self.regions and self.regions[rows],
            bounds=self.bounds and self.bounds[rows],
        )


@dataclass(frozen=True)
class Splitter:
    """Chooses among the rows of a training set, in a way that its `seed` repeats.

    With `stratify`, the targets are classes, and each keeps its share. With `group_copies`, samples
    with equal inputs are held out together.
    """

    seed: int
    stratify: bool
    group_copies: bool

    def draw(self, data: TrainingSet, rows: np.ndarray, size: int) -> np.ndarray:
        """`size` of the `rows`, in ascending order."""
        rng = np.random.default_rng(self.seed)
        if not self.stratify:
            return np.sort(rng.choice(rows, size, replace=False))
        # Evenly spaced entries of a list sorted by class are stratified, however rare a class is.
        shuffled = rng.permutation(rows)
        by_class = shuffled[np.argsort(data.y[shuffled], kind="stable")]
        places = (np.arange(size) + 0.5) * len(rows) / size
        return np.sort(by_class[places.astype(int)])

    def hold_out(self, data: TrainingSet, rows: np.ndarray, size: int) -> np.ndarray:
        """About `size` of the `rows`, but never all of them."""
        if not self.group_copies:
            return self.draw(data, rows, size)
        originals = self._originals(data, rows)
        distinct = np.unique(originals)
        size = _some_but_not_all(size * len(distinct) / len(rows), len(distinct))
        return rows[np.isin(originals, self.draw(data, distinct, size))]

    def folds(self, data: TrainingSet, count: int) -> list[np.ndarray]:
        """The rows in up to `count` parts of about equal size."""
        _, groups = np.unique(self._originals(data, data.rows), return_inverse=True)
        fold = np.random.default_rng([self.seed, count]).permutation(groups.max() + 1) % count
        return [data.rows[fold[groups] == each] for each in np.unique(fold)]

    def _originals(self, data: TrainingSet, rows: np.ndarray) -> np.ndarray:
        """For each of the `rows`, the first one of those that are held out with it."""
        if not self.group_copies:
            return rows
        if data.encoding is None:
            return rows[originals_in_matrix(data.X, rows)]
        stored, spans = stored_columns(data.X, data.encoding.spans)
        return rows[originals_in_matrix(stored, rows, spans)]

    def for_validation(self, data: TrainingSet, fraction: float | None) -> np.ndarray:
        """The rows to score after each epoch, of which there are none without a `fraction`."""
        count = len(data.rows)
        if not fraction:
            return data.rows[:0]
        if count < 2:
            raise ValueError("validation_fraction needs more than 1 sample")
        return self.hold_out(data, data.rows, _some_but_not_all(fraction * count, count))

    def for_calibration(self, data: TrainingSet) -> np.ndarray:
        """The rows that choose a classifier's temperature. A small training set spares none."""
        rows = data.rows
        if self.stratify:
            # The only sample of a class must train from the start.
            _, places, counts = np.unique(data.y[rows], return_inverse=True, return_counts=True)
            rows = rows[counts[places] > 1]
        if len(rows) < _LEAST_TO_CALIBRATE:
            return rows[:0]
        held = self.hold_out(data, rows, min(len(rows) // 10, 2000))
        if self.stratify:
            # So must a class whose samples are all copies of one.
            trained_labels = data.y[np.setdiff1d(rows, held)]
            held = held[np.isin(data.y[held], trained_labels)]
        return held


def _some_but_not_all(wanted: float, count: int) -> int:
    return min(max(round(wanted), 1), count - 1)
