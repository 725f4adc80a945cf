"""Reading facts from tab-separated files."""

import unicodedata
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path

from pyoptprog.data.read.delimited import read_lines, split_lines
from pyoptprog.files import StrPath
from pyoptprog.logic import columns
from pyoptprog.logic.facts import MAX_ARITY, Fact, checked_facts

# In a shorter file, a fact that shares no name with the others is nothing unusual.
_MANY_FACTS = 5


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
        object_columns = list(object_columns)
        chosen += object_columns
    for column in chosen:
        if not isinstance(column, Integral) or column < 0:
            raise ValueError(f"predicate_column and object_columns count from 0, not {column!r}")
    lines = dict(_lines(Path(path), predicate_column or 0))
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
    facts = {place: layout.fact(cells) for place, cells in lines.items()}
    advice = ". To leave columns out, use read_facts(path, object_columns=[...])"
    distinct = checked_facts(facts.items(), advice)
    if object_columns is None:
        stated = predicate_column is not None or bool(header)
        _check_predicates(facts, layout.predicate, stated)
    return distinct


def _lines(path: Path, predicate: int) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each line that is not blank, without empty cells at its end."""
    lines = read_lines(path, "utf-8", ": save it as UTF-8")
    uncommented = ("" if line.lstrip().startswith("#") else line for line in lines)
    for number, cells in split_lines(uncommented, "\t", path):
        place = f"{path}, line {number}"
        if set("".join(cells)) & set("\t\n\0"):
            raise ValueError(f"{place}: a cell holds a tab, a null or an unclosed quotation mark")
        while cells and not cells[-1]:
            cells.pop()
        if 0 < len(cells) <= max(predicate, 1):
            raise ValueError(
                f"{place}: expected a predicate and its objects separated by tabs, "
                f"but found {', '.join(map(repr, cells))}. Start any other line with #"
            )
        if cells:
            yield place, [unicodedata.normalize("NFC", cell) for cell in cells]


def _starts_with_header(lines: dict[str, list[str]], predicate: int | None) -> bool:
    """Whether the first line names the columns. If that is unclear, this raises an error."""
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
    if numbered or columns.has_heading(first) or len(rest) >= _MANY_FACTS:
        raise ValueError(
            f"{place}: is {', '.join(map(repr, first))} a header or a fact? "
            "Use read_facts(path, header=True) or header=False"
        )
    return False


def _layout(
    rows: list[list[str]], headings: list[str], predicate: int | None, objects: Sequence[int] | None
) -> columns.Layout:
    """The columns to read. If they are unclear, this raises an error."""
    width = max(map(len, [headings, *rows]))
    layout = columns.headed_layout(headings, predicate, objects)
    if objects is not None:
        if layout.predicate in objects or max(objects) >= width:
            raise ValueError(
                f"object_columns must be among columns 0 to {width - 1} and leave out "
                f"predicate_column={layout.predicate}, not {objects}"
            )
        return layout
    assumed = predicate is None and layout.predicate == 0
    if assumed and width > 3 and columns.counts_rows([row[0] for row in rows], len(rows)):
        raise ValueError(
            "column 0 may hold row numbers. Say where the facts are, with "
            "read_facts(path, predicate_column=..., object_columns=[...])"
        )
    if suspect := columns.suspect_column(rows, headings, layout):
        column, content = suspect
        kept = [at for at in layout.object_columns(width) if at != column]
        raise ValueError(
            f"column {column} may hold {content}. Use read_facts(path, object_columns={kept}) to "
            "leave it out, or list it there too"
        )
    return layout


def _check_predicates(facts: dict[str, Fact], column: int, stated: bool) -> None:
    """Refuse a predicate that is also an object: the only sign of subject, predicate, object."""
    objects = {name for fact in facts.values() for name in fact[1:]}
    for place, (predicate, *_) in facts.items():
        # Predicates and objects that are numbered each count from zero.
        if predicate in objects and not (stated and predicate.isdecimal()):
            raise ValueError(
                f"{place}: {predicate!r} is both a predicate and an object. Use read_facts(path, "
                f"predicate_column=...), and if column {column} is right, object_columns=[...] too"
            )
