"""The cells of one sheet of an Excel file."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from pyoptprog.data import size_caps
from pyoptprog.data.read.messages import reading
from pyoptprog.data.read.table import NOT_COMPUTED, Table, spell
from pyoptprog.names import fold, listed


@dataclass(frozen=True)
class Uncomputed:
    """A formula for which the file stores no value. `cell` is its address, such as B7."""

    cell: str

    def __str__(self) -> str:
        return f"the formula in {self.cell}"


Sheet = dict[int, list[Any]]
"""The values of each row that is not blank, by its number. Short rows are padded with None."""


def read_sheet(path: Path, wanted: str | None) -> tuple[Sheet, str]:
    """The sheet named `wanted`, or else the first, and what to call it in a message."""
    with reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    size_caps.check_bytes(path, size)
    with _opened(path, formulas=True) as book:
        titles = [sheet.title for sheet in book.worksheets]
        chosen = [title for title in titles if wanted is None or fold(title) == fold(wanted)]
        if not chosen:
            raise ValueError(f"{path} has no sheet {wanted!r}; it has {listed(titles)}")
        rows = _filled_rows(path, book[chosen[0]])
    _replace_formulas(path, chosen[0], rows)
    if len(chosen) == 1:
        return rows, str(path)
    return rows, f"{path} (sheet {chosen[0]!r}; --set data.sheet=NAME reads another)"


def cell_text(value: object, decimal: str) -> str:
    """A value as text. A stored number gets the `decimal` mark of those that were typed as text."""
    if value is None:
        return ""
    text = spell(pd.Timedelta(value) if type(value) is timedelta else value)
    return text.replace(".", decimal) if type(value) is float else text


def find_uncomputed(sheet: Sheet, table: Table) -> dict[str, dict[int, str]]:
    """The formulas without a value, as `Table` keeps them. One in the header is refused."""
    found: dict[str, dict[int, str]] = {}
    names, first_row = table.names, table.places[0]
    for number, values in sheet.items():
        for name, value in zip(names, values, strict=False):
            if isinstance(value, Uncomputed):
                if number < first_row:
                    raise ValueError(f"{table.name}: {value} {NOT_COMPUTED}")
                found.setdefault(name, {})[number] = value.cell
    return found


@contextmanager
def _opened(path: Path, formulas: bool) -> Iterator[Any]:
    """The open workbook, whose cells give their `formulas` or else their stored values."""
    import openpyxl

    # openpyxl warns of styles and other things that hold no data.
    with warnings.catch_warnings(action="ignore", category=UserWarning), path.open("rb") as file:
        with reading(path, "an Excel"):
            book = openpyxl.load_workbook(
                file, read_only=True, data_only=not formulas, keep_links=False
            )
        with closing(book):
            yield book


def _cells(path: Path, sheet: Any) -> Iterator[tuple[int, Any]]:
    """The number and the cells of each row. The size that a sheet declares is often wrong."""
    sheet.reset_dimensions()
    with reading(path, "an Excel"):
        yield from enumerate(sheet.rows, start=1)


def _filled_rows(path: Path, sheet: Any) -> Sheet:
    rows: Sheet = {}
    width = 0
    for number, cells in _cells(path, sheet):
        values = [_value(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        if values:
            rows[number] = values
            width = max(width, len(values))
        if len(rows) * width > size_caps.MAX_SHEET_CELLS:
            raise ValueError(
                f"{path} has at least {len(rows):,} rows of {width:,} columns, and the limit for "
                f"a sheet is {size_caps.MAX_SHEET_CELLS:,} cells: save it as CSV"
            )
    for values in rows.values():
        values.extend([None] * (width - len(values)))
    return rows


def _value(cell: Any) -> Any:
    """What a cell holds. An error such as #DIV/0! is empty, and a whole number is an integer."""
    if cell.data_type == "f":
        return Uncomputed(cell.coordinate)
    if cell.data_type == "e":
        return None
    whole = isinstance(cell.value, float) and cell.value.is_integer()
    return int(cell.value) if whole else cell.value


def _replace_formulas(path: Path, title: str, rows: Sheet) -> None:
    """Replace each formula by its stored value, if it has one."""
    if not any(isinstance(value, Uncomputed) for values in rows.values() for value in values):
        return
    stored = {}
    with _opened(path, formulas=False) as book:
        for number, cells in _cells(path, book[title]):
            for at, (value, cell) in enumerate(zip(rows.get(number, ()), cells, strict=False)):
                # A formula that gave the empty text has no value either, but it has this type.
                computed = cell.value is not None or cell.data_type == "str"
                if isinstance(value, Uncomputed) and computed:
                    stored[number, at] = _value(cell)
    # XlsxWriter stores 0 for every formula, and leaves the computing to whoever opens the file.
    if all(value == 0 for value in stored.values()) and _asks_for_computing(path):
        return
    for (number, at), value in stored.items():
        rows[number][at] = value


def _asks_for_computing(path: Path) -> bool:
    """Whether the file says that its stored values are not final.

    openpyxl cannot tell, as it takes this attribute to be true wherever it is absent.
    """
    with reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)
