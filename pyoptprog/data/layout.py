"""Where a table lies in a file: its header, and what is above, beside and below it."""

from collections.abc import Sequence

import pandas as pd

from pyoptprog.data.cells import spell
from pyoptprog.data.names import fold, listed
from pyoptprog.data.notation import resemble_numbers
from pyoptprog.data.options import DataOptions

# A row that is not blank: its number in the file, and its cells as text.
Row = tuple[int, list[str]]

HEAD_ROWS = 200

_TOTALS = {"total", "totals", "grand total", "sum"}


def read_header(head: Sequence[Row], options: DataOptions, source: str, row_word: str) -> list[str]:
    """The column names, from the first rows of a file. A column without a name has ""."""
    if not head:
        raise ValueError(f"{source} has no rows")
    (line, names), body = head[0], head[1:]
    if options.header is False:
        return [f"column_{place + 1}" for place in range(_width(head))]
    where = f"{source}, {row_word} {line}"
    named = {place for place, name in enumerate(names) if name}
    # A first column without a name is how pandas and R write row numbers.
    named.add(max(min(named) - 1, 0))
    wider = [
        (number, cells)
        for number, cells in body
        if any(cell and place not in named for place, cell in enumerate(cells))
    ]
    if 2 * len(wider) > len(body):
        raise ValueError(
            f"{where}: {listed([name for name in names if name], 3)} does not name every column. "
            f"If it is a title and the header is {row_word} {wider[0][0]}, use "
            f"--set data.skip_rows={wider[0][0] - 1}; otherwise give each column a name"
        )
    if options.header is None and _resembles_data(names, body):
        raise ValueError(
            f"{where}: {listed(names, 3)} looks like data and not like column names. "
            "Say which it is with --set data.header=false or --set data.header=true"
        )
    return names[: _width(head[:1])]


def drop_unnamed(frame: pd.DataFrame, source: str, row_word: str) -> tuple[pd.DataFrame, list[str]]:
    """Leave out the columns without a name, with a note if that loses any cell."""
    named = [bool(name) for name in frame.columns]
    notes = []
    for place in (place for place, has_name in enumerate(named) if not has_name):
        cells = frame.iloc[:, place].dropna().map(spell)
        cells = cells[cells != ""]
        if len(cells) and place > named.index(True):
            raise ValueError(
                f"{source}, {row_word} {cells.index[0]}: {cells.iloc[0][:60]!r} is in "
                f"column {place + 1}, which has no name in the header: give it one"
            )
        if len(cells):
            notes.append(f"Column {place + 1} has no name, as row numbers do, and is left out.")
    return (frame if all(named) else frame.loc[:, named]), notes


def refuse_totals(frame: pd.DataFrame, source: str, row_word: str) -> None:
    """Refuse a last row that calls itself a total, unless rows above it do so too."""
    first = frame.iloc[:, 0]
    if fold(first.iloc[-1]).rstrip(":") in _TOTALS and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(
            f"{source}, {row_word} {frame.index[-1]}: {first.iloc[-1]!r} looks like a row of "
            "totals. Leave it out with --set data.skip_footer=1, or keep it with "
            "--set data.skip_footer=0"
        )


def _width(rows: Sequence[Row]) -> int:
    return 1 + max(place for _, cells in rows for place, cell in enumerate(cells) if cell)


def _resembles_data(names: list[str], body: Sequence[Row]) -> bool:
    numeric = resemble_numbers(names)
    numbers = [name for name, is_number in zip(names, numeric, strict=True) if is_number]
    # pandas names the columns of an array 0, 1, 2.
    if not numbers or (len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]):
        return False
    return all(
        is_number or not name or any(cells[place : place + 1] == [name] for _, cells in body)
        for place, (name, is_number) in enumerate(zip(names, numeric, strict=True))
    )
