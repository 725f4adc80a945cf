"""Finding a column by the name that a user gives it."""

import unicodedata
from collections.abc import Iterable, Sequence


def fold(name: object) -> str:
    """What is left of a name without its letter case, stray spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def locate(names: Iterable[str], columns: Iterable[object], what: str = "the table") -> list[int]:
    """The position of each name among `columns`: its exact spelling, or else its folded one."""
    spelled = [str(column) for column in columns]
    places: dict[str, list[int]] = {}
    for place, column in enumerate(spelled):
        places.setdefault(fold(column), []).append(place)
    wanted = list(names)
    if absent := [name for name in wanted if fold(name) not in places]:
        raise ValueError(f"{what} has no column {listed(absent)}; it has {listed(spelled)}")
    found: dict[str, int] = {}
    for name in wanted:
        alike = places[fold(name)]
        matches = [place for place in alike if spelled[place] == name] or alike
        if len(matches) > 1:
            raise ValueError(f"{what} has {len(matches)} columns named {name!r}: rename one")
        found[name] = matches[0]
    if len(set(found.values())) < len(found):
        raise ValueError(f"{what} has one column for two of the names {listed(wanted)}")
    return [found[name] for name in wanted]


def listed(items: Sequence[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(repr(str(item)[:60]) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
