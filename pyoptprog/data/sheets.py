"""The cells of one sheet of an Excel file."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyoptprog.data import limits
from pyoptprog.data.damage import reading
from pyoptprog.names import fold, listed


@dataclass(frozen=True)
class Uncomputed:
    """A formula for which the file stores no value. `cell` is its address, such as B7."""

    cell: str

    def __str__(self) -> str:
        return f"the formula in {self.cell}"


Rows = dict[int, list[Any]]
"""By the number of each row that is not blank, its values. All are as long, and empty is None."""


def read_sheet(path: Path, wanted: str | None) -> tuple[Rows, str]:
    """The sheet of the name `wanted`, or else the first, and what to call it in a message."""
    with reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(path, size)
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


@contextmanager
def _opened(path: Path, formulas: bool) -> Iterator[Any]:
    """The workbook, in which a cell with a formula gives either that or its stored value."""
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


def _filled_rows(path: Path, sheet: Any) -> Rows:
    rows: Rows = {}
    width = 0
    for number, cells in _cells(path, sheet):
        values = [_value(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        if values:
            rows[number] = values
            width = max(width, len(values))
        if len(rows) * width > limits.MAX_SHEET_CELLS:
            raise ValueError(
                f"{path} has at least {len(rows):,} rows of {width:,} columns, and the limit for "
                f"a sheet is {limits.MAX_SHEET_CELLS:,} cells: save it as CSV"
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


def _replace_formulas(path: Path, title: str, rows: Rows) -> None:
    """Put its stored value in the place of each formula that has one."""
    if not any(isinstance(value, Uncomputed) for values in rows.values() for value in values):
        return
    stored = {}
    with _opened(path, formulas=False) as book:
        for number, cells in _cells(path, book[title]):
            for place, (value, cell) in enumerate(zip(rows.get(number, ()), cells, strict=False)):
                # A formula that gave the empty text has no value either, but it has this type.
                computed = cell.value is not None or cell.data_type == "str"
                if isinstance(value, Uncomputed) and computed:
                    stored[number, place] = _value(cell)
    # XlsxWriter stores 0 for every formula, and leaves the computing to whoever opens the file.
    if all(value == 0 for value in stored.values()) and _asks_for_computing(path):
        return
    for (number, place), value in stored.items():
        rows[number][place] = value


def _asks_for_computing(path: Path) -> bool:
    """Whether the file says that its stored values are not final.

    openpyxl cannot tell, as it takes this attribute to be true wherever it is absent.
    """
    with reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)
