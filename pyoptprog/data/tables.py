"""Reading a table from a CSV, TSV, Parquet or Excel file."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pyoptprog.data import delimited, layout, limits
from pyoptprog.data.cells import Table, spell
from pyoptprog.data.names import fold, listed
from pyoptprog.data.notation import Notation
from pyoptprog.data.options import DataOptions

_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".train", ".test"}


def read_table(path: Path, options: DataOptions) -> Table:
    """Read a table. The cells of a text file or a sheet stay text until a column is used."""
    limits.check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        table = _read_excel(path, options)
    elif suffix in (".parquet", ".pq"):
        table = _read_parquet(path, options)
    elif suffix in _TEXT or options.separator:
        table = _read_text(path, options)
    else:
        raise ValueError(
            f"cannot read {path} as a table: save it as .csv, .tsv, .parquet or .xlsx, or if it "
            "is text, name its separator with --set data.separator=CHARACTER"
        )
    return layout.trim(table, options)


def _read_text(path: Path, options: DataOptions) -> Table:
    separator = options.separator or delimited.find_separator(path, options)
    rows = delimited.read_rows(path, options, separator)
    table = layout.arrange(rows, options, str(path), separator)
    columns = (pa.array(column) for _, column in table.frame.items())
    # Semicolons are the sign of a country where 1.234 can be a thousand and more.
    return replace(table, notation=_notation(columns, options, ".," if separator == ";" else ","))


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
    return Table(frame, str(path), "row", _notation(_texts(frame), options))


def _read_excel(path: Path, options: DataOptions) -> Table:
    grid, name = _read_sheet(path, options.sheet)
    grid = grid.iloc[options.skip_rows :]
    notation = _notation(_texts(grid), options)

    def written(cell: object) -> str:
        text = (
            "" if pd.isna(cell) else spell(pd.Timedelta(cell) if type(cell) is timedelta else cell)
        )
        # A stored number among numbers typed as text must be read in their notation.
        return text.replace(".", notation.decimal) if type(cell) is float else text

    rows = ((row + 1, list(map(written, cells))) for row, *cells in grid.itertuples(name=None))
    return replace(layout.arrange(rows, options, name), notation=notation)


def _read_sheet(path: Path, wanted: str | None) -> tuple[pd.DataFrame, str]:
    """Every cell of one sheet, and what to call that sheet in a message."""
    with _reading(path, "an Excel"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(path, size)
    with warnings.catch_warnings():
        # openpyxl warns of styles and other things that hold no data.
        warnings.filterwarnings("ignore", module="openpyxl")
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


def _texts(frame: pd.DataFrame) -> Iterator[pa.Array]:
    for _, column in frame.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        yield pa.array([cell.strip() for cell in column if isinstance(cell, str)], pa.string())


def _notation(columns: Iterable[pa.Array], options: DataOptions, doubtful: str = ",") -> Notation:
    return Notation(options.decimal, "") if options.decimal else Notation.infer(columns, doubtful)
