"""Sparse matrices as arguments of `solve_qp`. `xp` is NumPy, PyTorch or JAX's NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class StoredMatrix(NamedTuple):
    """The stored entries of a sparse matrix, or of a batch of them, in arrays of any framework.

    Entries may come in any order. Repeated ones add up, and those outside the matrix are padding.
    """

    values: Any
    """Of shape `(..., entries, 1)`, so that it has as many axes as a dense matrix."""
    coordinates: Any
    """Each entry's row and column, in int32 and of shape `(..., entries, 2)`."""
    shape: tuple[int, ...]
    """Of the matrix itself."""

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def converted(self, convert: Callable[[Any], Any]) -> "StoredMatrix":
        return StoredMatrix(convert(self.values), convert(self.coordinates), self.shape)


def stored_matrix(
    xp: Any, indices: Sequence[Any], values: Any, shape: Sequence[int]
) -> StoredMatrix:
    """The matrix whose distinct entries have `indices` along each axis of `shape`.

    If that has batch axes, every sample gets the entries that any of them has.
    """
    *batch, height, width = shape
    *_, rows, columns = indices
    if batch:
        keys, places = xp.unique(_wide(xp, rows) * width + columns, return_inverse=True)
        rows, columns = keys // width, keys % width
        spread = xp.zeros((*batch, len(keys)), dtype=values.dtype, device="cpu")
        spread[(*indices[:-2], places)] = values
        values = spread
    coordinates = xp.asarray(xp.stack([rows, columns], -1), dtype=xp.int32, device="cpu")
    return StoredMatrix(values[..., None], coordinates, (height, width))


def _wide(xp: Any, indices: Any) -> Any:
    return xp.asarray(indices, dtype=xp.int64, device="cpu")


def dense_matrices(values: np.ndarray, coordinates: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The matrices that flat `values` and `coordinates` store, with a batch axis."""
    values, rows, columns = np.broadcast_arrays(
        *map(np.atleast_2d, (values[..., 0], coordinates[..., 0], coordinates[..., 1]))
    )
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    dense = np.zeros((len(values), math.prod(shape)))
    places = rows.astype(np.int64) * shape[1] + columns
    np.add.at(dense, (np.nonzero(inside)[0], places[inside]), values[inside])
    return dense.reshape(len(values), *shape)
