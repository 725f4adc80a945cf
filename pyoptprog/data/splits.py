"""Splitting samples into a training part and a held-out part, with copies on the same side.

A model can learn a sample by heart. If a copy of it is held out, the held-out score then rewards
what is of no use on new inputs.

Not every repeat is a copy. Where new data will have the same inputs again, holding all of their
samples out would hide a case that the model must learn. So samples count as distinct in two cases:

- The table has at least five samples for each combination of its columns' values, as a truth table
  or a designed experiment has.
- More than the square root of the number of samples share the input. If all inputs were so common,
  each would have more samples than there are inputs.

The *originals* are, for each sample, the position of the first sample of which it is a copy, or
else its own position. pandas takes long to import, so it is imported only where it is needed.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold

Split = tuple[np.ndarray, np.ndarray]
"""The positions of the training samples, and those of the held-out samples."""

_SAMPLES_PER_COMBINATION = 5
_VALUES_AT_ONCE = 2**16


def hold_out(
    y: np.ndarray, task: str, fraction: float, seed: int, originals: np.ndarray | None = None
) -> Split:
    """Hold out a `fraction` of the samples, or of each class, which keeps a training sample.

    Given the `originals`, only those are drawn, and their copies follow them.
    """
    import pandas as pd

    originals = np.arange(len(y)) if originals is None else originals
    order = np.random.default_rng(seed).permutation(np.unique(originals))
    by_class = task == "classification" and y.ndim == 1
    classes = pd.factorize(y)[0] if by_class else np.zeros(len(y), np.intp)
    groups = classes[order]
    sizes = np.bincount(groups)
    quotas = np.minimum(np.round(fraction * sizes), sizes - 1)
    rank_in_group = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    held = np.isin(originals, order[rank_in_group < quotas[groups]])
    # A copy may be of another class than its original, and the only sample of that class.
    untrained = ~np.isin(classes, classes[~held])
    held &= ~np.isin(originals, originals[untrained])
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(X: Any, count: int, shuffle: bool = False) -> list[Split]:
    """The splits of `KFold(count)`, with each copy in the fold of its original."""
    originals = originals_in(X)
    distinct = np.unique(originals)
    if len(distinct) < len(originals):
        count = min(count, len(distinct))
    splitter = KFold(count, shuffle=shuffle, random_state=0 if shuffle else None)
    masks = (np.isin(originals, distinct[held]) for _, held in splitter.split(distinct))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def originals_in_matrix(
    X: Any, rows: np.ndarray | slice = slice(None), spans: Sequence[slice] | None = None
) -> np.ndarray:
    """The originals among the `rows` of a dense or CSR matrix, as positions in `rows`.

    If `X` encodes a table, `spans` has the columns of `X` that stand for each of the table's.
    """

    def value_counts() -> Iterator[int]:
        for span in spans or _varying_columns(X):
            yield len(np.unique(_hash_rows(X[:, span])[rows]))

    return _originals(_hash_rows(X)[rows], value_counts())


def originals_in_columns(columns: Iterable[Any], rows: int) -> np.ndarray:
    """The originals among the rows of a table. Columns are read only until all rows differ."""
    import pandas as pd

    keys = np.zeros(rows, np.int64)
    value_counts = []
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        value_counts.append(len(values))
        keys, distinct = pd.factorize(keys * len(values) + codes)
        if len(distinct) == rows:
            break
    return _originals(keys, value_counts)


def originals_in(X: Any) -> np.ndarray:
    """The originals among the samples of anything that a scikit-learn estimator may take."""
    if sparse.issparse(X):
        return originals_in_matrix(sparse.csr_array(X))
    if not hasattr(X, "columns"):
        array = np.asarray(X, None if hasattr(X, "dtype") else object)
        X = array.reshape(len(array), -1)
        if X.dtype.kind in "biuf":
            return originals_in_matrix(X)
    import pandas as pd

    frame = X.to_pandas() if hasattr(type(X), "to_pandas") else pd.DataFrame(X)
    # A cell may hold a list, which has no hash.
    columns = (
        cells.astype(str) if cells.dtype.kind == "O" else cells for _, cells in frame.items()
    )
    return originals_in_columns(columns, len(frame))


def _originals(keys: np.ndarray, value_counts: Iterable[int]) -> np.ndarray:
    """Equal `keys` mark equal samples. `value_counts` counts each column's distinct values."""
    rows = len(keys)
    own = np.arange(rows)
    _, first, groups, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == rows:
        return own
    combinations = accumulate(value_counts, operator.mul)
    if all(count * _SAMPLES_PER_COMBINATION <= rows for count in combinations):
        return own
    return np.where(sizes[groups] ** 2 > rows, own, first[groups])


def _varying_columns(X: Any) -> Iterator[slice]:
    varies = X.max(axis=0) != X.min(axis=0)
    for place in np.flatnonzero(varies.toarray() if sparse.issparse(varies) else varies):
        yield slice(place, place + 1)


def _hash_rows(X: Any) -> np.ndarray:
    """64 bits for each row: a sum of its scrambled entries, with a random factor for each column.

    Integer sums are exact in any order, so equal rows get equal hashes, whether dense or sparse.
    """
    factors = np.random.default_rng(0).integers(2**64, size=X.shape[1], dtype=np.uint64) | 1
    if sparse.issparse(X):
        return sparse.csr_array((_scrambled(X.data), X.indices, X.indptr), X.shape) @ factors
    step = max(_VALUES_AT_ONCE // max(X.shape[1], 1), 1)
    blocks = (X[start : start + step] for start in range(0, len(X), step))
    return np.concatenate([_scrambled(block) @ factors for block in blocks])


def _scrambled(values: np.ndarray) -> np.ndarray:
    """The bits of each number, mixed so that round numbers differ in their low bits. 0 stays 0."""
    # Adding zero makes a copy, and turns -0.0 into 0.0.
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> 32
    bits *= 0x9E3779B97F4A7C15
    bits ^= bits >> 32
    return bits
