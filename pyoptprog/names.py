"""Matching by name: a table's columns by their headings, and its rows by their index."""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any


def fold(name: object) -> str:
    """A name in a form that ignores letter case, stray spaces and Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def locate(names: Iterable[str], columns: Iterable[object], what: str = "the table") -> list[int]:
    """The position of each name among `columns`, by exact spelling or else by `fold`."""
    return list(_locate(tuple(names), tuple(map(str, columns)), what))


# A served model is asked for the same columns again and again.
@functools.lru_cache(maxsize=64)
def _locate(wanted: tuple[str, ...], spelled: tuple[str, ...], what: str) -> list[int]:
    positions: dict[str, list[int]] = {}
    for at, column in enumerate(spelled):
        positions.setdefault(fold(column), []).append(at)
    if absent := [name for name in wanted if fold(name) not in positions]:
        raise ValueError(f"{what} has no column {listed(absent)}; it has {listed(spelled)}")
    found: dict[str, int] = {}
    for name in wanted:
        alike = positions[fold(name)]
        matches = [at for at in alike if spelled[at] == name] or alike
        if len(matches) > 1:
            raise ValueError(f"{what} has {len(matches)} columns named {name!r}: rename one")
        found[name] = matches[0]
    if len(set(found.values())) < len(found):
        raise ValueError(f"{what} has one column for two of the names {listed(wanted)}")
    return [found[name] for name in wanted]


def column_names(table: Any) -> tuple[str, ...] | None:
    """The headings of a pandas, polars or Arrow table as text, or the name of a series.

    An array has none, and neither has a table whose columns are only numbered from 0.
    """
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            index = getattr(table, attribute)
            labels = index.tolist() if hasattr(index, "tolist") else list(index)
            return None if labels == list(range(len(labels))) else tuple(map(str, labels))
    name = getattr(table, "name", None)
    return (name,) if isinstance(name, str) else None


def select_columns(table: Any, names: Iterable[str] | None, what: str) -> Any:
    """The columns of `table` that have these `names`, in that order.

    If either side has no names, the columns go by position, and `table` is returned as it is.
    """
    given = column_names(table)
    if names is None or given is None or given == (wanted := tuple(names)):
        return table
    positions = locate(wanted, given, what)
    if len(table.shape) == 1:
        return table
    if not hasattr(table, "iloc"):
        return table.select([given[at] for at in positions])
    respelled = {given[at]: name for at, name in zip(positions, wanted, strict=True)}
    return table.iloc[:, positions].rename(columns=respelled)


def select_inputs(model: Any, X: Any) -> Any:
    """The columns of `X` to which the estimator `model` was fitted, in their order at the time."""
    return select_columns(X, getattr(model, "feature_names_in_", None), "X")


def select_targets(y: Any, names: Sequence[str] | None, what: str = "y") -> Any:
    """The columns of `y` in the order of a model's targets. A single target may have any name."""
    single = len(names or ()) == 1 and len(column_names(y) or ()) == 1
    return y if single else select_columns(y, names, what)


def select_entries(values: Any, names: Iterable[str] | None, what: str) -> Any:
    """The entries of a pandas series for `names`, in order. Other `values` are returned as is."""
    if names is None or not hasattr(values, "to_frame") or not hasattr(values, "iloc"):
        return values
    return select_columns(values.to_frame().T, names, what).iloc[0]


def pair_names(given: Sequence[str], names: Sequence[str]) -> list[str]:
    """Reorder `given`, which has a name for each of `names`, to match them.

    A name that is among `names` takes that position. The others fill the remaining ones in order.
    """
    known = {*map(fold, names)}
    old = [name for name in given if fold(name) in known]
    new = (name for name in given if fold(name) not in known)
    taken = dict(zip(locate(old, names, "the model"), old, strict=True))
    if len(taken) < len(old):
        raise ValueError(f"{listed(given)} name a column twice")
    return [taken[at] if at in taken else next(new) for at in range(len(names))]


def check_row_order(**arguments: Any) -> None:
    """Refuse pandas arguments that have the same row labels in different orders.

    Rows are paired by position. Pairing such rows by label would be a guess too: a table that was
    rebuilt from an array is numbered afresh, and its labels then name other rows than they did.
    """
    indexes = [
        (name, value.index.to_flat_index())
        for name, value in arguments.items()
        if hasattr(value, "iloc")
    ]
    for (first, index), (second, other) in combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        # As objects, equal labels of different types compare equal.
        index, other = index.astype(object), other.astype(object)
        if not index.equals(other) and index.isin(other).all() and other.isin(index).all():
            raise ValueError(
                f"the index of {second} has the same labels as that of {first}, in another order. "
                f"To pair the rows by label, pass {second}.loc[{first}.index]. To pair them by "
                f"position, pass {second}.set_axis({first}.index)."
            )


def listed(items: Sequence[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(repr(str(item)[:60]) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
