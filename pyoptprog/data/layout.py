"""Where a table lies among a file's rows: its header, and what is above, beside and below it."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyoptprog.data import notation
from pyoptprog.data.cells import Cells, Table, spell
from pyoptprog.data.names import fold, listed
from pyoptprog.data.options import DataOptions

_TOTALS = {"total", "totals", "grand total", "sum"}


class Grid(NamedTuple):
    """Columns of text, and each row's number and count of cells. A sheet has no `separator`."""

    columns: list[pa.Array]
    numbers: np.ndarray
    lengths: np.ndarray
    separator: str = ""


def arrange(grid: Grid, options: DataOptions, source: str) -> Table:
    """The table in `grid`, without blank rows and with null for an empty cell."""
    word, columns = "line" if grid.separator else "row", grid.columns
    # Each step replaces a column, so that the file's text is never held twice.
    for place, texts in enumerate(columns):
        texts = pc.utf8_trim_whitespace(texts)
        columns[place] = pc.if_else(pc.equal(texts, ""), None, texts)
    filled = np.array([np.asarray(texts.is_valid()) for texts in columns], ndmin=2).T
    rows, top = np.flatnonzero(filled.any(axis=1)), int(options.header is not False)
    body = rows[top : max(len(rows) - (options.skip_footer or 0), 0)]
    if not len(body):
        raise ValueError(f"{source} has {'a header and ' if top and len(rows) else ''}no rows")
    names = [spell(texts[rows[0]].as_py() or "") for texts in columns]
    for place, texts in enumerate(columns):
        columns[place] = pd.arrays.ArrowExtensionArray(texts.take(body))
    where = f"{source}, {word} {grid.numbers[rows[0]]}"
    filled, lengths, numbers = filled[body], grid.lengths[body], grid.numbers[body]
    if top:
        named = np.array(names) != ""
        width = np.flatnonzero(named)[-1] + 1
        # A first column without a name is how pandas and R write row numbers.
        named[max(named.argmax() - 1, 0)] = True
        if 2 * len(wider := numbers[filled[:, ~named].any(axis=1)]) > len(body):
            raise ValueError(
                f"{where}: {listed([name for name in names if name], 3)} does not name every "
                f"column. If it is a title and the header is {word} {wider[0]}, use --set "
                f"data.skip_rows={wider[0] - 1}; if it is data, --set data.header=false; or else "
                "name each column"
            )
    else:
        width = min(np.flatnonzero(filled.any(axis=0))[-1] + 1, int(np.median(lengths)))
        names = [f"column_{place + 1}" if place < width else "" for place in range(len(names))]
    if grid.separator and (misfits := (lengths < width) | filled[:, width:].any(axis=1)).any():
        row = misfits.argmax()
        footer = len(rows) - top - row
        hint = f", or leave out a footer with --set data.skip_footer={footer}"
        raise ValueError(
            f"{source}, line {numbers[row]}: the row has {lengths[row]} cells and the table has "
            f"{width} columns. Check its quotes and its separators ({grid.separator!r})"
            f"{hint if footer < 10 else ''}"
        )
    frame = pd.DataFrame(dict(enumerate(columns)), numbers).set_axis(names, axis=1)
    table = Table(frame, source, word)
    if options.header is None and _resembles_data(table, options.missing):
        raise ValueError(
            f"{where}: {listed(names[:width], 3)} looks like data and not like column names. "
            "Say which it is with --set data.header=false or --set data.header=true"
        )
    return table


def trim(table: Table, options: DataOptions) -> Table:
    """Leave out the columns without a name, and refuse a last row that calls itself a total."""
    frame, where = table.frame, f"{table.name}, {table.row_word}"
    named = [bool(name) for name in frame.columns]
    notes = []
    for place in (place for place, has_name in enumerate(named) if not has_name):
        cells = frame.iloc[:, place].dropna()
        if len(cells) and any(named[:place]):
            raise ValueError(
                f"{where} {cells.index[0]}: {spell(cells.iloc[0])[:60]!r} is in "
                f"column {place + 1}, which has no name in the header: give it one"
            )
        if len(cells):
            notes.append(f"Column {place + 1} has no name, as row numbers do, and is left out.")
    frame = frame.loc[:, named]
    first = frame.iloc[:, 0]
    total = options.skip_footer is None and fold(first.iloc[-1]).rstrip(":") in _TOTALS
    if total and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(
            f"{where} {frame.index[-1]}: {first.iloc[-1]!r} looks like a row of totals. Leave it "
            "out with --set data.skip_footer=1, or keep it with --set data.skip_footer=0"
        )
    return replace(table, frame=frame, notes=notes)


def _resembles_data(table: Table, missing: list[str]) -> bool:
    """Whether the names are like the cells below them."""
    values, words, recurring = [], 0, 0
    for place, name in enumerate(table.names):
        if notation.resemble_numbers([name])[0] or notation.ANY_DATE.fullmatch(name):
            values.append(name)
        elif any(map(str.isalpha, name)) and name.lower() not in notation.NO_NUMBER:
            cells = Cells(table, table.frame.iloc[:, place])
            if name not in missing and cells.kind() in ("number", "date"):
                return False
            words, recurring = words + 1, recurring + (name in cells.words[1])
    # pandas names the columns of an array 0, 1, 2.
    if len(values) > 2 and values == [str(n) for n in range(len(values))]:
        return False
    if not values or recurring or not words:
        return bool(values) or 2 * recurring >= max(words, 1)
    # Columns are also named for years, steps, days or wavelengths, and those come in order.
    numbers = np.array([np.fmax(notation.days(v), notation.Notation().number(v)) for v in values])
    steps, years = np.diff(numbers), all(re.fullmatch(r"(19|20)\d\d", name) for name in values)
    counting = (steps == 1).all() and (len(values) > 1 or values == ["0"])
    return not (years or counting or (len(values) > 4 and abs(np.sign(steps).mean()) == 1))
