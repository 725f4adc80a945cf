"""Facts: checking tuples, and taking them from data frames."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from pyoptprog.logic.columns import headed_layout, names_columns

MAX_ARITY = 3

Object = str | int
Fact = tuple[Any, ...]


def listed_facts(facts: Any) -> list[Fact]:
    """The distinct facts among tuples, or among the rows of a data frame."""
    # Iterating over a frame would give its columns, or their names.
    rows = _frame_rows(facts) if hasattr(type(facts), "columns") else facts
    known = checked_facts((f"facts[{number}]", fact) for number, fact in enumerate(rows))
    if not known:
        raise ValueError("there are no facts to learn from")
    return known


def checked_facts(located: Iterable[tuple[str, Any]], advice: str = "") -> list[Fact]:
    """Return the distinct facts among `(place, fact)` pairs.

    An error names the place, and ends with `advice` if the number of objects is at fault.
    """
    facts: dict[Fact, None] = {}
    first_use: dict[str, tuple[int, str]] = {}
    for place, fact in located:
        ordered = isinstance(fact, Iterable) and not isinstance(fact, str | bytes | Mapping | Set)
        items = list(fact) if ordered else []
        if not 1 <= len(items) - 1 <= MAX_ARITY:
            raise ValueError(
                f"{place}: a fact is a predicate and one to {MAX_ARITY} objects, such as "
                f"('Father', 'ann', 'bo'), not {fact!r}{advice}"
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
                f"{advice}"
            )
        names = (str(name) if isinstance(name, str) else int(name) for name in objects)
        facts[str(predicate), *names] = None
    return list(facts)


def _is_predicate_name(name: Any) -> bool:
    return isinstance(name, str) and name == name.strip() != "" and not set(name) & set(",()")


def _frame_rows(frame: Any) -> Iterable[Fact]:
    if not hasattr(frame, "itertuples"):
        import pyarrow

        if not hasattr(frame, "__arrow_c_stream__"):
            raise TypeError(f"cannot read the rows of a {type(frame).__name__}: collect it first")
        table = pyarrow.table(frame)
        headings = table.column_names
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    else:
        headings, rows = list(map(str, frame.columns)), frame.itertuples(index=False)
    return map(headed_layout(headings).fact, rows) if names_columns(headings, None) else rows
