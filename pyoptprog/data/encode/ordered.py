"""Ordered categories, which enter a model as their ranks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from pyoptprog.data import size_caps
from pyoptprog.data.encode.categories import match
from pyoptprog.data.encode.code import Code
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Block
from pyoptprog.data.encode.numeric import Ramps, Standardised
from pyoptprog.data.encode.targets import spellings
from pyoptprog.data.read.notation import NO_NUMBER
from pyoptprog.data.read.table import Cells, spell
from pyoptprog.names import listed


class Ordered(Code):
    """Text, as its position among the rising `categories`, which `ranks` encodes as a number.

    Any other value is outside the order, and counts as an empty cell.
    """

    kind: Literal["ordered"] = "ordered"
    categories: list[str] = Field(min_length=1, max_length=size_caps.MAX_CATEGORIES)
    ranks: Annotated[Standardised | Ramps, Field(discriminator="kind")]

    @property
    def width(self) -> int:
        return self.ranks.width

    @property
    def entries(self) -> int:
        return self.ranks.entries

    @property
    def directions(self) -> np.ndarray:
        return self.ranks.directions

    def read(self, cells: Cells) -> np.ndarray:
        return ranked(cells, self.categories).numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        if (unlisted := _unlisted(cells, self.categories)).any():
            gaps.unordered[self.name] = list(compress(cells.texts, unlisted))
        return self.ranks.encode(ranked(cells, self.categories), dtype, gaps)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        return np.full(d_inputs.shape[:-1], np.nan)

    def rates(self, samples: int, ramp_factor: float) -> np.ndarray:
        return self.ranks.rates(samples, ramp_factor)

    def without_ramps(self, cells: Cells) -> Self:
        ranks = self.ranks.without_ramps(ranked(cells, self.categories))
        return self.model_copy(update={"ranks": ranks})


def ranked(cells: Cells, categories: Sequence[str]) -> Cells:
    """The position of each cell among `categories`, which is empty for any other value."""
    indices, texts = cells.words
    positions = match(texts, categories, cells.table.notation)[indices]
    ranks = np.where(positions < 0, np.nan, positions)
    return replace(cells, values=pd.Series(ranks, cells.values.index, name=cells.name), missing=())


def find_order(cells: Cells, stated: Sequence[str] | None) -> list[str]:
    """A column's categories from the lowest up: as `stated`, as typed, or no before yes."""
    dtype = cells.values.dtype
    if stated is None and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        stated = dtype.categories.tolist()
    stated = stated or spellings(cells)
    if not stated:
        raise ValueError(
            f"monotonic_cst names the column {cells.name!r} of {cells.table.name}, whose "
            f"categories have no order: {cells.table.remedies.state_order}"
        )
    categories = [spell(category) for category in stated]
    if len(set(categories)) < len(categories):
        raise ValueError(f"the order of {cells.name!r} has a category twice: {listed(categories)}")
    unlisted = _unlisted(cells, categories)[cells.words[0]]
    cells.refuse(unlisted, f"is not in the column's order, {listed(categories)}")
    return categories


def _unlisted(cells: Cells, categories: Sequence[str]) -> np.ndarray:
    """A mask of the column's texts that are neither among the `categories` nor mean "empty"."""
    is_filled = [text.lower() not in NO_NUMBER for text in cells.texts]
    return (match(cells.texts, categories, cells.table.notation) < 0) & is_filled
