"""How much a model needs each column of a table: what it loses when that one is shuffled."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from pyoptprog.engines.arrays import Inputs

MOST_COLUMNS = 500


def rows_to_shuffle(rows: np.ndarray, columns: int) -> np.ndarray:
    """Evenly spaced ones of `rows`, few enough to be predicted once for each column."""
    return rows[:: -(-len(rows) // min(100_000 // columns, 2000))]


def shuffling_costs(
    loss: Callable[[Inputs], float], X: Inputs, spans: Sequence[slice]
) -> np.ndarray:
    """For each span of the columns of `X`, the rise in `loss` once its rows are shuffled."""
    order, before, costs = np.random.default_rng(0).permutation(X.shape[0]), loss(X), []
    for span in spans:
        parts = [X[:, : span.start], X[:, span][order], X[:, span.stop :]]
        costs.append(loss(sparse.hstack(parts, "csr") if sparse.issparse(X) else np.hstack(parts)))
    return np.array(costs) - before
