"""How one column of a table becomes some of a model's inputs."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells
from pyoptprog.data.matrices import Blend, Block, Single
from pyoptprog.names import listed

_OTHER_USES = "; to use the column otherwise, list it in data.categorical or data.ignore"
# No number's first input is larger, however far the number lies from the others.
_REACH = 3
# A category of this many rows learns at a little over two thirds of the full rate.
_FEW_ROWS = 10


@dataclass
class Gaps:
    """By column, how many empty cells were filled, and which values training had not seen."""

    empty: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, list[str]] = field(default_factory=dict)

    def notes(self, rows: str) -> list[str]:
        """The gaps in sentences, about the rows that `rows` names."""
        notes = [
            f"Column {name!r} has unseen categories in {rows}, which count as the average "
            f"category: {listed(values)}."
            for name, values in self.unseen.items()
        ]
        if self.empty:
            counts = [f"{count:,} in {name!r}" for name, count in self.empty.items()]
            more = f" and {len(counts) - 8:,} more columns" if len(counts) > 8 else ""
            notes.append(f"Empty cells filled in {rows}: {', '.join(counts[:8])}{more}.")
        return notes


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Standardised(Stored):
    """Numbers, or dates as days: one input, `(value - mean) / scale`, and 0 for an empty cell.

    From version 3 of the encoding, only a constant column has this code.
    """

    kind: Literal["number", "date"]
    name: str
    mean: float
    # 0 marks a column that never varied in training, whose input is always 0.
    scale: float = Field(ge=0)
    width: ClassVar[int] = 1
    entries: ClassVar[int] = 1

    @classmethod
    def fit(cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray) -> "Standardised":
        values = (cells.days if kind == "date" else cells.numbers)(_OTHER_USES)[rows]
        values = values[~np.isnan(values)]
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max(initial=0)
        values = values / (size or 1)
        if size == 0 or np.ptp(values) <= 4 * np.finfo(float).eps:
            return cls(kind=kind, name=cells.name, mean=values[0] * size if size else 0, scale=0)
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=cells.name, mean=values.mean() * size, scale=scale)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days() if self.kind == "date" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values = self.read(cells)
        empty = np.isnan(values)
        with np.errstate(all="ignore"):
            inputs = np.where(empty | (self.scale == 0), 0, (values - self.mean) / self.scale)
            inputs = inputs.astype(dtype)
        if np.isinf(inputs).any():
            cells.refuse(np.isinf(inputs), "is too far from the training values to compute with")
        if empty.any():
            gaps.empty[self.name] = int(empty.sum())
        return Single(np.zeros(len(inputs), int), inputs, [0.0])

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        """The gradient in each cell, from those in its inputs along the last axis."""
        return np.where(
            np.isnan(self.read(cells)), np.nan, d_inputs[..., 0] / (self.scale or np.inf)
        )

    def rates(self, rows: int, detail: float) -> np.ndarray:
        return np.ones(1)


class Line(Stored):
    """`(value - mean) / scale`, for a value that is first clipped to lie from `low` to `high`."""

    mean: float
    scale: float = Field(gt=0)
    low: float
    high: float


class Ramps(Stored):
    """Numbers, or dates as days, in a code with which a smooth model can follow steps and spikes.

    The first input is `z / sqrt(1 + (z / 3)²)`, for `z = (value - middle) / scale`, which no
    outlier upsets. The `line`, if any, follows a long tail. One more input rises from 0 to 1
    between each two `knots`, less its mean. If `flagged`, the last is 1 for an empty cell, whose
    other inputs are 0.
    """

    kind: Literal["number ramps", "date ramps"]
    name: str
    middle: float
    scale: float = Field(gt=0)
    line: Line | None
    knots: list[float]
    means: list[float]
    flagged: bool

    @model_validator(mode="after")
    def _one_mean_each(self) -> "Ramps":
        if len(self.means) != len(self.knots[1:]) or (np.diff(self.knots) <= 0).any():
            raise ValueError("the knots must rise, with one mean between each two")
        return self

    @classmethod
    def fit(cls, plain: Standardised, values: np.ndarray, flagged: bool, ramps: int) -> "Ramps":
        """The code with up to `ramps` ramps, for the sorted `values` of the column `plain`."""
        quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], method="nearest")
        least, low, middle, high, most = quartiles.tolist()
        # Between the quartiles of a normal distribution lie 1.349 standard deviations.
        scale = max(high / 1.349 - low / 1.349 or plain.scale, float(np.finfo(float).tiny))
        knots, line = _knots(values, ramps if plain.scale else 0), None
        # A trend goes on for half the range of the training values, and a typo does bounded harm.
        ends = least - (most - least) / 2, most + (most - least) / 2
        long_tail = high > low and max(most - middle, middle - least) > 2 * _REACH * scale
        if plain.scale and (len(knots) or long_tail) and math.isfinite(ends[1] - ends[0]):
            line = Line(mean=plain.mean, scale=plain.scale, low=ends[0], high=ends[1])
        return cls(
            kind="date ramps" if plain.kind == "date" else "number ramps",
            name=plain.name,
            middle=middle,
            # Of a constant column, only the empty cells may have an effect.
            scale=scale if plain.scale else np.finfo(float).max,
            line=line,
            knots=knots.tolist(),
            means=[np.interp(values, pair, [0, 1]).mean() for pair in pairwise(knots)],
            flagged=flagged,
        )

    @property
    def _smooth(self) -> int:
        return 2 if self.line else 1

    @property
    def width(self) -> int:
        return self._smooth + len(self.means) + self.flagged

    @property
    def entries(self) -> int:
        return self._smooth + self.flagged + (2 if self.knots else 0)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days() if self.kind == "date ramps" else cells.numbers()

    def standardised(self, cells: Cells) -> Standardised:
        """The plain code of the same column."""
        kind: Literal["number", "date"] = "date" if self.kind == "date ramps" else "number"
        return Standardised.fit(cells, kind, np.arange(len(cells.values)))

    def _angles(self, values: np.ndarray) -> np.ndarray:
        """The first input is 3 times the sine of these, which no value can make overflow."""
        with np.errstate(over="ignore"):
            return np.arctan((values - self.middle) / self.scale / _REACH)

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values, ramps, line = self.read(cells), len(self.means), self.line
        if (empty := np.isnan(values)).any():
            gaps.empty[self.name] = int(empty.sum())
        values = np.where(empty, self.middle, values)
        # Each entry is a place in the basis and a value. The ramps at each knot are its last rows.
        basis = np.eye(self.width)
        entries: list[tuple[Any, np.ndarray]] = [(0, _REACH * np.sin(self._angles(values)))]
        if line:
            entries.append(
                (1, ~empty * (values.clip(line.low, line.high) - line.mean) / line.scale)
            )
        if self.flagged:
            entries.append((self.width - 1, empty))
        if ramps:
            place = np.interp(values, self.knots, np.arange(ramps + 1))
            below = np.minimum(place.astype(int), ramps - 1)
            at_knots = (np.tri(ramps + 1, ramps, -1) - self.means) @ basis[self._smooth :][:ramps]
            basis = np.vstack([basis, at_knots])
            entries.append((self.width + below, ~empty * (below + 1 - place)))
            entries.append((self.width + below + 1, ~empty * (place - below)))
        places = np.column_stack([np.broadcast_to(at, len(values)) for at, _ in entries])
        return Blend(places, np.column_stack([each for _, each in entries]), basis)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        """At a knot, where the slope changes, this is the mean of the two."""
        values, knots = self.read(cells)[:, None], np.array(self.knots)

        def between(low: Any, high: Any) -> np.ndarray:
            return (np.sign(values - low) - np.sign(values - high)) / 2

        slopes = [np.cos(self._angles(values)) ** 3 / self.scale]
        if self.line:
            slopes.append(between(self.line.low, self.line.high) / self.line.scale)
        slopes.append(between(knots[:-1], knots[1:]) / np.diff(knots))
        return (d_inputs[..., : self.width - self.flagged] * np.hstack(slopes)).sum(axis=-1)

    def rates(self, rows: int, detail: float) -> np.ndarray:
        """How fast each input's weights should learn. `detail` is the factor of the ramps."""
        ramp = detail * np.sqrt(16 / max(len(self.means), 16))
        first = [1.5, 1] if self.line else [2]
        return np.r_[first, np.full(len(self.means), ramp), np.ones(int(self.flagged))]


