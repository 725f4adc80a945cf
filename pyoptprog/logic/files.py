"""Reading facts from tab-separated files."""

import csv
import unicodedata
from collections.abc import Iterator, Sequence
from numbers import Integral

from pyoptprog.logic import columns
from pyoptprog.logic.facts import MAX_ARITY, Fact, checked_facts
from pyoptprog.storage import StrPath

# In a shorter file, a fact that shares no name with the others is nothing unusual.
_MANY_ROWS = 5


def read_facts(
    path: StrPath,
    *,
    predicate_column: int | None = None,
    object_columns: Sequence[int] | None = None,
    header: bool | None = None,
) -> list[Fact]:
    """Read `(predicate, object, ...)` tuples from a tab-separated UTF-8 file, one on each line.

    Blank lines and lines that start with `#` are skipped. Columns count from zero. Where the file
    leaves an option in doubt, an error says what to pass.

    Parameters
    ----------
    predicate_column : by default the one that the header calls so, or else 0. Pass 1 for subject,
        predicate, object.
    object_columns : the columns of the arguments, in order. By default all the others, and under
        a header such as `tail, relation, head, note`, the head and then the tail.
    header : whether the first line names the columns. By default, if it has well-known headings.
    """
    chosen = [] if predicate_column is None else [predicate_column]
    if object_columns is not None:
        if not 1 <= len(object_columns) <= MAX_ARITY:
            raise ValueError(f"object_columns lists 1 to {MAX_ARITY} columns, not {object_columns}")
        chosen.extend(object_columns := list(object_columns))
    for column in chosen:
        if not isinstance(column, Integral) or column < 0:
            raise ValueError(f"predicate_column and object_columns count from 0, not {column!r}")
    lines = {f"{path}, line {number}": cells for number, cells in _rows(path)}
    for place, cells in lines.items():
        if len(cells) < max(2, (predicate_column or 0) + 1):
            raise ValueError(
                f"{place}: expected a predicate and its objects separated by tabs, "
                f"but found {', '.join(map(repr, cells))}. Start any other line with #"
            )
    if lines and header is None:
        header = _starts_with_header(lines, predicate_column)
    headings = next(iter(lines.values()), []) if header else []
    # Files that were joined repeat their header.
    lines = {place: cells for place, cells in lines.items() if cells != headings}
    if not lines:
        raise ValueError(f"{path} holds no facts")
    try:
        layout = _layout(list(lines.values()), headings, predicate_column, object_columns)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    rows = {place: layout.fact(cells) for place, cells in lines.items()}
    advice = ". To leave columns out, use read_facts(path, object_columns=[...])"
    facts = checked_facts(rows.items(), advice)
    if object_columns is None:
        _check_predicates(
            rows, layout.predicate, stated=predicate_column is not None or bool(header)
        )
    return facts


def _starts_with_header(lines: dict[str, list[str]], predicate: int | None) -> bool:
    place, first = next(iter(lines.items()))
    rest = [cells for cells in lines.values() if cells != first]
    later = {cell for cells in rest for cell in cells}
    if columns.names_columns(first, predicate):
        # `P, s, o` is a fact if its names come again, and so is `ann, relation, bo`.
        recurring = later.intersection(first)
        return not recurring or sum(columns.has_heading([cell]) for cell in first) > len(recurring)
    if not rest or later.intersection(filter(None, first)) or len(first) < max(map(len, rest)):
        return False
    numbered = all(map(str.isdecimal, later)) and not any(map(str.isdecimal, first))
    if numbered or columns.has_heading(first) or len(rest) >= _MANY_ROWS:
        raise ValueError(
            f"{place}: is {', '.join(map(repr, first))} a header or a fact? "
            "Use read_facts(path, header=True) or header=False"
        )
    return False


def _layout(
    rows: list[list[str]], headings: list[str], predicate: int | None, objects: Sequence[int] | None
) -> columns.Layout:
    width = max(map(len, [headings, *rows]))
    layout = columns.headed_layout(headings, predicate, objects)
    if objects is not None:
        if layout.predicate in objects or max(objects) >= width:
            raise ValueError(
                f"object_columns must be among columns 0 to {width - 1} and leave out "
                f"predicate_column={layout.predicate}, not {objects}"
            )
        return layout
    unstated = predicate is None and not layout.predicate and width > 3
    if unstated and columns.counts_rows([row[0] for row in rows], len(rows)):
        raise ValueError(
            "column 0 may hold row numbers. Say where the facts are, with "
            "read_facts(path, predicate_column=..., object_columns=[...])"
        )
    if doubt := columns.doubtful_column(rows, headings, layout):
        column, content = doubt
        every = [at for at in range(width) if at != layout.predicate]
        kept = [at for at in layout.objects or every if at != column]
        raise ValueError(
            f"column {column} may hold {content}. Use read_facts(path, object_columns={kept}) to "
            "leave it out, or list it there too"
        )
    return layout


def _check_predicates(rows: dict[str, Fact], column: int, *, stated: bool) -> None:
    """Subject, predicate, object is as common an order, and would be read with no other sign."""
    objects = {name for fact in rows.values() for name in fact[1:]}
    for place, (predicate, *_) in rows.items():
        # Predicates and objects that are numbered each count from zero.
        if predicate in objects and not (stated and predicate.isdecimal()):
            raise ValueError(
                f"{place}: {predicate!r} is both a predicate and an object. Use read_facts(path, "
                f"predicate_column=...), and if column {column} is right, object_columns=[...] too"
            )


def _rows(path: StrPath) -> Iterator[tuple[int, list[str]]]:
    """Each line that says something, as its number and its cells, less the padding at its end."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    for number, line in enumerate(lines, start=1):
        if line.lstrip().startswith("#"):
            continue
        try:
            row = next(csv.reader([line], delimiter="\t", skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}") from error
        if any(set(cell) & set("\t\n\0") for cell in row):
            raise ValueError(
                f"{path}, line {number}: a cell holds a tab, a null or an unclosed quotation mark"
            )
        cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells
