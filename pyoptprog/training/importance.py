"""Permutation importance: how much a model's loss rises when a table's column is shuffled."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from pyoptprog.engines.arrays import Inputs

MOST_COLUMNS = 500


def rows_to_shuffle(rows: np.ndarray, columns: int) -> np.ndarray:
    """Evenly spaced ones of `rows`, few enough to be predicted once for each column."""
    most = min(100_000 // columns, 2000)
    return rows[:: math.ceil(len(rows) / most)]


def shuffling_costs(
    loss: Callable[[Inputs], float], X: Inputs, spans: Sequence[slice]
) -> np.ndarray:
    """For each span of the columns of `X`, the rise in `loss` once its rows are shuffled."""
    order = np.random.default_rng(0).permutation(X.shape[0])
    losses = []
    for span in spans:
        parts = [X[:, : span.start], X[:, span][order], X[:, span.stop :]]
        losses.append(loss(sparse.hstack(parts, "csr") if sparse.issparse(X) else np.hstack(parts)))
    return np.array(losses) - loss(X)
