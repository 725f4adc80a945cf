"""A model's inputs as one matrix, dense or sparse, from a block for each column of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Matrix = Any
"""A dense array, a CSR array, or `Averaged`."""


class Block(NamedTuple):
    """Row `i` has `values[i]` at `places[i]` and 0 elsewhere. At the place -1 it is `average`."""

    places: np.ndarray
    values: np.ndarray
    average: Sequence[float]


@dataclass(frozen=True)
class Averaged:
    """The matrix `entries @ basis`, in which a row that is a block's average takes one entry."""

    entries: sparse.csr_array
    basis: sparse.csr_array

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape[0], self.basis.shape[1]

    def __getitem__(self, rows: Any) -> "Averaged":
        return Averaged(self.entries[rows], self.basis)

    def expand(self) -> sparse.csr_array:
        return (self.entries @ self.basis).sorted_indices()


@dataclass(frozen=True)
class Encoded:
    """Inputs that a `TableEncoding` has made, with the raw `Table` if constraints may read it."""

    X: Matrix
    encoding: Any
    table: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    def __getitem__(self, rows: slice) -> "Encoded":
        table = None if self.table is None else self.table.take(rows)
        return Encoded(self.X[rows], self.encoding, table)

    def matrix(self) -> Matrix:
        return self.X.expand() if isinstance(self.X, Averaged) else self.X


def join_dense(blocks: Iterable[Block], shape: tuple[int, int], dtype: str) -> np.ndarray:
    """The blocks side by side, in an array of `shape`."""
    X, start = np.zeros(shape, dtype), 0
    for places, values, average in blocks:
        part = X[:, start : start + len(average)]
        part[np.arange(len(X)), places] = values
        part[places < 0] = average
        start += len(average)
    return X


def join_sparse(blocks: Iterable[Block], shape: tuple[int, int], dtype: str) -> Matrix:
    """The blocks side by side. `shape` counts the rows and the blocks."""
    data, indices = np.empty(shape, dtype), np.empty(shape, np.int32)
    bases, width = [], 0
    for column, (places, values, average) in enumerate(blocks):
        basis = sparse.eye_array(len(average))
        if (places < 0).any():
            basis = sparse.vstack([basis, sparse.coo_array([average])])
        # The place -1 wraps around to the average, which is the last row of the basis.
        data[:, column], indices[:, column] = values, width + places % basis.shape[0]
        bases.append(basis)
        width += basis.shape[0]
    offsets = np.arange(shape[0] + 1) * shape[1]
    entries = sparse.csr_array((data.ravel(), indices.ravel(), offsets), (shape[0], width))
    basis = sparse.csr_array(sparse.block_diag(bases, dtype=dtype))
    return entries if basis.shape[1] == width else Averaged(entries, basis)
