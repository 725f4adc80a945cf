"""A model's inputs as one matrix, dense or sparse, joined from a block for each table column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Matrix = Any
"""A dense array, a CSR array, or `Factored`."""


class Single(NamedTuple):
    """A block whose row `i` has `values[i]` at `indices[i]`. At the index -1 it is `average`."""

    indices: np.ndarray
    values: np.ndarray
    average: Sequence[float]

    @property
    def basis(self) -> Any:
        """The basis that makes this block a `Blend` with one term."""
        basis = sparse.eye_array(len(self.average))
        used = (self.indices < 0).any()
        return sparse.vstack([basis, sparse.coo_array([self.average])]) if used else basis

    def write(self, zeros: np.ndarray) -> None:
        zeros[np.arange(len(zeros)), self.indices] = self.values
        zeros[self.indices < 0] = self.average


class Blend(NamedTuple):
    """A block whose row `i` is the sum over `k` of `values[i, k] * basis[indices[i, k]]`."""

    indices: np.ndarray
    values: np.ndarray
    basis: np.ndarray

    def write(self, out: np.ndarray) -> None:
        terms = zip(self.indices.T, self.values.T, strict=True)
        out[:] = sum(values[:, None] * self.basis[indices] for indices, values in terms)


Block = Single | Blend


@dataclass(frozen=True)
class Factored:
    """The matrix `entries @ basis`. `dense` says whether the product is best stored densely."""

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

    def astype(self, dtype: Any, copy: bool = True) -> "Factored":
        entries, basis = (each.astype(dtype, copy=copy) for each in (self.entries, self.basis))
        return Factored(entries, basis, self.dense)


def stored_columns(X: Matrix, spans: Sequence[slice]) -> tuple[Any, Sequence[slice]]:
    """The array that holds the samples of `X`, and in it the columns for each block's span."""
    if not isinstance(X, Factored):
        return X, spans
    first_columns = X.basis.indices[X.basis.indptr[:-1]]
    blocks = np.searchsorted([span.stop for span in spans], first_columns, "right")
    ends = np.searchsorted(blocks, range(len(spans) + 1)).tolist()
    return X.entries, [slice(*pair) for pair in pairwise(ends)]


def expanded(X: Matrix) -> Matrix:
    """`X` as a dense or a CSR array."""
    if not isinstance(X, Factored):
        return X
    return X.entries @ X.basis.toarray() if X.dense else (X.entries @ X.basis).sorted_indices()


def join_dense(blocks: Iterable[Block], spans: Sequence[slice], rows: int, dtype: str) -> Matrix:
    """The blocks side by side, each in its span of the columns."""
    X = np.zeros((rows, spans[-1].stop), dtype)
    for block, span in zip(blocks, spans, strict=True):
        block.write(X[:, span])
    return X


def join_sparse(blocks: Iterable[Block], shape: tuple[int, int], dtype: str, dense: bool) -> Matrix:
    """The blocks side by side, as CSR or `Factored`. `shape` counts the rows and their entries."""
    rows, entries_per_row = shape
    values, indices = np.empty(shape, dtype), np.empty(shape, np.int32)
    bases, factored = [], False
    width = start = 0
    for block in blocks:
        own = block.indices.reshape(rows, -1)
        basis = sparse.coo_array(block.basis)
        stop = start + own.shape[1]
        values[:, start:stop] = block.values.reshape(own.shape)
        # The index -1 wraps around to the average, which is the last row of the basis.
        indices[:, start:stop] = width + own % basis.shape[0]
        bases.append(basis)
        width += basis.shape[0]
        start = stop
        factored |= isinstance(block, Blend) or basis.shape[0] != basis.shape[1]
    offsets = np.arange(rows + 1) * entries_per_row
    entries = sparse.csr_array((values.ravel(), indices.ravel(), offsets), (rows, width))
    if not factored:
        return entries
    entries.eliminate_zeros()
    return Factored(entries, sparse.csr_array(sparse.block_diag(bases, dtype=dtype)), dense)
