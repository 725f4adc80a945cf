"""Where a table lies in its file: its separator, its header, and what surrounds it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa

from pyoptprog.data import size_caps
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read import dates, notation
from pyoptprog.data.read.delimited import Row
from pyoptprog.data.read.messages import FOR_FILES
from pyoptprog.data.read.table import Cells, Table, spell
from pyoptprog.names import fold, listed

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"
_TOTALS = {"total", "totals", "grand total", "sum"}


def find_separator(all_lines: Iterable[str], options: DataOptions, suffix: str) -> str:
    """The separator that splits the most of a file's first lines into equally many cells."""
    head = islice(filter(str.strip, islice(all_lines, options.skip_rows, None)), 20)
    # Quoted text may hold any separator, and every second piece is inside quotes.
    unquoted = "_".join("".join(head).split('"')[::2])
    lines = unquoted.removesuffix("\n").split("\n")

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(lines) else 0

    best = max(_SEPARATORS, key=agreement)
    # Names have spaces too, so spaces separate only where they align columns or have no rival.
    widths = [len(line.split()) for line in lines]
    padded = sum(bool(re.search(r"[^\s,;|]  +[^\s,;|]", line)) for line in lines)
    aligned = 2 * padded > len(lines) and len(set(widths)) == 1
    numeric = 2 * sum(notation.resemble_numbers(unquoted.split())) > sum(widths)
    unrivalled = not agreement(best) and (numeric or suffix not in (".csv", ".tsv"))
    if min(widths[0], median(widths)) > 1 and (aligned or unrivalled):
        return " "
    if agreement(best):
        return best
    return "\t" if suffix == ".tsv" else ","


def arrange(rows: Iterable[Row], options: DataOptions, source: str, separator: str = "") -> Table:
    """The table in the `rows` of a text file, or of a sheet, which has no `separator`."""
    grid = _gather((row for row in rows if row[0] > options.skip_rows and any(row[1])), source)
    top = 0 if options.header is False else 1
    word = "line" if separator else "row"
    body = grid.iloc[top : max(len(grid) - (options.skip_footer or 0), 0)]
    if body.empty:
        raise ValueError(f"{source} has {'a header and ' if top and len(grid) else ''}no rows")
    where = f"{source}, {word} {grid.index[0]}"
    filled = body.ne("").to_numpy(bool, na_value=False)
    lengths = body.count(axis=1).to_numpy()
    if top:
        names = [spell(name) for name in grid.iloc[0].fillna("")]
        named = np.array(names) != ""
        width = np.flatnonzero(named)[-1] + 1
        # A first column without a name is how pandas and R write row numbers.
        named[max(named.argmax() - 1, 0)] = True
        wider = body.index[filled[:, ~named].any(axis=1)]
        if 2 * len(wider) > len(body):
            raise ValueError(
                f"{where}: {listed([name for name in names if name], 3)} does not name every "
                f"column. If it is a title and the header is {word} {wider[0]}, use "
                f"--set data.skip_rows={wider[0] - 1}; otherwise give each column a name"
            )
    else:
        width = min(np.flatnonzero(filled.any(axis=0))[-1] + 1, int(np.median(lengths)))
        names = [f"column_{at + 1}" if at < width else "" for at in range(grid.shape[1])]
    if separator and (misfits := (lengths < width) | filled[:, width:].any(axis=1)).any():
        row = misfits.argmax()
        footer = len(grid) - top - row
        hint = f", or leave out a footer with --set data.skip_footer={footer}"
        raise ValueError(
            f"{source}, line {body.index[row]}: the row has {lengths[row]} cells and the table has "
            f"{width} columns. Check its quotes and its separators ({separator!r})"
            f"{hint if footer < 10 else ''}"
        )
    body.columns = pd.Index(names)
    # Semicolons are the sign of a country where 1.234 can be a thousand and more.
    style = notation.Notation(".", ".," if separator == ";" else ",")
    table = Table(body, source, word, style, remedies=FOR_FILES)
    if options.header is None and _resembles_data(table, options.missing):
        raise ValueError(
            f"{where}: {listed(names[:width], 3)} looks like data and not like column names. "
            "Say which it is with --set data.header=false or --set data.header=true"
        )
    return table


