"""Reading a table from a text, Parquet or Excel file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pyoptprog.data import size_caps
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read import layout
from pyoptprog.data.read.delimited import read_lines, split_lines
from pyoptprog.data.read.excel import cell_text, find_uncomputed, read_sheet
from pyoptprog.data.read.messages import FOR_FILES, NAME_ENCODING, reading
from pyoptprog.data.read.notation import Notation
from pyoptprog.data.read.table import TEXT, Table, spell

_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".train", ".test", ".trn", ".tst"}


def read_table(path: Path, options: DataOptions, index_name: str = "") -> Table:
    """Read a table. The cells of a text file or a sheet stay text until a column is used.

    A first column without a heading is left out, unless it gets an `index_name`.
    """
    size_caps.check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return layout.trim(_read_excel(path, options), options, index_name)
    if suffix in (".parquet", ".pq"):
        table = _read_parquet(path, options)
    elif suffix in _TEXT or options.separator:
        table = _read_text(path, options)
    else:
        raise ValueError(
            f"cannot read {path} as a table: save it as .csv, .tsv, .parquet or .xlsx, or if it "
            "is text, name its separator with --set data.separator=CHARACTER"
        )
    table = layout.trim(table, options, index_name)
    return replace(table, notation=_notation(table, options))


def _read_text(path: Path, options: DataOptions) -> Table:
    lines = partial(read_lines, path, options.encoding, NAME_ENCODING)
    separator = options.separator or layout.find_separator(lines(), options, path.suffix.lower())
    return layout.arrange(split_lines(lines(), separator, path), options, str(path), separator)


def _read_parquet(path: Path, options: DataOptions) -> Table:
    from pyarrow import parquet

    with reading(path, "a Parquet"):
        about = parquet.read_metadata(path)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    size_caps.check_shape(str(path), about.num_rows, about.num_columns)
    size_caps.check_bytes(path, size)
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
    as_text = partial(cell_text, decimal=notation.decimal)
    rows = ((number, list(map(as_text, cells))) for number, cells in sheet.items())
    table = layout.arrange(rows, options, name)
    return replace(table, notation=notation, uncomputed=find_uncomputed(sheet, table))


def _notation(table: Table, options: DataOptions) -> Notation:
    """How the table writes numbers: as the options say, or else as its text cells show."""

    def texts(column: pd.Series) -> pa.Array:
        if column.dtype == TEXT:
            return pa.array(column)
        return pa.array([cell.strip() for cell in column if isinstance(cell, str)], pa.string())

    columns = (texts(column) for _, column in table.frame.items() if column.dtype.kind in "OU")
    return Notation(options.decimal, "") if options.decimal else table.notation.inferred(columns)
