"""Reading a table from a CSV, TSV, Parquet or Excel file."""

import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pyoptprog.data import layout, limits
from pyoptprog.data.cells import Table, spell
from pyoptprog.data.delimited import read_delimited
from pyoptprog.data.names import fold, listed
from pyoptprog.data.notation import Notation
from pyoptprog.data.options import DataOptions


def read_table(path: Path, options: DataOptions, as_text: Collection[str] = ()) -> Table:
    """Read a table. Cells of the columns in `as_text` keep their spelling, as "007" does."""
    limits.check_bytes(path, path.stat().st_size)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt" | ".data":
            table = read_delimited(path, options, as_text)
        case ".xlsx" | ".xlsm":
            table = _read_excel(path, options)
        case ".parquet" | ".pq":
            table = _read_parquet(path, options)
        case _:
            raise ValueError(
                f"cannot read {path} as a table: save it as .csv, .tsv, .parquet or .xlsx"
            )
    if table.frame.empty:
        raise ValueError(f"{table.name} has no rows")
    frame, notes = layout.drop_unnamed(table.frame, table.name, table.row_word)
    if options.skip_footer is None:
        layout.refuse_totals(frame, table.name, table.row_word)
    return replace(table, frame=frame, notes=notes)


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
    head = frame.head(layout.HEAD_ROWS).to_numpy(object).flat
    return Table(frame, str(path), "row", _notation(head, options))


def _read_excel(path: Path, options: DataOptions) -> Table:
    grid, name = _read_sheet(path, options.sheet)
    grid.index = pd.RangeIndex(1, len(grid) + 1)
    grid = grid.map(lambda cell: cell.strip() or None if isinstance(cell, str) else cell)
    grid = grid.iloc[options.skip_rows :].dropna(how="all")
    head = [
        (row, ["" if pd.isna(cell) else spell(cell) for cell in cells])
        for row, *cells in grid.head(layout.HEAD_ROWS).itertuples()
    ]
    names = layout.read_header(head, options, name, "row")
    end = max(len(grid) - (options.skip_footer or 0), 0)
    grid = grid.iloc[0 if options.header is False else 1 : end].infer_objects()
    mixed = grid.select_dtypes(exclude=["number", "bool", "datetime"])
    notation = _notation(mixed.to_numpy(object).flat, options)

    def written(cell: object) -> str:
        # A stored number among numbers typed as text must be read in their notation.
        return spell(cell).replace(".", notation.decimal) if type(cell) is float else spell(cell)

    for place in mixed:
        grid[place] = mixed[place].map(written, na_action="ignore")
    grid.columns = pd.Index(names + [""] * (grid.shape[1] - len(names)))
    return Table(grid, name, "row", notation)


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


def _notation(cells: Iterable[object], options: DataOptions) -> Notation:
    if options.decimal:
        return Notation(options.decimal, "")
    return Notation.infer(cell.strip() for cell in cells if isinstance(cell, str))
