"""Writing a table as CSV, TSV, Parquet or Excel, so that text stays text in a spreadsheet."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd

from pyoptprog.data.read.notation import Notation
from pyoptprog.files import atomic_write

_SHEET_SHAPE = (2**20 - 1, 2**14)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` atomically, in the format that the name of `path` asks for."""
    with atomic_write(path) as file:
        _WRITERS[path.suffix.lower()](frame, file)


def check_destination(path: Path, source: Path) -> None:
    """Refuse a path to which no table can be written, or that would replace `source`."""
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise ValueError(f"cannot write a table to {path}: name a {' or '.join(_WRITERS)} file")
    if path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"writing to {path} would replace the data: choose another --out")


def write_delimited(frame: pd.DataFrame, file: IO[bytes], separator: str = ",") -> None:
    """Write UTF-8 text, with an apostrophe before whatever a spreadsheet would run as a formula."""
    frame = frame.rename(columns=_escape_formula)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        escaped = {cell: _escape_formula(cell) for cell in frame[name].unique()}
        frame[name] = frame[name].map(escaped)
    frame.to_csv(file, sep=separator, index=False, lineterminator="\n")


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    harmless = not cell.strip("+-") or math.isfinite(Notation().number(cell))
    return cell if harmless else f"'{cell}"


def _write_excel(frame: pd.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > _SHEET_SHAPE[0] or frame.shape[1] > _SHEET_SHAPE[1]:
        raise ValueError(f"a table of shape {frame.shape} does not fit a sheet: write a .csv file")
    # After an error, as on a full disk, whatever openpyxl has left open fails again when it is
    # collected, and prints a traceback. So the sheet's temporary file is closed here in any case,
    # and the archive is built in memory.
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    try:
        for row in chain([frame.columns], frame.itertuples(index=False, name=None)):
            sheet.append([_sheet_cell(sheet, value) for value in row])
        sheet.close()
    except IllegalCharacterError as error:
        raise ValueError("a sheet cannot hold control characters: write a .csv file") from error
    finally:
        if not sheet.closed:
            with suppress(OSError, StopIteration):
                sheet.close()
    archive = io.BytesIO()
    book.save(archive)
    file.write(archive.getvalue())


def _sheet_cell(sheet: Any, value: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if pd.isna(value):
        return None
    if not isinstance(value, str) and value not in (math.inf, -math.inf):
        return value
    # openpyxl takes "=..." for a formula and "#N/A" for an error, and has no infinite number.
    cell = WriteOnlyCell(sheet, str(value))
    cell.data_type = "s"
    return cell


_WRITERS: dict[str, Callable[[pd.DataFrame, IO[bytes]], object]] = {
    ".csv": write_delimited,
    ".tsv": partial(write_delimited, separator="\t"),
    ".parquet": partial(pd.DataFrame.to_parquet, index=False),
    ".xlsx": _write_excel,
}
