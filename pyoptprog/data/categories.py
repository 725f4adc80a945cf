"""The distinct values of a text column or of a class label, and finding them again."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pyoptprog.data import limits
from pyoptprog.data.cells import Cells
from pyoptprog.data.notation import Notation
from pyoptprog.names import fold, listed


def check_count(cells: Cells, remedy: str) -> None:
    """Refuse a column with too many distinct values."""
    count = len(cells.words[1])
    if count > limits.MAX_CATEGORIES:
        raise ValueError(
            f"column {cells.name!r} of {cells.table.name} has {count:,} different values, "
            f"and the limit is {limits.MAX_CATEGORIES:,}: {remedy}"
        )


def identifies(cells: Cells, rows: np.ndarray, declared: bool) -> bool:
    """Whether the texts in these rows hardly repeat, or if `declared` categories, never do."""
    codes, texts = cells.words
    counts = np.bincount(codes[rows], minlength=len(texts))[[bool(text) for text in texts]]
    needed = len(rows) if declared else 0.8 * counts.sum()
    # With fewer rows, real categories can all differ by chance.
    return bool(counts.sum() >= 20 and np.count_nonzero(counts) >= needed)


def match(texts: Sequence[str], known: Sequence[str], notation: Notation) -> np.ndarray:
    """The position of each text among `known`, or -1.

    A text that is not there as spelled matches the one known value, if there is just one, that
    differs from it only in letter case or in how a number is written.
    """
    exact = {text: place for place, text in enumerate(known)}
    alike = defaultdict(list)
    for place, text in enumerate(known):
        alike[_likeness(text, Notation())].append(place)

    def find(text: str) -> int:
        if text in exact:
            return exact[text]
        places = alike.get(_likeness(text, notation), [])
        return places[0] if len(places) == 1 else -1

    return np.array([find(text) for text in texts], np.intp)


def lookalike_notes(cells: Cells) -> list[str]:
    """A note on values that may be one value typed in two ways. "Aa" and "aa" can also be two."""
    groups = defaultdict(list)
    for text in filter(None, cells.words[1]):
        groups[_likeness(re.sub(r"(?<=\w)\.$", "", text), cells.table.notation)].append(text)
    alike = [text for group in groups.values() if len(group) > 1 for text in group]
    note = f"Column {cells.name!r} has values that look alike and are kept apart: {listed(alike)}."
    return [note] if alike else []


def _likeness(text: str, notation: Notation) -> str | float:
    number = notation.number(text)
    # Longer codes would lose digits as floats.
    return fold(text) if math.isnan(number) or abs(number) >= 2**53 else number
