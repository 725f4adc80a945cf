"""Reading a table from a CSV, TSV, Parquet or Excel file."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pyoptprog.data import layout, limits
from pyoptprog.data.cells import TEXT, Table, spell
from pyoptprog.data.delimited import read_delimited
from pyoptprog.data.notation import Notation
from pyoptprog.data.options import DataOptions
from pyoptprog.names import fold, listed

_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".train", ".test", ".trn", ".tst"}


def read_table(path: Path, options: DataOptions) -> Table:
    """Read a table. The cells of a text file or a sheet stay text until a column is used."""
    limits.check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return layout.trim(_read_excel(path, options), options)
    if suffix in (".parquet", ".pq"):
        table = _read_parquet(path, options)
    elif suffix in _TEXT or options.separator:
        table = read_delimited(path, options)
    else:
        raise ValueError(
            f"cannot read {path} as a table: save it as .csv, .tsv, .parquet or .xlsx, or if it "
            "is text, name its separator with --set data.separator=CHARACTER"
        )
    table = layout.trim(table, options)
    return replace(table, notation=_notation(table, options))


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a reader raises: damage surfaces as a dozen exception types."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind} file: {error}") from error


def _read_parquet(path: Path, options: DataOptions) -> Table:
    from pyarrow import parquet

    with _reading(path, "a Parquet"):
        about = parquet.read_metadata(path)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    limits.check_shape(str(path), about.num_rows, about.num_columns)
    limits.check_bytes(path, size)
    with _reading(path, "a Parquet"):
        frame = pd.read_parquet(path)
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame.columns = pd.Index([spell(name) for name in frame.columns])
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame = frame.iloc[: max(len(frame) - (options.skip_footer or 0), 0)]
    if frame.empty:
        raise ValueError(f"{path} has no rows")
    return Table(frame, str(path))


def _read_excel(path: Path, options: DataOptions) -> Table:
    sheet, name = _read_sheet(path, options.sheet)
    notation = _notation(Table(sheet.iloc[options.skip_rows :]), options)

    def written(cell: object) -> str:
        if pd.isna(cell):
            return ""
        text = spell(pd.Timedelta(cell) if type(cell) is timedelta else cell)
        # A stored number among numbers typed as text must be read in their notation.
        return text.replace(".", notation.decimal) if type(cell) is float else text

    rows = ((at + 1, list(map(written, cells))) for at, *cells in sheet.itertuples(name=None))
    return replace(layout.arrange(rows, options, name), notation=notation)


def _read_sheet(path: Path, wanted: str | None) -> tuple[pd.DataFrame, str]:
    """Every cell of one sheet, and what to call that sheet in a message."""
    with _reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(path, size)
    # openpyxl warns of styles and other things that hold no data.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        with _reading(path, "an Excel"):
            book = pd.ExcelFile(path, engine="openpyxl")
        with book:
            titles = book.sheet_names
            chosen = [title for title in titles if wanted is None or fold(title) == fold(wanted)]
            if not chosen:
                raise ValueError(f"{path} has no sheet {wanted!r}; it has {listed(titles)}")
            sheet = book.book[chosen[0]]
            if (sheet.max_row or 1) * (sheet.max_column or 1) > limits.MAX_SHEET_CELLS:
                raise ValueError(
                    f"{path} has {sheet.max_row:,} rows of {sheet.max_column:,} columns, and the "
                    f"limit for a sheet is {limits.MAX_SHEET_CELLS:,} cells: save it as CSV"
                )
            with _reading(path, "an Excel"):
                grid = pd.read_excel(book, chosen[0], header=None, dtype=object, na_filter=False)
    if len(chosen) == 1:
        return grid, str(path)
    return grid, f"{path} (sheet {chosen[0]!r}; --set data.sheet=NAME reads another)"


def _notation(table: Table, options: DataOptions) -> Notation:
    def texts(column: pd.Series) -> pa.Array:
        if column.dtype == TEXT:
            return pa.array(column)
        return pa.array([cell.strip() for cell in column if isinstance(cell, str)], pa.string())

    columns = (texts(column) for _, column in table.frame.items() if column.dtype.kind in "OU")
    return Notation(options.decimal, "") if options.decimal else table.notation.settled(columns)
