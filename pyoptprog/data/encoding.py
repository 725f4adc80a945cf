"""From a table's columns to a model's inputs, with a code for each column."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells, Table
from pyoptprog.data.codes import Gaps, OneHot, Ramps, Sample, Standardised, Stored
from pyoptprog.data.matrices import Matrix, join_dense, join_sparse
from pyoptprog.data.options import DataOptions
from pyoptprog.names import listed, locate

Code = Standardised | Ramps | OneHot

_MOST_RAMPS = 48
_ROWS_PER_RAMP = 16
# In all columns together: the first bounds the time of a row, and the second the memory of a fit.
_RAMPS_IN_A_ROW = 512
_RAMPS_IN_A_TABLE = 2**26
_SMALL_MATRIX = 2**24


class TableEncoding(Stored):
    """What a model knows of its table: how columns become inputs, and what its targets are."""

    # Version 1 has no scale of 0, and was always trained on dense inputs. Version 3 has ramps.
    # Version 4 has the order of day and month, and follows a number beyond its training range.
    format_version: Literal[1, 2, 3, 4] = 4
    columns: list[Annotated[Code, Field(discriminator="kind")]]
    targets: list[str]
    missing: list[str] = []
    dtype: Literal["float32", "float64"] = "float64"
    # For several yes-or-no targets, how each spells no and yes.
    answers: list[list[str]] = Field(default_factory=list)

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: np.ndarray,
        targets: Sequence[str],
        options: DataOptions,
        plain: bool = False,
    ) -> tuple["TableEncoding", list[str]]:
        """Learn an encoding from the rows at positions `rows`, with notes on what it leaves out.

        A `plain` one is of version 2, and only standardises numbers.
        """
        unused = {*targets, *(cells.name for cells in table.columns(options.ignore))}
        categorical = {cells.name for cells in table.columns(options.categorical)}
        columns: list[Code] = []
        notes, numbers = [], []
        for cells in table.columns((n for n in table.names if n not in unused), options.missing):
            kind = "category" if cells.name in categorical else cells.kind()
            if kind == "category":
                categories.check_count(cells, table.remedies.leave_out)
            about = f"Column {cells.name!r}"
            if kind == "empty":
                notes.append(f"{about} is empty, and is left out.")
            elif kind != "category":
                column = Standardised.fit(cells, kind, rows)
                sample = Sample.of(column, column.read(cells)[rows])
                if not plain and len(sample.values) and (column.scale or sample.flagged):
                    numbers.append((len(columns), sample))
                elif not column.scale:
                    notes.append(f"{about} is constant in the training rows, and has no effect.")
                columns.append(column)
            elif categories.identifies(cells, rows, cells.name in categorical):
                notes.append(f"{about} differs in every row, or nearly: left out as an identifier.")
            else:
                columns.append(OneHot.fit(cells, rows))
                notes += categories.lookalike_notes(cells)
        if not columns:
            raise ValueError(
                f"{table.name} has no column to predict {listed(targets)} from. "
                f"{''.join(note + ' ' for note in notes[:3])}If its columns were not told apart, "
                f"{table.remedies.separate_columns}"
            )
        for place, sample in numbers:
            room = min(_RAMPS_IN_A_ROW, _RAMPS_IN_A_TABLE // len(rows)) // len(numbers)
            ramps = min(_MOST_RAMPS, len(rows) // _ROWS_PER_RAMP, room)
            columns[place] = Ramps.fit(sample, ramps, trends=room >= 2)
        encoding = cls(
            format_version=2 if plain else 4,
            columns=columns,
            targets=[*targets],
            missing=options.missing,
            dtype=options.dtype or "float64",
        )
        return encoding, notes

    @property
    def plain(self) -> bool:
        """Whether numbers are only standardised. Such inputs train as an array does."""
        return self.format_version < 3

    @property
    def spans(self) -> list[slice]:
        """Where each column's inputs lie."""
        ends = accumulate((column.width for column in self.columns), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        """The number of inputs."""
        return sum(column.width for column in self.columns)

    def pairs(self, table: Table) -> Iterator[tuple[Code, Cells]]:
        """Each code, with the column of its name."""
        found = table.columns((column.name for column in self.columns), self.missing)
        return zip(self.columns, found, strict=True)

    def rates(self, rows: int, detail: float = 1.0) -> np.ndarray:
        """How fast each input should learn from so many rows. `detail` is the ramps' factor."""
        return np.concatenate([column.rates(rows, detail) for column in self.columns])

    def encode(self, table: Table, *, dense: bool = True) -> tuple[Matrix, Gaps]:
        """The inputs for each row, by column name. Unless `dense`, in the form that is smaller."""
        pairs = self.pairs(table)
        rows, width, entries = len(table), self.width, sum(c.entries for c in self.columns)
        filled = sum(1 if isinstance(c, OneHot) else c.width for c in self.columns)
        full = width <= max(8 * filled, 64)
        # Many rows of ramps are predicted from their factors, and never written out.
        dense = dense or (full and (rows * filled <= _SMALL_MATRIX or filled <= 3 * entries))
        what = f"{table.name}, with a column for each category,"
        limits.check_shape(what, rows, width, stored=width if dense else entries)
        gaps = Gaps()
        blocks = (column.encode(cells, self.dtype, gaps) for column, cells in pairs)
        if dense:
            return join_dense(blocks, self.spans, rows, self.dtype), gaps
        return join_sparse(blocks, (rows, entries), self.dtype, full), gaps

    def wild_rows(self, table: Table) -> np.ndarray:
        """Which rows of a further batch have a wild number, whose inputs are too large to train on.

        A batch that has drifted as a whole has none.
        """
        wild = np.zeros(len(table), bool)
        for column, cells in self.pairs(table):
            if isinstance(column, Ramps):
                wild |= column.strays(cells)
        return wild

    def pull(self, table: Table, dX: np.ndarray, direct: Mapping[str, np.ndarray]) -> np.ndarray:
        """Gradients in the columns of `table`, from `dX` in the inputs. Both are on the last axis.

        `direct` adds those of columns that are also read as they stand. Text, an empty cell and a
        column that is not read have NaN.
        """
        found = dict(direct)
        for (column, cells), span in zip(self.pairs(table), self.spans, strict=True):
            found[column.name] = column.pull(cells, dX[..., span]) + found.get(column.name, 0)
        gradients = np.full((*dX.shape[:-1], len(table.names)), np.nan)
        gradients[..., locate(found, table.names, table.name)] = np.stack([*found.values()], -1)
        return gradients

    def transform(self, frame: Any) -> np.ndarray:
        """The inputs for a raw pandas, polars or Arrow table, with the warnings of `inputs`."""
        return self.inputs(Table(_as_frame(frame)), dense=True)

    def inputs(self, table: Table, dense: bool) -> Matrix:
        """`encode`, with a warning of cells unlike any in training, in place of the gaps."""
        X, gaps = self.encode(table, dense=dense)
        for note in gaps.surprises("the table"):
            warnings.warn(note, stacklevel=3)
        return X

    def to_json(self) -> dict[str, Any]:
        """The encoding as JSON values."""
        return self.model_dump()

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "TableEncoding":
        """The encoding that `to_json` described."""
        return cls.model_validate(values)


def raw_table(X: Any, names: Sequence[str] | None, by_name: bool = False) -> Table:
    """A table or an array, whose columns keep their own names, take `names`, or are numbered."""
    if sparse.issparse(X):
        raise TypeError("a raw table is dense: pass a sparse matrix without encode=True")
    if (
        not hasattr(X, "columns")
        and np.ndim(X := np.asarray(X, None if hasattr(X, "dtype") else object)) != 2
    ):
        raise ValueError(f"a table has rows and columns, and X has the shape {X.shape}: reshape it")
    frame = _as_frame(X) if hasattr(X, "columns") else pd.DataFrame(X).infer_objects()
    if frame.empty:
        raise ValueError(f"X has no cells: its shape is {frame.shape}")
    if by_name:
        return Table(frame)
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(f"X has {frame.shape[1]} columns, and the model takes {len(names)}")
    return Table(frame.set_axis(names or [f"x{j}" for j in range(frame.shape[1])], axis=1))


def _as_frame(frame: Any) -> pd.DataFrame:
    frame = frame.to_pandas() if hasattr(type(frame), "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"give a pandas, polars or Arrow table, not a {type(frame).__name__}")
    return frame