def trim(table: Table, options: DataOptions, index_name: str) -> Table:
    """Leave out the columns without a name, and refuse a last row that calls itself a total.

    With an `index_name`, a first column that has cells and no name is kept under that one.
    """
    frame, notes = table.frame, []
    if index_name and not frame.columns[0] and frame.iloc[:, 0].dropna().ne("").any():
        frame = frame.set_axis([index_name, *frame.columns[1:]], axis=1)
    where = f"{table.name}, {table.row_word}"
    named = np.array([bool(name) for name in frame.columns])
    for position in np.flatnonzero(~named):
        cells = frame.iloc[:, position].dropna().loc[lambda cells: cells != ""]
        if len(cells) and any(named[:position]):
            raise ValueError(
                f"{where} {cells.index[0]}: {spell(cells.iloc[0])[:60]!r} is in "
                f"column {position + 1}, which has no name in the header: give it one"
            )
        if len(cells):
            notes.append(f"Column {position + 1} has no name, as row numbers do, and is left out.")
    frame = frame.loc[:, named]
    first = frame.iloc[:, 0]
    total = options.skip_footer is None and fold(first.iloc[-1]).rstrip(":") in _TOTALS
    if total and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(
            f"{where} {frame.index[-1]}: {first.iloc[-1]!r} looks like a row of totals. Leave it "
            "out with --set data.skip_footer=1, or keep it with --set data.skip_footer=0"
        )
    return replace(table, frame=frame, notes=notes)


def _gather(rows: Iterator[Row], source: str) -> pd.DataFrame:
    """The rows as Arrow text, which is far smaller than Python's. Short rows end in nulls."""
    blocks = [pa.table({})]
    numbers: list[int] = []
    width = 0
    while batch := dict(islice(rows, 1024)):
        numbers += batch
        width = max(width, *map(len, batch.values()))
        size_caps.check_shape(f"{source}, up to row {numbers[-1]},", len(numbers), width)
        columns = enumerate(zip_longest(*batch.values()))
        blocks.append(pa.table({str(at): pa.array(texts, pa.string()) for at, texts in columns}))
    cells = pa.concat_tables(blocks, promote_options="default")
    return cells.to_pandas(types_mapper=pd.ArrowDtype).set_index(np.array(numbers))


def _resembles_data(table: Table, missing: list[str]) -> bool:
    """Whether the column names are like the cells below them.

    A name that is a number or a date speaks for it, and so does one that recurs in its column. A
    word that is foreign to a column of repeating texts speaks against it.
    """
    values = []
    recurring = foreign = 0
    for position, name in enumerate(table.names):
        cells = Cells(table, table.frame.iloc[:, position])
        period = dates.match_period(name) and cells.kind() == "date"
        if period or dates.ANY_DATE.fullmatch(name) or notation.resemble_numbers([name])[0]:
            values.append(name)
        elif any(map(str.isalpha, name)) and name.lower() not in notation.NO_NUMBER:
            if name not in missing and cells.kind() in ("number", "date"):
                return False
            recurring += name in cells.texts
            # Among texts that seldom repeat, one more new text says nothing.
            foreign += name not in cells.texts and 2 * len(cells.texts) <= len(table)
    if recurring or not values:
        return recurring > 0 and recurring + len(values) >= foreign
    if len(values) == len(list(filter(None, table.names))):
        # pandas names the columns of an array 0, 1, 2.
        return len(values) < 3 or values != [str(n) for n in range(len(values))]
    # Beside a word, columns are also named for years, steps, days or wavelengths, in order.
    steps = np.diff([np.fmax(dates.days(v), notation.Notation().number(v)) for v in values])
    years = all(re.fullmatch(r"(19|20)\d\d", name) for name in values)
    ordered = (steps > 0).all() or (len(values) > 2 and (steps < 0).all())
    counting = len(values) > 1 and (steps == 1).all()
    return not (years or counting or (ordered and (foreign or len(values) > 4)))