def _knots(values: np.ndarray, ramps: int) -> np.ndarray:
    """Quantiles of the sorted `values`. One that fills a bin gets its neighbours too."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > ramps + 1:
        ranks = np.linspace(0, len(values) - 1, ramps + 1).round()
        places = np.searchsorted(counts.cumsum(), ranks, "right")
        spikes = np.flatnonzero(counts * ramps >= 2 * len(values))
        distinct = distinct[
            np.unique(np.r_[places, spikes - 1, spikes + 1].clip(0, len(counts) - 1))
        ]
    with np.errstate(all="ignore"):
        slopes = 1 / np.diff(distinct)
    # One ramp would only repeat the first input.
    usable = min(ramps, len(slopes)) > 1 and (np.isfinite(slopes) & (slopes > 0)).all()
    return distinct if usable else distinct[:0]


class OneHot(Stored):
    """Text: one input for each category. Any other value gets the categories' training shares."""

    kind: Literal["category"] = "category"
    name: str
    categories: list[str] = Field(min_length=1, max_length=limits.MAX_CATEGORIES)
    shares: list[float]
    entries: ClassVar[int] = 1

    @model_validator(mode="after")
    def _one_share_each(self) -> "OneHot":
        if len(self.shares) != len(self.categories):
            raise ValueError("each category needs one share")
        return self

    @classmethod
    def fit(cls, cells: Cells, rows: np.ndarray) -> "OneHot":
        codes, texts = cells.words
        counts = np.bincount(codes[rows], minlength=len(texts))
        seen = sorted(np.flatnonzero(counts), key=texts.__getitem__)
        shares = (counts[seen] / len(rows)).tolist()
        return cls(name=cells.name, categories=[texts[code] for code in seen], shares=shares)

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        codes, texts = cells.words
        found = categories.match(texts, self.categories, cells.table.notation)
        if unseen := [text for text, place in zip(texts, found, strict=True) if text and place < 0]:
            gaps.unseen[self.name] = unseen
        if "" in texts:
            gaps.empty[self.name] = int((codes == texts.index("")).sum())
        return Single(found[codes], np.ones(len(codes), dtype), self.shares)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        return np.full(d_inputs.shape[:-1], np.nan)

    def rates(self, rows: int, detail: float) -> np.ndarray:
        counts = rows * np.array(self.shares)
        return np.sqrt(counts / (counts + _FEW_ROWS))
