"""From a table's columns to a model's inputs, by plain means, scales and categories."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy import sparse

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells, Table
from pyoptprog.data.matrices import Block, Matrix, join_dense, join_sparse
from pyoptprog.data.options import DataOptions
from pyoptprog.names import listed, locate

_OTHER_USES = "; to use the column otherwise, list it in data.categorical or data.ignore"


@dataclass
class Gaps:
    """By column, how many empty cells were filled, and which values training had not seen."""

    empty: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, list[str]] = field(default_factory=dict)

    def notes(self, rows: str) -> list[str]:
        """The gaps in sentences, about the rows that `rows` names."""
        notes = [
            f"Column {name!r} has unseen categories in {rows}, which count as the average "
            f"category: {listed(values)}."
            for name, values in self.unseen.items()
        ]
        if self.empty:
            counts = [f"{count:,} in {name!r}" for name, count in self.empty.items()]
            more = f" and {len(counts) - 8:,} more columns" if len(counts) > 8 else ""
            notes.append(f"Empty cells filled in {rows}: {', '.join(counts[:8])}{more}.")
        return notes


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Standardised(_Stored):
    """Numbers, or dates as days: one input, `(value - mean) / scale`, and 0 for an empty cell."""

    kind: Literal["number", "date"]
    name: str
    mean: float
    # 0 marks a column that never varied in training, whose input is always 0.
    scale: float = Field(ge=0)
    width: ClassVar[int] = 1

    @classmethod
    def fit(cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray) -> "Standardised":
        values = (cells.days if kind == "date" else cells.numbers)(_OTHER_USES)[rows]
        values = values[~np.isnan(values)]
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max(initial=0)
        values = values / (size or 1)
        if size == 0 or np.ptp(values) <= 4 * np.finfo(float).eps:
            return cls(kind=kind, name=cells.name, mean=values[0] * size if size else 0, scale=0)
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=cells.name, mean=values.mean() * size, scale=scale)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days() if self.kind == "date" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values = self.read(cells)
        empty = np.isnan(values)
        with np.errstate(all="ignore"):
            inputs = np.where(empty | (self.scale == 0), 0, (values - self.mean) / self.scale)
            inputs = inputs.astype(dtype)
        if np.isinf(inputs).any():
            cells.refuse(np.isinf(inputs), "is too far from the training values to compute with")
        if empty.any():
            gaps.empty[self.name] = int(empty.sum())
        return Block(np.zeros(len(inputs), int), inputs, [0.0])

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        """The gradient in each cell, from those in its inputs along the last axis."""
        return np.where(
            np.isnan(self.read(cells)), np.nan, d_inputs[..., 0] / (self.scale or np.inf)
        )


class OneHot(_Stored):
    """Text: one input for each category. Any other value gets the categories' training shares."""

    kind: Literal["category"] = "category"
    name: str
    categories: list[str] = Field(min_length=1, max_length=limits.MAX_CATEGORIES)
    shares: list[float]

    @model_validator(mode="after")
    def _one_share_each(self) -> "OneHot":
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @classmethod
    def fit(cls, cells: Cells, rows: np.ndarray) -> "OneHot":
        codes, texts = cells.words
        counts = np.bincount(codes[rows], minlength=len(texts))
        seen = sorted(np.flatnonzero(counts), key=texts.__getitem__)
        shares = (counts[seen] / len(rows)).tolist()
        return cls(name=cells.name, categories=[texts[code] for code in seen], shares=shares)

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        codes, texts = cells.words
        found = categories.match(texts, self.categories, cells.table.notation)
        if unseen := [text for text, place in zip(texts, found, strict=True) if text and place < 0]:
            gaps.unseen[self.name] = unseen
        if "" in texts:
            gaps.empty[self.name] = int((codes == texts.index("")).sum())
        return Block(found[codes], np.ones(len(codes), dtype), self.shares)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        return np.full(d_inputs.shape[:-1], np.nan)


