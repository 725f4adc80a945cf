"""Sparse inputs, in which a row with an unseen category is written out only when it is solved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

Matrix = Any
"""A dense array, a CSR array, or `Averaged`."""

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Averaged:
    """The matrix `entries @ basis`, where one row of `basis` can hold every category's share."""

    entries: sparse.csr_array
    basis: sparse.csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape[0], self.basis.shape[1]

    def __getitem__(self, rows: Any) -> "Averaged":
        return Averaged(self.entries[rows], self.basis)

    def expand(self) -> sparse.csr_array:
        return (self.entries @ self.basis).sorted_indices()


def from_entries(values: np.ndarray, indices: np.ndarray, averages: sparse.sparray) -> Matrix:
    """Rows with `values` at `indices`. An index past the last column names a row of `averages`."""
    (rows, count), width = values.shape, averages.shape[1]
    parts = values.ravel(), indices.ravel(), np.arange(rows + 1) * count
    if not averages.nnz:
        return sparse.csr_array(parts, (rows, width))
    basis = sparse.vstack([sparse.eye_array(width), averages], "csr", values.dtype)
    return Averaged(sparse.csr_array(parts, (rows, width + count)), basis)


def blocks(X: Matrix, rows: int) -> Iterator[Any]:
    """`X` as an estimator takes it, in runs of at most this many rows."""
    for start in range(0, X.shape[0], rows):
        part = X[start : start + rows]
        if not isinstance(part, Averaged):
            yield part
            continue
        size = np.diff(part.basis.indptr)[part.entries.indices].sum()
        step = max(part.shape[0] * _VALUES_AT_ONCE // size, 1)
        yield from (part[first : first + step].expand() for first in range(0, part.shape[0], step))
