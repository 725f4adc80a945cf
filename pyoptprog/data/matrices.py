"""A model's inputs as one matrix, dense or sparse, from a block for each column of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Matrix = Any
"""A dense array, a CSR array, or `Factored`."""


class Single(NamedTuple):
    """Row `i` has `values[i]` at `places[i]` and 0 elsewhere. At the place -1 it is `average`."""

    places: np.ndarray
    values: np.ndarray
    average: Sequence[float]

    @property
    def basis(self) -> Any:
        basis = sparse.eye_array(len(self.average))
        used = (self.places < 0).any()
        return sparse.vstack([basis, sparse.coo_array([self.average])]) if used else basis

    def write(self, part: np.ndarray) -> None:
        part[np.arange(len(part)), self.places] = self.values
        part[self.places < 0] = self.average


class Blend(NamedTuple):
    """Row `i` is the sum over `k` of `values[i, k]` times row `places[i, k]` of `basis`."""

    places: np.ndarray
    values: np.ndarray
    basis: np.ndarray

    def write(self, part: np.ndarray) -> None:
        pairs = zip(self.places.T, self.values.T, strict=True)
        part[:] = sum(values[:, None] * self.basis[places] for places, values in pairs)


Block = Single | Blend


@dataclass(frozen=True)
class Factored:
    """The matrix `entries @ basis`, which is worth storing in full if it is `dense`."""

    entries: sparse.csr_array
    basis: sparse.csr_array
    dense: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape[0], self.basis.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    def __getitem__(self, rows: Any) -> "Factored":
        return Factored(self.entries[rows], self.basis, self.dense)


def expanded(X: Matrix) -> Matrix:
    """`X` as a dense or a CSR array."""
    if not isinstance(X, Factored):
        return X
    return X.entries @ X.basis.toarray() if X.dense else (X.entries @ X.basis).sorted_indices()


@dataclass(frozen=True)
class Encoded:
    """Inputs that a `TableEncoding` has made, with the raw `Table` if constraints may read it."""

    X: Matrix
    encoding: Any
    table: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    def __getitem__(self, rows: slice | np.ndarray) -> "Encoded":
        table = None if self.table is None else self.table.take(rows)
        return Encoded(self.X[rows], self.encoding, table)


def join_dense(
    blocks: Iterable[Block], spans: Sequence[slice], rows: int, dtype: str
) -> np.ndarray:
    """The blocks side by side, each in its span of the columns."""
    X = np.zeros((rows, spans[-1].stop), dtype)
    for block, span in zip(blocks, spans, strict=True):
        block.write(X[:, span])
    return X


def join_sparse(blocks: Iterable[Block], shape: tuple[int, int], dtype: str, dense: bool) -> Matrix:
    """The blocks side by side. `shape` counts the rows, and the entries of each."""
    data, indices = np.empty(shape, dtype), np.empty(shape, np.int32)
    bases, width, start, factored = [], 0, 0, False
    for block in blocks:
        places, basis = block.places.reshape(shape[0], -1), block.basis
        own = slice(start, start := start + places.shape[1])
        data[:, own] = block.values.reshape(places.shape)
        # The place -1 wraps around to the average, which is the last row of the basis.
        indices[:, own] = width + places % basis.shape[0]
        bases.append(sparse.coo_array(basis))
        width += basis.shape[0]
        factored |= isinstance(block, Blend) or basis.shape[0] != basis.shape[1]
    offsets = np.arange(shape[0] + 1) * shape[1]
    entries = sparse.csr_array((data.ravel(), indices.ravel(), offsets), (shape[0], width))
    if not factored:
        return entries
    return Factored(entries, sparse.csr_array(sparse.block_diag(bases, dtype=dtype)), dense)