class TableEncoding(_Stored):
    """What a model knows of its table: how columns become inputs, and what its targets are."""

    # Version 1 has no scale of 0, and was always trained on dense inputs.
    format_version: Literal[1, 2] = 2
    columns: list[Annotated[Standardised | OneHot, Field(discriminator="kind")]]
    targets: list[str]
    missing: list[str] = []
    dtype: Literal["float32", "float64"] = "float64"

    @classmethod
    def fit(
        cls, table: Table, rows: np.ndarray, targets: Sequence[str], options: DataOptions
    ) -> tuple["TableEncoding", list[str]]:
        """Learn an encoding from the rows at positions `rows`, with notes on what it leaves out."""
        unused = {*targets, *(cells.name for cells in table.columns(options.ignore))}
        categorical = {cells.name for cells in table.columns(options.categorical)}
        columns: list[Standardised | OneHot] = []
        notes = []
        for cells in table.columns((n for n in table.names if n not in unused), options.missing):
            kind = "category" if cells.name in categorical else cells.kind()
            if kind == "category":
                categories.check_count(cells, "list it in data.ignore")
            about = f"Column {cells.name!r}"
            if kind == "empty":
                notes.append(f"{about} is empty, and is left out.")
            elif kind != "category":
                columns.append(column := Standardised.fit(cells, kind, rows))
                if not column.scale:
                    notes.append(f"{about} is constant in the training rows, and has no effect.")
            elif categories.identifies(cells, rows, cells.name in categorical):
                notes.append(f"{about} differs in every row, or nearly: left out as an identifier.")
            else:
                columns.append(OneHot.fit(cells, rows))
                notes += categories.lookalike_notes(cells)
        if not columns:
            raise ValueError(
                f"{table.name} has no column to predict {listed(targets)} from. "
                f"{''.join(note + ' ' for note in notes[:3])}If its columns were not told apart, "
                "name their separator with --set data.separator=CHARACTER"
            )
        dtype = options.dtype or "float64"
        return cls(columns=columns, targets=[*targets], missing=options.missing, dtype=dtype), notes

    @property
    def width(self) -> int:
        """The number of inputs."""
        return sum(column.width for column in self.columns)

    def encode(self, table: Table, *, dense: bool = True) -> tuple[Matrix, Gaps]:
        """The inputs for each row, by column name. Unless `dense`, sparse if mostly zero."""
        found = table.columns((column.name for column in self.columns), self.missing)
        dense = dense or self.width <= max(8 * len(self.columns), 64)
        shape = len(table), self.width if dense else len(self.columns)
        what = f"{table.name}, with a column for each category,"
        limits.check_shape(what, len(table), self.width, stored=shape[1])
        gaps, pairs = Gaps(), zip(self.columns, found, strict=True)
        blocks = (column.encode(cells, self.dtype, gaps) for column, cells in pairs)
        return (join_dense if dense else join_sparse)(blocks, shape, self.dtype), gaps

    def pull(self, table: Table, dX: np.ndarray, direct: Mapping[str, np.ndarray]) -> np.ndarray:
        """Gradients in the columns of `table`, from `dX` in the inputs. Both are on the last axis.

        `direct` adds those of columns that are also read as they stand. Text, an empty cell and a
        column that is not read have NaN.
        """
        found, start = dict(direct), 0
        read = table.columns((column.name for column in self.columns), self.missing)
        for column, cells in zip(self.columns, read, strict=True):
            own = column.pull(cells, dX[..., start : (start := start + column.width)])
            found[column.name] = own + found.get(column.name, 0)
        gradients = np.full((*dX.shape[:-1], len(table.names)), np.nan)
        gradients[..., locate(found, table.names, table.name)] = np.stack([*found.values()], -1)
        return gradients

    def transform(self, frame: Any) -> np.ndarray:
        """The inputs for a raw pandas, polars or Arrow table, with a warning of unseen values."""
        return self.inputs(Table(_as_frame(frame)), dense=True)

    def inputs(self, table: Table, dense: bool) -> Matrix:
        """`encode`, with a warning of unseen values in place of the gaps."""
        X, gaps = self.encode(table, dense=dense)
        for note in Gaps(unseen=gaps.unseen).notes("the table"):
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
