"""A table in memory, and the reading of a column's cells as words, numbers or dates."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from pyoptprog.data.read import dates, notation
from pyoptprog.data.read.messages import IN_PYTHON, Remedies
from pyoptprog.data.read.notation import NO_NUMBER, Notation
from pyoptprog.names import locate

TEXT = pd.ArrowDtype(pa.string())
NOT_COMPUTED = "has no stored value: open the file in a spreadsheet program, and save it again"

# A column of mostly numbers holds categories if its other texts reach this count, and this share of
# its distinct values. Fewer could be the ways in which people wrote "no value".
_MANY_TEXTS = 8
_SHARE_OF_TEXTS = 0.05
_MOST_CELLS_AT_ONCE = 4096


@dataclass(frozen=True)
class Table:
    """Cells under column names, with what an error message needs to say where they are.

    The index of `frame` tells a user where to find each row, and `row_word` is what it counts.
    `uncomputed` has the address of each of a sheet's formulas that has no value, by column name and
    row. Such a cell is refused only if it is read.
    """

    frame: pd.DataFrame
    name: str = "the table"
    row_word: str = "row"
    notation: Notation = field(default_factory=Notation)
    notes: Sequence[str] = ()
    remedies: Remedies = IN_PYTHON
    uncomputed: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    # Taking rows copies nothing until a column is read.
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns.tolist()]

    @cached_property
    def dtypes(self) -> list[Any]:
        return self.frame.dtypes.tolist()

    @property
    def is_short(self) -> bool:
        """Whether reading all the `cells` at once is quicker than asking pandas for columns."""
        return self.frame.size <= _MOST_CELLS_AT_ONCE and not self.uncomputed

    @cached_property
    def cells(self) -> np.ndarray:
        """Every cell as a Python object. A whole number stays one, whatever its neighbours are."""
        return self.frame.to_numpy(object)[self.rows]

    def plain_numbers(self, positions: Any) -> np.ndarray:
        """The `cells` of some columns as floats. A column not stored as NumPy's numbers is NaN."""
        types = [self.dtypes[at] for at in positions]
        stored = [isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types]
        return np.where(stored, self.cells[:, positions], np.nan).astype(float)

    @cached_property
    def places(self) -> np.ndarray:
        """Each row's number in its file, or its label in a data frame."""
        return self.frame.index.to_numpy()[self.rows]

    def columns(self, names: Iterable[str], missing: Sequence[str] = ()) -> Iterator["Cells"]:
        """The columns of these names, one at a time. The words in `missing` count as empty."""
        positions = locate(names, self.names, self.name)
        return (Cells(self, self.frame.iloc[:, at].iloc[self.rows], missing) for at in positions)

    def numbers(
        self, names: Sequence[str], missing: Sequence[str] = (), refuse_empty: str = ""
    ) -> np.ndarray:
        """These columns as a matrix. An empty cell is NaN, or the problem `refuse_empty`."""
        if self.is_short and not missing:
            matrix = self.plain_numbers(locate(names, self.names, self.name))
            if np.isfinite(matrix).all():
                return matrix
        matrix = np.empty((len(self), len(names)))
        for column, cells in zip(matrix.T, self.columns(names, missing), strict=True):
            column[:] = cells.numbers()
            if refuse_empty:
                cells.refuse(np.isnan(column), refuse_empty)
        return matrix

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The rows at these positions."""
        return replace(self, rows=np.arange(len(self.frame))[self.rows][rows])

    def with_values(self, columns: Mapping[str, np.ndarray]) -> "Table":
        """The same table, with other values in some named `columns`."""
        table = self.copy()
        frame = table.frame.copy(deep=False)
        for at, values in zip(locate(columns, self.names), columns.values(), strict=True):
            frame.isetitem(at, values)
        return replace(table, frame=frame)

    def copy(self) -> "Table":
        """The same rows, without a reference to the memory of those that were not taken."""
        return replace(self, frame=self.frame.iloc[self.rows], rows=slice(None))


@dataclass(frozen=True)
class Cells:
    """One column of a table."""

    table: Table
    values: pd.Series
    missing: Sequence[str] = ()

    @property
    def name(self) -> str:
        return str(self.values.name)

    @cached_property
    def words(self) -> tuple[np.ndarray, list[str]]:
        """For each cell an index into the column's distinct texts, and those texts."""
        self._check_computed()
        try:
            indices, distinct = pd.factorize(self.values)
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"column {self.name!r} of {self.table.name} holds lists or records: "
                f"split it into columns, or {self.table.remedies.leave_out}"
            ) from error
        texts = ["" if text in self.missing else text for text in map(spell, distinct.tolist())]
        # pandas gives an empty cell the index -1, which then finds this last entry.
        if (indices < 0).any():
            texts.append("")
        merged, distinct = pd.factorize(np.array(texts, object))
        return merged[indices], distinct.tolist()

    @property
    def texts(self) -> list[str]:
        """The column's distinct texts. That of an empty cell is ""."""
        return self.words[1]

    def kind(self) -> Literal["number", "date", "category", "empty"]:
        """What most cells hold. Reading the column as that kind names any cell that differs."""
        if self._cast is not None:
            return "empty" if np.isnan(self.numbers()).all() else "number"
        indices, texts = self.words
        filled = np.array([text.lower() not in NO_NUMBER for text in texts])
        if not filled.any():
            return "empty"
        if isinstance(self.values.dtype, pd.CategoricalDtype):
            return "category"
        counts = np.bincount(indices) * filled

        def prevail(chosen: list[bool]) -> bool:
            """Whether these texts fill half of the cells, or are most of the distinct texts."""
            return 2 * counts[chosen].sum() >= counts.sum() or 2 * sum(chosen) > filled.sum()

        dated = dates.resemble_dates(texts)
        if prevail(dated):
            return "date"
        numeric = notation.resemble_numbers(texts)
        if not prevail(numeric):
            return "category"
        others = np.flatnonzero(filled & ~np.array(numeric) & ~np.array(dated))
        count = sum(not notation.is_qualified_number(texts[index]) for index in others)
        return "category" if count >= max(_MANY_TEXTS, _SHARE_OF_TEXTS * filled.sum()) else "number"

    def numbers(self, remedy: str = "") -> np.ndarray:
        """The cells as float64, with NaN for the empty ones. Durations are in seconds."""
        numbers = self._parse_numbers(remedy) if self._cast is None else self._cast
        if self.missing:
            absent = np.isin(numbers, [Notation().number(word) for word in self.missing])
            numbers = np.where(absent, np.nan, numbers)
        problem = f"is not finite: correct it, or {self.table.remedies.count_as_empty}"
        self.refuse(np.isinf(numbers), problem)
        return numbers

    def days(self, order: dates.Order | None = None, remedy: str = "") -> np.ndarray:
        """The cells as days since 1970, with NaN for the empty ones.

        Without an `order` of day and month, the column's own dates must show it.
        """
        order = order or dates.find_order(self.texts)
        wanted = f"with the {order}" if order else "whose day, month and year are clear"
        problem = f"is not a date {wanted}: {self.table.remedies.convert_dates}"
        return self._parse(partial(dates.days, order=order), problem, remedy)

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """If the mask `wrong` marks any cells, raise an error that names the first."""
        if wrong.any():
            first = int(wrong.argmax())
            raise ValueError(
                f"{self.table.name}, {self.table.row_word} {self.values.index[first]}, "
                f"column {self.name!r}: {spell(self.values.iloc[first])[:60]!r}"
                f"{_and_others(wrong.sum())} {problem}"
            )

    @cached_property
    def _cast(self) -> np.ndarray | None:
        """The numbers, if the whole column converts at once."""
        values = self.values.dt.total_seconds() if self.values.dtype.kind == "m" else self.values
        if values.dtype.kind in "iuf":
            return values.to_numpy(np.float64, na_value=np.nan)
        cast = self.table.notation.cast
        return cast(pa.array(values), self.missing) if values.dtype == TEXT else None

    def _parse_numbers(self, remedy: str) -> np.ndarray:
        indices, texts = self.words
        style = self.table.notation
        if style.ambiguous:
            ambiguous = np.array([style.is_ambiguous(text) for text in texts], bool)[indices]
            problem = "could have a decimal mark or a thousands mark"
            self.refuse(ambiguous, f"{problem}: {self.table.remedies.name_decimal_mark}")
        filled = [text for text in texts if text.lower() not in NO_NUMBER]
        durations = np.isfinite([notation.seconds(text) for text in filled]).sum()
        if 2 * durations > len(filled):
            return self._parse(notation.seconds, "is not a duration: correct it", remedy)
        return self._parse(style.number, "is not a number: correct it", remedy)

    def _parse(self, parse: Callable[[str], float], problem: str, remedy: str) -> np.ndarray:
        """Apply `parse` to each distinct text. It returns NaN for one that it cannot read."""
        indices, texts = self.words
        parsed = np.array([parse(text) for text in texts])
        wrong = np.isnan(parsed)
        wrong[wrong] = [texts[index].lower() not in NO_NUMBER for index in np.flatnonzero(wrong)]
        self.refuse(wrong[indices], f"{problem}, or {self.table.remedies.count_as_empty}{remedy}")
        return parsed[indices]

    def _check_computed(self) -> None:
        addresses = self.table.uncomputed.get(self.name, {})
        if addresses and len(rows := self.values.index.intersection(list(addresses))):
            raise ValueError(
                f"{self.table.name}, column {self.name!r}: the formula in "
                f"{addresses[rows.min()]}{_and_others(len(rows))} {NOT_COMPUTED}"
            )


