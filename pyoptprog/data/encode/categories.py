"""Categories: the code of a column of text, and the matching of texts to known values."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pyoptprog.data import size_caps
from pyoptprog.data.encode.code import Code
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Single
from pyoptprog.data.read.notation import Notation
from pyoptprog.data.read.table import Cells
from pyoptprog.names import fold, listed

# A category of this many samples learns at a little over two thirds of the full rate.
_FEW_SAMPLES = 10


class OneHot(Code):
    """Text, as one input for each category. Any other value gets the categories' `shares`."""

    kind: Literal["category"] = "category"
    categories: list[str] = Field(min_length=1, max_length=size_caps.MAX_CATEGORIES)
    shares: list[float]

    @model_validator(mode="after")
    def _one_share_each(self) -> Self:
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @classmethod
    def fit(cls, cells: Cells, rows: np.ndarray) -> Self:
        """The code for the cells at the positions `rows`."""
        indices, texts = cells.words
        counts = np.bincount(indices[rows], minlength=len(texts))
        seen = sorted(np.flatnonzero(counts), key=texts.__getitem__)
        shares = (counts[seen] / len(rows)).tolist()
        return cls(name=cells.name, categories=[texts[index] for index in seen], shares=shares)

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def nonzeros(self) -> int:
        return 1

    def read(self, cells: Cells) -> np.ndarray:
        return cells.words[0]

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Single:
        indices, texts = cells.words
        found = match(texts, self.categories, cells.table.notation)
        if unseen := [text for text, at in zip(texts, found, strict=True) if text and at < 0]:
            gaps.unseen[self.name] = unseen
        if "" in texts:
            count = (indices == texts.index("")).sum()
            gaps.count_empty(self.name, count, expected="" in self.categories)
        return Single(found[indices], np.ones(len(indices), dtype), self.shares)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        return np.full(d_inputs.shape[:-1], np.nan)

    def rates(self, samples: int, ramp_factor: float) -> np.ndarray:
        counts = samples * np.array(self.shares)
        return np.sqrt(counts / (counts + _FEW_SAMPLES))


def check_count(cells: Cells, remedy: str) -> None:
    """Refuse a column with too many distinct values."""
    if len(cells.texts) > size_caps.MAX_CATEGORIES:
        raise ValueError(
            f"column {cells.name!r} of {cells.table.name} has {len(cells.texts):,} different "
            f"values, and the limit is {size_caps.MAX_CATEGORIES:,}: {remedy}"
        )


def is_identifier(cells: Cells, rows: np.ndarray, declared: bool) -> bool:
    """Whether the texts at `rows` hardly repeat. If `declared` categories, they must never do."""
    indices, texts = cells.words
    counts = np.bincount(indices[rows], minlength=len(texts))[[bool(text) for text in texts]]
    needed = len(rows) if declared else 0.8 * counts.sum()
    # With fewer samples, real categories can all differ by chance.
    return bool(counts.sum() >= 20 and np.count_nonzero(counts) >= needed)


def match(texts: Sequence[str], known: Sequence[str], notation: Notation) -> np.ndarray:
    """The position of each text among `known`, or -1.

    A text that is not there as spelled matches the one known value, if there is just one, that
    differs from it only in letter case or in how a number is written.
    """
    exact = {text: position for position, text in enumerate(known)}
    alike = defaultdict(list)
    for position, text in enumerate(known):
        alike[_normal_form(text, Notation())].append(position)

    def find(text: str) -> int:
        if text in exact:
            return exact[text]
        positions = alike.get(_normal_form(text, notation), [])
        return positions[0] if len(positions) == 1 else -1

    return np.array([find(text) for text in texts], np.intp)


def lookalike_notes(cells: Cells) -> list[str]:
    """A note on values that may be one value typed in two ways. "Aa" and "aa" can also be two."""
    groups = defaultdict(list)
    for text in filter(None, cells.texts):
        without_full_stop = re.sub(r"(?<=\w)\.$", "", text)
        groups[_normal_form(without_full_stop, cells.table.notation)].append(text)
    alike = [text for group in groups.values() if len(group) > 1 for text in group]
    note = f"Column {cells.name!r} has values that look alike and are kept apart: {listed(alike)}."
    return [note] if alike else []


def _normal_form(text: str, notation: Notation) -> str | float:
    number = notation.number(text)
    # Longer codes would lose digits as floats.
    return fold(text) if math.isnan(number) or abs(number) >= 2**53 else number
