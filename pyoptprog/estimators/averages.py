"""Sparse inputs in which one entry stands for the average of all of a column's categories."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

Matrix = Any
"""A dense array, a CSR array, or `Averaged`."""


@dataclass(frozen=True)
class Averaged:
    """The matrix `entries @ basis`. Below an identity, `basis` has a row for each average."""

    entries: sparse.csr_array
    basis: sparse.csr_array

    @classmethod
    def of(cls, values: np.ndarray, indices: np.ndarray, averages: sparse.sparray) -> Matrix:
        """Rows with `values` at `indices`. An index past the last column names an average."""
        (rows, count), width = values.shape, averages.shape[1]
        parts = values.ravel(), indices.ravel(), np.arange(rows + 1) * count
        if not averages.nnz:
            return sparse.csr_array(parts, (rows, width))
        basis = sparse.vstack([sparse.eye_array(width), averages], "csr", values.dtype)
        return cls(sparse.csr_array(parts, (rows, width + count)), basis)

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape[0], self.basis.shape[1]

    def __getitem__(self, rows: Any) -> "Averaged":
        return Averaged(self.entries[rows], self.basis)

    def expand(self) -> sparse.csr_array:
        return (self.entries @ self.basis).sorted_indices()


def fold(model: Any, X: Matrix) -> tuple[Any, Matrix]:
    """A model and inputs with the same outputs, and no average left if the program allows it."""
    if not isinstance(X, Averaged):
        return model, X
    prefix, first = model.program_._layers()[0]
    if not first._native:
        return model, X
    # A native program sees its inputs only as B x, so an average is one more column of B.
    folded, B = copy.copy(model), model.params_[f"{prefix}B"]
    folded.params_ = model.params_ | {f"{prefix}B": (X.basis @ B.T).T}
    folded.n_features_in_ = X.entries.shape[1]
    return folded, X.entries
