"""From a table's columns to a model's inputs, by plain means, scales and categories."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells, Table
from pyoptprog.data.names import listed
from pyoptprog.data.options import DataOptions

_OTHER_USES = "; to use the column otherwise, list it in data.categorical or data.ignore"
# With fewer rows, real categories can all differ by chance.
_ROWS_TO_TELL_IDENTIFIERS = 20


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
    def fit(cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray) -> "Standardised":
        values = (cells.days if kind == "date" else cells.numbers)(_OTHER_USES)[rows]
        values = values[~np.isnan(values)]
        if len(values) == 0 or values.min() == values.max():
            return cls(kind=kind, name=cells.name, mean=values[0] if len(values) else 0, scale=1)
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max()
        values = values / size
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=cells.name, mean=values.mean() * size, scale=scale)

    @property
    def width(self) -> int:
        return 1

    def encode(self, cells: Cells, out: np.ndarray, gaps: Gaps) -> None:
        values = cells.days() if self.kind == "date" else cells.numbers()
        empty = np.isnan(values)
        with np.errstate(over="ignore"):
            inputs = np.where(empty, 0, (values - self.mean) / self.scale).astype(out.dtype)
        if np.isinf(inputs).any():
            cells.refuse(np.isinf(inputs), "is too far from the training values to compute with")
        out[:, 0] = inputs
        if empty.any():
            gaps.empty[self.name] = int(empty.sum())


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
        categories.check_count(cells, "list it in data.ignore")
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

    def encode(self, cells: Cells, out: np.ndarray, gaps: Gaps) -> None:
        codes, texts = cells.words
        found = categories.match(texts, self.categories, cells.table.notation)
        places = found[codes]
        out[np.arange(len(out)), places] = 1
        out[places < 0] = self.shares
        if unseen := [text for text, place in zip(texts, found, strict=True) if text and place < 0]:
            gaps.unseen[self.name] = unseen
        if "" in texts:
            gaps.empty[self.name] = int((codes == texts.index("")).sum())


class TableEncoding(_Stored):
    """What a model knows of its table: how columns become inputs, and what its targets are."""

    format_version: Literal[1] = 1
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
            if kind == "empty":
                notes.append(f"Column {cells.name!r} is empty, and is left out.")
            elif kind != "category":
                columns.append(Standardised.fit(cells, kind, rows))
            else:
                column = OneHot.fit(cells, rows)
                if column.width == len(rows) >= _ROWS_TO_TELL_IDENTIFIERS:
                    notes.append(f"Column {cells.name!r} differs in every row, and is left out.")
                else:
                    columns.append(column)
                    notes += categories.lookalike_notes(cells)
        if not columns:
            raise ValueError(
                f"{table.name} has no column to predict {listed(targets)} from. If its columns "
                "were not told apart, name their separator with --set data.separator=CHARACTER"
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

    def encode(self, table: Table) -> tuple[np.ndarray, Gaps]:
        """The inputs for each row of `table`, whose columns are found by name."""
        found = table.columns((column.name for column in self.columns), self.missing)
        limits.check_shape(
            f"{table.name}, with a column for each category,",
            len(table),
            self.width,
            "use fewer rows, or list columns with many categories in data.ignore",
        )
        X = np.zeros((len(table), self.width), self.dtype)
        gaps, start = Gaps(), 0
        for column in self.columns:
            column.encode(found.pop(0), X[:, start : start + column.width], gaps)
            start += column.width
        return X, gaps

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """The inputs for each row of a raw DataFrame, with a warning of unseen categories."""
        X, gaps = self.encode(Table(frame))
        for note in Gaps(unseen=gaps.unseen).notes("the table"):
            warnings.warn(note, stacklevel=2)
        return X

    def to_json(self) -> dict[str, Any]:
        """The encoding as JSON values."""
        return self.model_dump()

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "TableEncoding":
        """The encoding that `to_json` described."""
        return cls.model_validate(values)
