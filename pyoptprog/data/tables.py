"""Reading a table from a CSV, TSV, Parquet or Excel file."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pyoptprog.data import layout, limits
from pyoptprog.data.cells import NOT_COMPUTED, TEXT, Table, spell
from pyoptprog.data.damage import reading
from pyoptprog.data.delimited import read_delimited
from pyoptprog.data.notation import Notation
from pyoptprog.data.options import DataOptions
from pyoptprog.data.remedies import FOR_FILES
from pyoptprog.data.sheets import Rows, Uncomputed, read_sheet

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


def _read_parquet(path: Path, options: DataOptions) -> Table:
    from pyarrow import parquet

    with reading(path, "a Parquet"):
        about = parquet.read_metadata(path)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    limits.check_shape(str(path), about.num_rows, about.num_columns)
    limits.check_bytes(path, size)
    with reading(path, "a Parquet"):
        frame = pd.read_parquet(path)
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    frame.columns = pd.Index([spell(name) for name in frame.columns])
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame = frame.iloc[: max(len(frame) - (options.skip_footer or 0), 0)]
    if frame.empty:
        raise ValueError(f"{path} has no rows")
    return Table(frame, str(path), remedies=FOR_FILES)


def _read_excel(path: Path, options: DataOptions) -> Table:
    sheet, name = read_sheet(path, options.sheet)
    sheet = {number: cells for number, cells in sheet.items() if number > options.skip_rows}
    notation = _notation(Table(pd.DataFrame(list(sheet.values()), dtype=object)), options)

    def written(cell: object) -> str:
        if cell is None:
            return ""
        text = spell(pd.Timedelta(cell) if type(cell) is timedelta else cell)
        # A stored number among numbers typed as text must be read in their notation.
        return text.replace(".", notation.decimal) if type(cell) is float else text

    rows = ((number, list(map(written, cells))) for number, cells in sheet.items())
    table = layout.arrange(rows, options, name)
    return replace(table, notation=notation, uncomputed=_uncomputed(sheet, table))


def _uncomputed(sheet: Rows, table: Table) -> dict[str, dict[int, str]]:
    """The formulas without a value, as `Table` keeps them. One in the header is refused."""
    found: dict[str, dict[int, str]] = {}
    names, first_row = table.names, table.places[0]
    for number, cells in sheet.items():
        for name, cell in zip(names, cells, strict=False):
            if isinstance(cell, Uncomputed):
                if number < first_row:
                    raise ValueError(f"{table.name}: {cell} {NOT_COMPUTED}")
                found.setdefault(name, {})[number] = cell.cell
    return found


def _notation(table: Table, options: DataOptions) -> Notation:
    def texts(column: pd.Series) -> pa.Array:
        if column.dtype == TEXT:
            return pa.array(column)
        return pa.array([cell.strip() for cell in column if isinstance(cell, str)], pa.string())

    columns = (texts(column) for _, column in table.frame.items() if column.dtype.kind in "OU")
    return Notation(options.decimal, "") if options.decimal else table.notation.settled(columns)
