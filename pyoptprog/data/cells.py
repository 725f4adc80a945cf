"""A table in memory, and the reading of a column's cells as words, numbers or dates."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from pyoptprog.data import dates, notation
from pyoptprog.data.notation import NO_NUMBER, Notation
from pyoptprog.data.remedies import IN_PYTHON, Remedies
from pyoptprog.names import locate

Kind = Literal["number", "date", "category", "empty"]
TEXT = pd.ArrowDtype(pa.string())
NOT_COMPUTED = "has no stored value: open the file in a spreadsheet program, and save it again"

# Numbers are codes among other codes if the other texts reach this count, and this share of the
# column's distinct values. Fewer could be the ways in which people wrote "no value".
_MANY_TEXTS = 8
_SHARE_OF_TEXTS = 0.05


@dataclass(frozen=True)
class Table:
    """Cells under column names. The index of `frame` is where a user finds each row.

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

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    @property
    def places(self) -> np.ndarray:
        return self.frame.index.to_numpy()[self.rows]

    def columns(self, names: Iterable[str], missing: Sequence[str] = ()) -> Iterator["Cells"]:
        """The columns of these names, one at a time. The words of `missing` count as empty."""
        places = locate(names, self.names, self.name)
        return (Cells(self, self.frame.iloc[:, at].iloc[self.rows], missing) for at in places)

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The rows at these positions."""
        return replace(self, rows=np.arange(len(self.frame))[self.rows][rows])

    def copy(self) -> "Table":
        """The same rows, without a hold on the memory of those that were not taken."""
        return replace(self, frame=self.frame.iloc[self.rows], rows=slice(None))


def spell(value: object) -> str:
    """A cell as text, without stray spaces. A stored 3.0 is "3", as a spreadsheet shows it."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(int(value)) < 2**53:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip())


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
        """A code for each cell, and the distinct texts that the codes index. Empty is ""."""
        self._check_computed()
        try:
            codes, distinct = pd.factorize(self.values)
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"column {self.name!r} of {self.table.name} holds lists or records: "
                f"split it into columns, or {self.table.remedies.leave_out}"
            ) from error
        texts = ["" if text in self.missing else text for text in map(spell, distinct.tolist())]
        # pandas gives an empty cell the code -1, which indexes this last entry.
        if (codes < 0).any():
            texts.append("")
        merged, distinct = pd.factorize(np.array(texts, object))
        return merged[codes], distinct.tolist()

    def kind(self) -> Kind:
        """What most cells hold. Reading the column as that kind names any cell that differs."""
        if self._plain is not None:
            return "empty" if np.isnan(self.numbers()).all() else "number"
        codes, texts = self.words
        filled = np.array([text.lower() not in NO_NUMBER for text in texts])
        if not filled.any():
            return "empty"
        if isinstance(self.values.dtype, pd.CategoricalDtype):
            return "category"
        cells = np.bincount(codes) * filled

        def most(chosen: list[bool]) -> bool:
            return 2 * cells[chosen].sum() >= cells.sum() or 2 * sum(chosen) > filled.sum()

        dated = dates.resemble_dates(texts)
        if most(dated):
            return "date"
        numeric = notation.resemble_numbers(texts)
        if not most(numeric):
            return "category"
        others = np.flatnonzero(filled & ~np.array(numeric) & ~np.array(dated))
        count = sum(not notation.is_qualified_number(texts[code]) for code in others)
        return "category" if count >= max(_MANY_TEXTS, _SHARE_OF_TEXTS * filled.sum()) else "number"

    def numbers(self, remedy: str = "") -> np.ndarray:
        """The cells as float64, with NaN for the empty ones. Durations are in seconds."""
        style, remedies = self.table.notation, self.table.remedies
        numbers = self._plain
        if numbers is None:
            codes, texts = self.words
            if style.doubtful and any(doubts := [style.in_doubt(text) for text in texts]):
                self.refuse(
                    np.array(doubts)[codes],
                    f"could have a decimal mark or a thousands mark: {remedies.name_decimal_mark}",
                )
            filled = [text for text in texts if text.lower() not in NO_NUMBER]
            timed = 2 * np.isfinite(list(map(notation.seconds, filled))).sum() > len(filled)
            parse, what = (notation.seconds, "duration") if timed else (style.number, "number")
            numbers = self._parse(parse, f"is not a {what}: correct it", remedy)
        if self.missing:
            absent = np.isin(numbers, [Notation().number(word) for word in self.missing])
            numbers = np.where(absent, np.nan, numbers)
        if np.isinf(numbers).any():
            self.refuse(
                np.isinf(numbers), f"is not finite: correct it, or {remedies.count_as_empty}"
            )
        return numbers

    def days(self, order: dates.Order | None = None, remedy: str = "") -> np.ndarray:
        """The cells as days since 1970, with NaN for the empty ones.

        Without an `order` of day and month, the column's own dates must show it.
        """
        order = order or dates.find_order(self.words[1])
        wanted = f"with the {order}" if order else "whose day, month and year are clear"
        problem = f"is not a date {wanted}: {self.table.remedies.convert_dates}"
        return self._parse(partial(dates.days, order=order), problem, remedy)

    def refuse(self, wrong: np.ndarray, problem: str) -> NoReturn:
        """Raise an error about the first of the cells that `wrong` marks."""
        first, count = int(wrong.argmax()), int(wrong.sum())
        others = f" (and {count - 1:,} more)" if count > 1 else ""
        raise ValueError(
            f"{self.table.name}, {self.table.row_word} {self.values.index[first]}, "
            f"column {self.name!r}: {spell(self.values.iloc[first])[:60]!r}{others} {problem}"
        )

    @cached_property
    def _plain(self) -> np.ndarray | None:
        """The numbers, if they can be had without looking at each cell."""
        values = self.values.dt.total_seconds() if self.values.dtype.kind == "m" else self.values
        if values.dtype.kind in "iuf":
            return values.to_numpy(np.float64, na_value=np.nan)
        cast = self.table.notation.cast
        return cast(pa.array(values), self.missing) if values.dtype == TEXT else None

    def _parse(self, parse: Callable[[str], float], problem: str, remedy: str) -> np.ndarray:
        codes, texts = self.words
        parsed = np.array([parse(text) for text in texts])
        wrong = np.isnan(parsed)
        wrong[wrong] = [texts[code].lower() not in NO_NUMBER for code in np.flatnonzero(wrong)]
        if wrong.any():
            self.refuse(wrong[codes], f"{problem}, or {self.table.remedies.count_as_empty}{remedy}")
        return parsed[codes]

    def _check_computed(self) -> None:
        addresses = self.table.uncomputed.get(self.name, {})
        if addresses and len(rows := self.values.index.intersection(list(addresses))):
            others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            raise ValueError(
                f"{self.table.name}, column {self.name!r}: the formula in "
                f"{addresses[rows.min()]}{others} {NOT_COMPUTED}"
            )