def as_table(X: Any, names: Sequence[str] | None, by_name: bool = False) -> Table:
    """A data frame or an array as a table.

    With `by_name`, a frame keeps its headings. Otherwise the columns take `names` in order, or are
    called x0, x1 and so on.
    """
    if sparse.issparse(X):
        raise TypeError("a raw table is dense: pass a sparse matrix without encode=True")
    if hasattr(X, "columns"):
        frame = as_frame(X)
    else:
        array = np.asarray(X, None if hasattr(X, "dtype") else object)
        if array.ndim != 2:
            raise ValueError(
                f"a table has rows and columns, and X has the shape {array.shape}: reshape it"
            )
        frame = pd.DataFrame(array).infer_objects()
    if frame.empty:
        raise ValueError(f"X has no cells: its shape is {frame.shape}")
    if by_name:
        return Table(frame)
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(f"X has {frame.shape[1]} columns, and the model takes {len(names)}")
    return Table(frame.set_axis(names or [f"x{j}" for j in range(frame.shape[1])], axis=1))


def as_frame(frame: Any) -> pd.DataFrame:
    """A pandas, polars or Arrow table as a pandas one."""
    frame = frame.to_pandas() if hasattr(type(frame), "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"give a pandas, polars or Arrow table, not a {type(frame).__name__}")
    return frame


def spell(value: object) -> str:
    """A cell as text, without stray spaces. A stored 3.0 is "3", as a spreadsheet shows it."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(int(value)) < 2**53:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip())


def _and_others(count: int) -> str:
    return f" (and {count - 1:,} more)" if count > 1 else ""
