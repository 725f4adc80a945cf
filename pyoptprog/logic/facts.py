"""Facts: checking tuples, and reading them from tab-separated files."""

import csv
import unicodedata
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

from pyoptprog.storage import StrPath

MAX_ARITY = 3

Object = str | int
Fact = tuple[Any, ...]

_HEADINGS = {"predicate", "relation"}


def read_facts(path: StrPath, *, predicate_column: int = 0) -> list[Fact]:
    """Read `(predicate, object, ...)` tuples from a tab-separated UTF-8 file, one on each line.

    `predicate_column` counts from zero: pass 1 for subject, predicate, object. Blank lines and
    lines that start with `#` are skipped. So is a first line that calls that column `predicate`
    or `relation`.
    """
    if predicate_column not in range(MAX_ARITY + 1):
        raise ValueError(f"predicate_column must be 0 to {MAX_ARITY}, not {predicate_column!r}")
    rows = []
    for line, cells in _rows(path):
        place = f"{path}, line {line}"
        if len(cells) < max(2, predicate_column + 1):
            raise ValueError(
                f"{place}: expected a predicate and its objects separated by tabs, "
                f"but found {', '.join(map(repr, cells))}"
            )
        rows.append((place, (cells.pop(predicate_column), *cells)))
    if rows and rows[0][1][0].lower() in _HEADINGS:
        heading = rows[0][1]
        rows = [(place, fact) for place, fact in rows if fact != heading]
    if not rows:
        raise ValueError(f"{path} holds no facts")
    facts = checked_facts(rows)
    # Subject, predicate, object is as common an order, and would be read without any other sign.
    objects = {name for fact in facts for name in fact[1:]}
    for place, (predicate, *_) in rows:
        if predicate in objects:
            raise ValueError(
                f"{place}: {predicate!r} is both a predicate and an object. If the predicates are "
                f"not in column {predicate_column}, use read_facts(path, predicate_column=...)"
            )
    return facts


def checked_facts(located: Iterable[tuple[str, Any]]) -> list[Fact]:
    """Return the distinct facts among `(place, fact)` pairs. An error names the place."""
    facts: dict[Fact, None] = {}
    first_use: dict[str, tuple[int, str]] = {}
    for place, fact in located:
        items = [] if isinstance(fact, str) or not isinstance(fact, Iterable) else list(fact)
        if not 1 <= len(items) - 1 <= MAX_ARITY:
            raise ValueError(
                f"{place}: a fact is a predicate and one to {MAX_ARITY} objects, such as "
                f"('Father', 'ann', 'bo'), not {fact!r}"
            )
        predicate, *objects = items
        if not _is_predicate_name(predicate):
            raise ValueError(
                f"{place}: a predicate's name is text without commas, parentheses or outer "
                f"spaces, not {predicate!r}"
            )
        for name in objects:
            if not isinstance(name, str | Integral) or name == "":
                raise ValueError(f"{place}: an object is a name or an integer, not {name!r}")
        arity, origin = first_use.setdefault(predicate, (len(objects), place))
        if arity != len(objects):
            raise ValueError(
                f"{place}: {predicate} has {len(objects)} arguments here, but {arity} at {origin}"
            )
        plain = (str(name) if isinstance(name, str) else int(name) for name in objects)
        facts[str(predicate), *plain] = None
    return list(facts)


def _is_predicate_name(name: Any) -> bool:
    return isinstance(name, str) and name == name.strip() != "" and not set(name) & set(",()")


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
