"""Where a table lies among a file's rows: its header, and what is above, beside and below it."""

import re
from array import array
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyoptprog.data import limits, notation
from pyoptprog.data.cells import Cells, Table, spell
from pyoptprog.data.names import fold, listed
from pyoptprog.data.options import DataOptions

# A row's number in its file, and its cells.
Row = tuple[int, list[str]]

_TOTALS = {"total", "totals", "grand total", "sum"}


def arrange(
    rows: Iterable[Row], options: DataOptions, source: str, separator: str | None = None
) -> Table:
    """The table in these rows of a text file, or of a sheet if there is no `separator`."""
    word = "line" if separator else "row"
    grid, lengths = _gather(rows, source, word)
    top = 0 if options.header is False else 1
    end = len(grid) - (options.skip_footer or 0)
    if end <= top:
        raise ValueError(f"{source} has {'a header and ' if top and len(grid) else ''}no rows")
    body, lengths = grid.iloc[top:end], lengths[top:end]
    filled = body.notna().to_numpy()
    if top:
        names = [spell(cell) for cell in grid.iloc[0].fillna("")]
        _refuse_title(names, filled, grid.index, f"{source}, {word}", word)
        width = max(place + 1 for place, name in enumerate(names) if name)
    else:
        width = min(np.flatnonzero(filled.any(axis=0))[-1] + 1, int(np.median(lengths)))
        names = [f"column_{place + 1}" if place < width else "" for place in range(grid.shape[1])]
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
    table = Table(body, source, word)
    if options.header is None and _resembles_data(table, options.missing):
        raise ValueError(
            f"{source}, {word} {grid.index[0]}: {listed(names[:width], 3)} looks like data and not "
            "like column names. Say which it is with --set data.header=false or "
            "--set data.header=true"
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


def _gather(rows: Iterable[Row], source: str, word: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that are not blank, with null for an empty cell, and how many cells each had."""
    numbers, lengths, width = array("q"), array("q"), 0
    parts: list[pa.Table] = []
    batch: list[list[str]] = []

    def pack() -> None:
        # Arrow holds a cell in a fraction of the memory that Python takes.
        columns = (pa.array(cells, pa.string()) for cells in zip_longest(*batch))
        texts = [pc.utf8_trim_whitespace(column) for column in columns]
        texts = [pc.if_else(pc.equal(text, ""), None, text) for text in texts]
        parts.append(pa.table(texts, names=[str(place) for place in range(len(texts))]))
        batch.clear()

    for number, cells in rows:
        if any(map(str.strip, cells)):
            width = max(width, len(cells))
            if len(batch) >= max(2**18 // width, 256):
                limits.check_shape(f"{source}, up to {word} {number},", len(numbers), width)
                pack()
            numbers.append(number)
            lengths.append(len(cells))
            batch.append(cells)
    limits.check_shape(source, len(numbers) - 1, width)
    pack()
    grid = pa.concat_tables(parts, promote_options="default").to_pandas(types_mapper=pd.ArrowDtype)
    return grid.set_index(np.array(numbers)), np.array(lengths)


def _refuse_title(
    names: list[str], filled: np.ndarray, at: pd.Index, where: str, word: str
) -> None:
    named = np.array(names) != ""
    # A first column without a name is how pandas and R write row numbers.
    named[max(named.argmax() - 1, 0)] = True
    wider = filled[:, ~named].any(axis=1)
    if wider.mean() > 0.5:
        header = at[1 + wider.argmax()]
        raise ValueError(
            f"{where} {at[0]}: {listed([name for name in names if name], 3)} does not name every "
            f"column. If it is a title and the header is {word} {header}, use --set data.skip_rows="
            f"{header - 1}; if it is data, --set data.header=false; or else name each column"
        )


def _resembles_data(table: Table, missing: list[str]) -> bool:
    """Whether the names are like the cells below them."""
    values, words, recurring = [], 0, 0
    for place, name in enumerate(table.names):
        if notation.resemble_numbers([name])[0] or notation.resembles_date(name):
            values.append(name)
        elif any(map(str.isalpha, name)) and name.lower() not in notation.NO_NUMBER:
            cells = Cells(table, place)
            if name not in missing and cells.kind() in ("number", "date"):
                return False
            words, recurring = words + 1, recurring + (name in cells.words[1])
    # pandas names the columns of an array 0, 1, 2.
    if len(values) > 2 and values == [str(n) for n in range(len(values))]:
        return False
    if not values or recurring == words:
        return bool(values) or 2 * recurring > words
    # Columns are also named for years, steps, days or wavelengths, and those come in order.
    numbers = np.array([np.fmax(notation.days(v), notation.Notation().number(v)) for v in values])
    steps, years = np.diff(numbers), all(re.fullmatch(r"(19|20)\d\d", name) for name in values)
    counting = (steps == 1).all() and (len(values) > 1 or values == ["0"])
    return not (years or counting or (len(values) > 4 and abs(np.sign(steps).mean()) == 1))
