"""The constraints under which series add up as a summing matrix says."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from pyoptprog.constraints.blocks import canonical
from pyoptprog.constraints.stated import NamedConstraint
from pyoptprog.names import column_names, listed

Names = Sequence[str] | None


def hierarchy(S: Any) -> LinearConstraint | NamedConstraint:
    """The constraint that each series is its row of `S` times the bottom series.

    `S` has a row for each series and a column for each bottom one, and may be sparse. If it is a
    table whose index or first column names its rows, series are matched by those names. Otherwise
    they are taken in the order of its rows.
    """
    matrix, rows, columns = _read(S)
    width = matrix.shape[1]
    names = list(rows or ())
    bottom = _unit_rows(matrix)
    # Headings that name no row are only labels, if every column has a row of its own.
    if rows and columns and ((bottom < 0).any() or set(rows) & set(columns)):
        places = {name: place for place, name in enumerate(rows)}
        for column, name in enumerate(columns):
            if name in places:
                bottom[column] = _checked_bottom(matrix, places[name], column, name)
            else:
                # A matrix of the aggregates alone names the bottom series by its columns.
                bottom[column] = len(names)
                names.append(name)
    if (bottom < 0).any():
        label = (columns or range(width))[int(bottom.argmin())]
        raise ValueError(
            f"no row of S is the bottom series of its column {label!r}. S needs a row for each "
            "series, with a single 1 for a bottom one. Is it transposed?"
        )
    count = max(len(names), matrix.shape[0])
    sums = np.setdiff1d(np.arange(matrix.shape[0]), bottom)
    selection = sparse.csr_array((np.ones(width), (np.arange(width), bottom)), (width, count))
    A = sparse.eye_array(count, format="csr")[sums] - matrix[sums] @ selection
    if names and set(names) == set(map(str, range(count))):
        # Columns that are numbered in order count as unnamed, and so go by position.
        order = np.argsort([*map(int, names)])
        A, names = A[:, order], [names[place] for place in order]
    return NamedConstraint(A, names, 0, 0) if names else LinearConstraint(A, 0, 0)


def _read(S: Any) -> tuple[sparse.csr_array, Names, Names]:
    """The matrix, and the names of its rows and of its columns."""
    rows = columns = None
    if hasattr(S, "columns"):
        # Tables need pandas, which takes long to import.
        import pandas as pd

        S = S if isinstance(S, pd.DataFrame) else S.to_pandas()
        if S.shape[1] and not pd.api.types.is_numeric_dtype(S.iloc[:, 0].infer_objects()):
            S = S.iloc[:, 1:].set_axis(S.iloc[:, 0].tolist())
        labels = S.index.tolist()
        rows = None if labels == list(range(len(S))) else tuple(map(str, labels))
        columns = column_names(S)
        for names, kind in (rows, "rows"), (columns, "columns"):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"S has several {kind} named {listed(repeated)}: rename them")
        S = S.sparse.to_coo() if hasattr(S, "sparse") else S.to_numpy(na_value=np.nan)
    try:
        matrix = sparse.csr_array(S if sparse.issparse(S) else np.asarray(S, float), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"S must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or not all(matrix.shape):
        raise ValueError(f"S must have rows and columns, and has the shape {matrix.shape}")
    if not np.isfinite(matrix.data).all():
        raise ValueError("S has an empty or infinite entry: write 0 where a series has no part")
    return canonical(matrix), rows, columns


def _unit_rows(matrix: sparse.csr_array) -> np.ndarray:
    """For each column, the last row that has a 1 there and nothing else, or -1."""
    single = np.flatnonzero(np.diff(matrix.indptr) == 1)
    single = single[matrix.data[matrix.indptr[single]] == 1]
    found = np.full(matrix.shape[1], -1)
    np.maximum.at(found, matrix.indices[matrix.indptr[single]], single)
    return found


def _checked_bottom(matrix: sparse.csr_array, row: int, column: int, name: str) -> int:
    entries = slice(*matrix.indptr[row : row + 2])
    if matrix.indices[entries].tolist() != [column] or matrix.data[entries][0] != 1:
        raise ValueError(
            f"{name!r} heads a column of S, so it is a bottom series, and its row must have a 1 in "
            "that column and nothing else. Is S transposed?"
        )
    return row
