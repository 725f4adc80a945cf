"""The losses of training. `weights` has one for each row, or is empty, and sets the precision."""

from typing import NamedTuple

import numpy as np


class CrossEntropy(NamedTuple):
    """Of `softmax(y)` against `labels`, which are int64 and counted from zero."""

    labels: np.ndarray
    classes: int
    smoothing: float
    weights: np.ndarray


class SquaredError(NamedTuple):
    targets: np.ndarray
    weights: np.ndarray


class BinaryCrossEntropy(NamedTuple):
    """Of the logistic function of each output against its target, which is NaN if unknown."""

    targets: np.ndarray
    weights: np.ndarray


Loss = CrossEntropy | SquaredError | BinaryCrossEntropy
