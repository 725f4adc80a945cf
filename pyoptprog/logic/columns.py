"""Which columns of a table of facts hold the predicate and its objects."""

import re
from collections.abc import Sequence
from statistics import mean
from typing import Any, NamedTuple

_PREDICATES = (
    *("predicate", "relation", "relationship", "pred", "rel", "property", "verb", "edge", "link"),
    *("p", "r", "type", "label"),
)
# The headings of a first and a second argument.
_ROLES = (
    *(("subject", "object"), ("subj", "obj"), ("sub", "obj"), ("s", "o"), ("head", "tail")),
    *(("h", "t"), ("source", "target"), ("source", "destination"), ("src", "dst"), ("from", "to")),
    *(("start", "end"), ("first", "second"), ("lhs", "rhs")),
    *((f"{stem}1", f"{stem}2") for stem in ("arg", "argument", "entity", "e", "node", "object")),
)
_REMARKS = {"remark", "remarks", "comment", "comments", "note", "notes", "description"}
_NUMBERING = {"", "unnamed0", "id", "index", "row", "rownumber", "line", "n", "no", "nr", "number"}
# These may be an argument, or say how far a fact holds.
_QUALIFIERS = {"weight", "score", "confidence", "probability", "truth", "label", "source"}


class Layout(NamedTuple):
    """The columns of the predicate and of its objects, which by default are all the others."""

    predicate: int
    objects: Sequence[int] | None = None

    def object_columns(self, width: int) -> Sequence[int]:
        return self.objects or [at for at in range(width) if at != self.predicate]

    def fact(self, cells: Sequence[Any]) -> tuple[Any, ...]:
        chosen = self.predicate, *self.object_columns(len(cells))
        items = [cells[at] if at < len(cells) else "" for at in chosen]
        # A short fact leaves its last cells empty, also where a remark follows them.
        while len(items) > 2 and isinstance(items[-1], str) and not items[-1]:
            items.pop()
        return tuple(items)


def names_columns(cells: Sequence[str], predicate: int | None) -> bool:
    """Whether `cells` are well-known headings, as in `subject, predicate, object`."""
    words = _words(cells)
    at = _predicate_column(words) if predicate is None else predicate
    if at is not None and at < len(words) and words[at] in ("predicate", "relation"):
        return True
    return _predicate_column(words) is not None and _role_columns(words) is not None


def has_heading(cells: Sequence[str]) -> bool:
    """Whether any of `cells` is a word that usually heads a column."""
    known = {*_PREDICATES, *_REMARKS, *(word for pair in _ROLES for word in pair)}
    return any(len(word) > 1 and word in known for word in _words(cells))


def headed_layout(
    headings: Sequence[str], predicate: int | None = None, objects: Sequence[int] | None = None
) -> Layout:
    """The layout that `headings` describe, with the subject first. Given columns override it."""
    words = _words(headings)
    roles = _role_columns(words)
    if predicate is None:
        predicate = _predicate_column(words) or 0
    if roles is None or objects is not None:
        return Layout(predicate, objects)
    if predicate in roles:
        raise ValueError(
            f"column {predicate} is headed {headings[predicate]!r}, so it holds no predicates: "
            "pass their column as predicate_column"
        )
    swapped = dict(zip(sorted(roles), roles, strict=True))
    objects = [
        swapped.get(at, at)
        for at, word in enumerate(words)
        if at != predicate and word not in _REMARKS | _NUMBERING
    ]
    return Layout(predicate, objects)


def suspect_column(
    rows: Sequence[Sequence[str]], headings: Sequence[str], layout: Layout
) -> tuple[int, str] | None:
    """A column that may hold something other than objects, and what that may be."""
    width, words = max(map(len, rows)), _words(headings)
    objects = layout.object_columns(width)
    for at in range(width):
        if at >= len(words) and at not in (layout.predicate, *objects):
            return at, "remarks, since it has no heading"
        if at < len(words) and at in objects and _is_extra(at, words):
            return at, f"no objects, since it is headed {headings[at]!r}"
    # With fewer columns, numbers and phrases are ordinary objects.
    if len(objects) < 3:
        return None
    cells = {at: [row[at] for row in rows if at < len(row) and row[at]] for at in objects}
    for at in objects:
        own = cells[at]
        others = [cell for other in objects if other != at for cell in cells[other]]
        apart = set(own).isdisjoint(others)
        if counts_rows(own, len(rows)) and (apart or (at, layout.predicate) == (0, 2)):
            return at, "row numbers"
        last_and_apart = at == width - 1 and own and others and apart
        if last_and_apart and _mean_words(own) >= _mean_words(others) + 0.5:
            return at, "remarks"
    return None


def counts_rows(cells: Sequence[str], rows: int) -> bool:
    """Whether `cells` number that many rows from zero or one, in any order."""
    numbers = {cell.rstrip(".") for cell in cells}
    return rows > 1 and any(numbers == set(map(str, range(n, n + rows))) for n in (0, 1))


def _words(cells: Sequence[str]) -> list[str]:
    """Headings reduced to bare words: `Head entity`, `head_id` and `?head` all give `head`."""
    bare = (re.sub(r"(?<=\w)[ _](id|name|entity|node|type)$", "", cell.lower()) for cell in cells)
    return [re.sub(r"[\W_]", "", word) for word in bare]


def _predicate_column(words: list[str]) -> int | None:
    return next((words.index(word) for word in _PREDICATES if word in words), None)


def _role_columns(words: list[str]) -> tuple[int, int] | None:
    found = (pair for pair in _ROLES if set(pair) <= set(words))
    return next(((words.index(first), words.index(second)) for first, second in found), None)


def _is_extra(at: int, words: list[str]) -> bool:
    roles = _role_columns(words)
    qualifies = words[at] in _QUALIFIERS and roles is not None and at not in roles
    return qualifies or words[at] in _REMARKS


def _mean_words(cells: Sequence[str]) -> float:
    return mean(len(cell.split()) for cell in cells)
