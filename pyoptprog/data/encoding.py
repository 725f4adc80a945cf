"""From a table's columns to a model's inputs, by plain means, scales and categories."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy import sparse

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells, Table
from pyoptprog.data.matrices import Averaged, Matrix, from_entries
from pyoptprog.data.names import listed
from pyoptprog.data.options import DataOptions
from pyoptprog.programs.arrays import Inputs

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
    scale: float = Field(gt=0)

    @classmethod
    def fit(cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray) -> Self | None:
        """The encoding, or None if the values in `rows` differ by no more than rounding."""
        values = (cells.days if kind == "date" else cells.numbers)(_OTHER_USES)[rows]
        values = values[~np.isnan(values)]
        size = np.abs(values).max(initial=0)
        if size == 0 or np.ptp(values / size) <= 4 * np.finfo(float).eps:
            return None
        # Squares of the values themselves could overflow or vanish.
        values = values / size
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=cells.name, mean=values.mean() * size, scale=scale)

    @property
    def width(self) -> int:
        return 1

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> tuple[Any, Any]:
        """For each cell, which of the column's inputs it sets, and to what."""
        values = cells.days() if self.kind == "date" else cells.numbers()
        empty = np.isnan(values)
        with np.errstate(over="ignore"):
            inputs = np.where(empty, 0, (values - self.mean) / self.scale).astype(dtype)
        if np.isinf(inputs).any():
            cells.refuse(np.isinf(inputs), "is too far from the training values to compute with")
        if empty.any():
            gaps.empty[self.name] = int(empty.sum())
        return 0, inputs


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
        return cls(
            name=cells.name,
            categories=[texts[code] for code in seen],
            shares=(counts[seen] / len(rows)).tolist(),
        )

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> tuple[Any, Any]:
        """As for numbers. An unseen category has the place -1."""
        codes, texts = cells.words
        found = categories.match(texts, self.categories, cells.table.notation)
        if unseen := [text for text, place in zip(texts, found, strict=True) if text and place < 0]:
            gaps.unseen[self.name] = unseen
        if "" in texts:
            gaps.empty[self.name] = int((codes == texts.index("")).sum())
        return found[codes], 1


class TableEncoding(_Stored):
    """What a model knows of its table: how columns become inputs, and what its targets are."""

    # The versions differ only in that 1 was always trained on dense inputs.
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
        inputs = table.columns((n for n in table.names if n not in unused), options.missing)
        while inputs:
            # Popped, so that each column's parsed text is freed before the next is read.
            cells = inputs.pop(0)
            kind = "category" if cells.name in categorical else cells.kind()
            column: Standardised | OneHot | None = None
            if kind == "empty":
                fault = "is empty"
            elif kind != "category":
                column, fault = Standardised.fit(cells, kind, rows), "never varies in training"
            elif not (fault := categories.identifies(cells, rows, cells.name in categorical)):
                column = OneHot.fit(cells, rows)
                notes += categories.lookalike_notes(cells)
            if column:
                columns.append(column)
            else:
                notes.append(f"Column {cells.name!r} {fault}, and is left out.")
        if not columns:
            raise ValueError(
                f"{table.name} has no column to predict {listed(targets)} from. "
                f"{''.join(note + ' ' for note in notes[:3])}If its columns were not told apart, "
                "name their separator with --set data.separator=CHARACTER"
            )
        encoding = cls(
            columns=columns,
            targets=list(targets),
            missing=options.missing,
            dtype=options.dtype or "float64",
        )
        return encoding, notes

    @property
    def width(self) -> int:
        """The number of inputs."""
        return sum(column.width for column in self.columns)

    @property
    def text_columns(self) -> list[str]:
        """The columns whose spelling matters."""
        return [column.name for column in self.columns if isinstance(column, OneHot)]

    def encode(self, table: Table, *, dense: bool = False) -> tuple[Matrix, Gaps]:
        """The inputs for each row of `table`, by column name. They are sparse if mostly zero."""
        found = table.columns((column.name for column in self.columns), self.missing)
        rows, count, width = len(table), len(self.columns), self.width
        dense = dense or width <= max(4 * count, 64)
        limits.check_shape(
            f"{table.name}, with a column for each category,",
            rows,
            width,
            "use fewer rows, or list columns with many categories in data.ignore",
            stored=width if dense else count,
        )
        X = np.zeros((rows, width if dense else count), self.dtype)
        indices = np.zeros((0 if dense else rows, count), np.int32)
        averages = sparse.lil_array((count, width), dtype=self.dtype)
        gaps, start = Gaps(), 0
        for place, column in enumerate(self.columns):
            at, values = column.encode(found.pop(0), self.dtype, gaps)
            span = slice(start, start := start + column.width)
            if dense:
                X[:, span][np.arange(rows), at] = values
            else:
                X[:, place] = values
                indices[:, place] = np.where(at < 0, width + place, span.start + at)
            if isinstance(column, OneHot) and (at < 0).any():
                (X if dense else averages)[at < 0 if dense else place, span] = column.shares
        return X if dense else from_entries(X, indices, averages), gaps

    def inputs(self, frame: Any, *, dense: bool = False) -> Inputs:
        """The inputs for a raw pandas, polars or Arrow table, with a warning of unseen values."""
        if not isinstance(frame, pd.DataFrame) and not hasattr(frame, "to_pandas"):
            raise TypeError(f"give a pandas, polars or Arrow table, not a {type(frame).__name__}")
        frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
        X, gaps = self.encode(Table(frame), dense=dense)
        for note in Gaps(unseen=gaps.unseen).notes("the table"):
            warnings.warn(note, stacklevel=3)
        return X.expand() if isinstance(X, Averaged) else X

    def transform(self, frame: Any) -> np.ndarray:
        """`inputs` as a dense array."""
        return self.inputs(frame, dense=True)

    def to_json(self) -> dict[str, Any]:
        """The encoding as JSON values."""
        return self.model_dump()

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "TableEncoding":
        """The encoding that `to_json` described."""
        return cls.model_validate(values)
