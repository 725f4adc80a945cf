"""How one column of a table becomes some of a model's inputs."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from pyoptprog.data import categories, limits
from pyoptprog.data.cells import Cells
from pyoptprog.data.dates import Order, find_order
from pyoptprog.data.matrices import Blend, Block, Single
from pyoptprog.names import listed

# No training value's first input is larger, however far the value lies from the others.
_REACH = 3
# A value is far from the others if the gap to them is this many times as wide as their range.
_FAR = 3
# At each end of a column, at most one value in so many is wild.
_ROWS_PER_WILD_VALUE = 50
# A category of this many rows learns at a little over two thirds of the full rate.
_FEW_ROWS = 10
_TOO_FAR = "is too far from the training values to compute with"


@dataclass
class Gaps:
    """What encoding a table met, by column.

    `empty` counts the empty cells, and `never_empty` names those of their columns that had none in
    training. `unseen` has the categories that training had not seen, and `far` counts the numbers
    that lie far outside the training range.
    """

    empty: dict[str, int] = field(default_factory=dict)
    never_empty: list[str] = field(default_factory=list)
    unseen: dict[str, list[str]] = field(default_factory=dict)
    far: dict[str, int] = field(default_factory=dict)

    def notes(self, rows: str) -> list[str]:
        """The gaps in sentences, about the rows that `rows` names."""
        notes = self._new_values(rows)
        if self.empty:
            notes.append(f"Empty cells filled in {rows}: {_by_column(self.empty)}.")
        return notes

    def surprises(self, rows: str) -> list[str]:
        """The `notes` on only those cells that are unlike any in training."""
        notes = self._new_values(rows)
        if counts := {name: self.empty[name] for name in self.never_empty}:
            notes.append(
                f"Empty cells in {rows}, where training had none, count as an average value: "
                f"{_by_column(counts)}."
            )
        return notes

    def _new_values(self, rows: str) -> list[str]:
        notes = [
            f"Column {name!r} has unseen categories in {rows}, which count as the average "
            f"category: {listed(values)}."
            for name, values in self.unseen.items()
        ]
        if self.far:
            notes.append(
                f"Values in {rows} lie far outside the training range, and their predictions "
                f"extrapolate: {_by_column(self.far)}."
            )
        return notes


def _by_column(counts: dict[str, int]) -> str:
    texts = [f"{count:,} in {name!r}" for name, count in counts.items()]
    more = f" and {len(texts) - 8:,} more columns" if len(texts) > 8 else ""
    return ", ".join(texts[:8]) + more


class Stored(BaseModel):
    """A part of a model file. A field that a later version of the format added has a default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a pickle of an earlier version the defaults of the fields that it lacks."""
        values = vars(self.model_construct(**state["__dict__"]))
        super().__setstate__(state | {"__dict__": values})


class Standardised(Stored):
    """Numbers, or dates as days: one input, `(value - mean) / scale`, and 0 for an empty cell.

    From version 3 of the encoding, only a constant column has this code. `order` is that of day and
    month in the training table's dates, if they showed one.
    """

    kind: Literal["number", "date"]
    name: str
    mean: float
    # 0 marks a column that never varied in training, whose input is always 0.
    scale: float = Field(ge=0)
    order: Order | None = None
    width: ClassVar[int] = 1
    entries: ClassVar[int] = 1

    @classmethod
    def fit(cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray) -> "Standardised":
        remedies = cells.table.remedies
        remedy = f"; to use the column otherwise, {remedies.read_as_text} or {remedies.leave_out}"
        order = find_order(cells.words[1]) if kind == "date" else None
        values = (cells.days(order, remedy) if kind == "date" else cells.numbers(remedy))[rows]
        return cls.of(cells.name, kind, values, order)

    @classmethod
    def of(
        cls, name: str, kind: Literal["number", "date"], values: np.ndarray, order: Order | None
    ) -> "Standardised":
        """The code for a column that has been read as `values`."""
        values = values[~np.isnan(values)]
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max(initial=0)
        values = values / (size or 1)
        if size == 0 or np.ptp(values) <= 4 * np.finfo(float).eps:
            mean, scale = values[0] * size if size else 0.0, 0.0
        else:
            mean, scale = values.mean() * size, max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=name, mean=mean, scale=scale, order=order)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days(self.order) if self.kind == "date" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values = self.read(cells)
        empty = np.isnan(values)
        with np.errstate(all="ignore"):
            inputs = np.where(empty | (self.scale == 0), 0, (values - self.mean) / self.scale)
            inputs = inputs.astype(dtype)
        if np.isinf(inputs).any():
            cells.refuse(np.isinf(inputs), _TOO_FAR)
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


class Extent(Stored):
    """The range of a column's training values, from `low` to `high`, without its wild ones.

    Wild values are a few that lie far from the rest, as typos and codes such as 9999 do. On a side
    that has some, `floor` or `ceiling` lies halfway to them. Whatever lies past it is taken for
    another of their kind, so that no training row is ever beyond the extent.
    """

    low: float
    high: float
    floor: float | None
    ceiling: float | None

    @model_validator(mode="after")
    def _has_a_width(self) -> "Extent":
        if not 0 < self.width < math.inf:
            raise ValueError("an extent must have a finite width above 0")
        return self

    @classmethod
    def fit(cls, values: np.ndarray) -> "Extent | None":
        """The extent of all of a column's sorted `values`, or None if it has no usable width."""
        high, ceiling = _upper_end(values)
        negated_low, negated_floor = _upper_end(-values[::-1])
        if not np.finfo(float).tiny < high + negated_low < math.inf:
            return None
        floor = None if negated_floor is None else -negated_floor
        return cls(low=-negated_low, high=high, floor=floor, ceiling=ceiling)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def limits(self) -> tuple[float, float]:
        """`floor` and `ceiling`, which are infinite on a side without wild values."""
        floor = -math.inf if self.floor is None else self.floor
        return floor, math.inf if self.ceiling is None else self.ceiling

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value moved into the extent, and its signed distance from there, in widths.

        A wild value stays where it is.
        """
        floor, ceiling = self.limits
        wild = (values < floor) | (values > ceiling)
        inside = np.where(wild, values, values.clip(self.low, self.high))
        with np.errstate(over="ignore"):
            return inside, (values - inside) / self.width


def _upper_end(values: np.ndarray) -> tuple[float, float | None]:
    """The last of the sorted `values` that is not wild, and the point halfway to any next one."""
    most_wild = max(len(values) // _ROWS_PER_WILD_VALUE, 1)
    if len(values) >= 20 and values[most_wild] < values[-most_wild - 1]:
        tail = values[-most_wild - 1 :]
        with np.errstate(over="ignore"):
            before_gap = np.flatnonzero(np.diff(tail) > _FAR * (tail[:-1] - values[most_wild]))
        if len(before_gap):
            last, first_wild = tail[before_gap[0] :][:2].tolist()
            return last, last / 2 + first_wild / 2
    return float(values[-1]), None


class Sample(NamedTuple):
    """What `Ramps.fit` needs to know of a column, in bounded memory.

    `values` are evenly spaced ones of the sorted training values, from end to end. `flagged` says
    whether any training cell is empty.
    """

    plain: Standardised
    values: np.ndarray
    flagged: bool
    extent: Extent | None

    @classmethod
    def of(cls, plain: Standardised, values: np.ndarray) -> "Sample":
        """The sample of a column whose plain code is `plain`, from all its training `values`."""
        filled = np.sort(values[~np.isnan(values)])
        places = np.linspace(0, len(filled) - 1, min(len(filled), 20_000)).round().astype(int)
        extent = Extent.fit(filled) if plain.scale else None
        return cls(plain, filled[places], len(filled) < len(values), extent)


class Ramps(Stored):
    """Numbers, or dates as days, in a code with which a smooth model can follow steps and spikes.

    The first input is `z / sqrt(1 + (z / 3)²)`, for `z = (value - middle) / scale`, which no
    outlier upsets. The `line`, if any, follows a long tail. One more input rises from 0 to 1
    between each two `knots`, less its mean. If `flagged`, the last is 1 for an empty cell, whose
    other inputs are 0.

    Beyond the `extent`, the ramps stay as they are at its nearer end. The first input and the line
    go on straight, each with its mean slope over the extent. If `has_trends`, two *trend inputs*
    follow the ramps: how far the value lies below the extent, and how far above, in its widths.
    They are 0 in every training row, so an estimator can set their weights after training.
    Version 3 of the encoding has no extent.
    """

    kind: Literal["number ramps", "date ramps"]
    name: str
    middle: float
    scale: float = Field(gt=0)
    line: Line | None
    knots: list[float]
    means: list[float]
    flagged: bool
    order: Order | None = None
    extent: Extent | None = None
    has_trends: bool = False

    @model_validator(mode="after")
    def _one_mean_each(self) -> "Ramps":
        if len(self.means) != len(self.knots[1:]) or (np.diff(self.knots) <= 0).any():
            raise ValueError("the knots must rise, with one mean between each two")
        if self.has_trends and self.extent is None:
            raise ValueError("trend inputs need an extent")
        return self

    @classmethod
    def fit(cls, sample: Sample, ramps: int, trends: bool) -> "Ramps":
        """The code with up to `ramps` ramps, and with trend inputs if `trends` allows them."""
        plain, values, flagged, extent = sample
        quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], method="nearest")
        least, low, middle, high, most = quartiles.tolist()
        # Between the quartiles of a normal distribution lie 1.349 standard deviations.
        scale = max(high / 1.349 - low / 1.349 or plain.scale, float(np.finfo(float).tiny))
        knots, line = _knots(values, ramps if plain.scale else 0), None
        # These bound the line past a wild value, where the extent no longer applies.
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
            order=plain.order,
            extent=extent,
            # Two values are a yes and a no, which have no trend.
            has_trends=trends and extent is not None and len(np.unique(values)) > 2,
        )

    @property
    def _smooth(self) -> int:
        return 2 if self.line else 1

    @property
    def width(self) -> int:
        return self._smooth + len(self.means) + 2 * self.has_trends + self.flagged

    @property
    def entries(self) -> int:
        return self._smooth + self.flagged + (2 if self.knots else 0) + self.has_trends

    @property
    def trend_inputs(self) -> range:
        """Their places among this column's inputs: the one below the extent, and the one above."""
        first = self._smooth + len(self.means)
        return range(first, first + 2 * self.has_trends)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days(self.order) if self.kind == "date ramps" else cells.numbers()

    def standardised(self, cells: Cells) -> Standardised:
        """The plain code of the same column."""
        kind: Literal["number", "date"] = "date" if self.kind == "date ramps" else "number"
        return Standardised.of(self.name, kind, self.read(cells), self.order)

    def _angles(self, values: np.ndarray) -> np.ndarray:
        """The first input is 3 times the sine of these, which no value can make overflow."""
        with np.errstate(over="ignore"):
            return np.arctan((values - self.middle) / self.scale / _REACH)

    def _smooth_inputs(self, values: np.ndarray) -> list[np.ndarray]:
        """The first input and any line, by the formulas that hold inside the extent."""
        inputs = [_REACH * np.sin(self._angles(values))]
        if line := self.line:
            inputs.append((values.clip(line.low, line.high) - line.mean) / line.scale)
        return inputs

    def _rises(self) -> np.ndarray:
        """How much each of the `_smooth_inputs` rises over the extent."""
        if self.extent is None:
            return np.zeros(self._smooth)
        return np.ptp(self._smooth_inputs(np.array([self.extent.low, self.extent.high])), axis=1)

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.extent.split(values) if self.extent else (values, np.zeros_like(values))

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        values = self.read(cells)
        if (empty := np.isnan(values)).any():
            gaps.empty[self.name] = int(empty.sum())
            if not self.flagged:
                gaps.never_empty.append(self.name)
        distances = abs(self._split(values)[1])
        # A program squares its inputs.
        if (too_far := distances > np.sqrt(np.finfo(dtype).max) / 1e3).any():
            cells.refuse(too_far, _TOO_FAR)
        if far := int((distances > _FAR).sum()):
            gaps.far[self.name] = far
        return self.block(values)

    def strays(self, cells: Cells) -> np.ndarray:
        """Which cells lie far beyond the extent, and are also wild among these cells themselves."""
        values = self.read(cells)
        far = abs(self._split(values)[1]) > _FAR
        own = Extent.fit(np.sort(values[~np.isnan(values)])) if far.any() else None
        if own is None:
            return np.zeros_like(far)
        return far & ((values < own.low) | (values > own.high))

    def block(self, values: np.ndarray) -> Blend:
        """The inputs for these numbers, among which NaN is an empty cell."""
        empty, ramps = np.isnan(values), len(self.means)
        values, beyond = self._split(np.where(empty, self.middle, values))
        # Each entry is a place in the basis and a value. The ramps at each knot are its last rows.
        basis = np.eye(self.width)
        smooth = self._smooth_inputs(values) + np.outer(self._rises(), beyond)
        entries: list[tuple[Any, np.ndarray]] = list(enumerate(~empty * smooth))
        if self.has_trends:
            entries.append((self.trend_inputs.start + (beyond > 0), abs(beyond)))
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
        values = self.read(cells)[:, None]
        slopes = (self._slopes(values, right=False) + self._slopes(values, right=True)) / 2
        gradients = (d_inputs[..., : self.width - self.flagged] * slopes).sum(axis=-1)
        return np.where(np.isnan(values[:, 0]), np.nan, gradients)

    def _slopes(self, values: np.ndarray, right: bool) -> np.ndarray:
        """The slope of each input but the flag, from the right of `values` or from their left."""
        knots = np.array(self.knots)

        def between(low: Any, high: Any) -> np.ndarray:
            if right:
                return (low <= values) & (values < high)
            return (low < values) & (values <= high)

        slopes = [np.cos(self._angles(values)) ** 3 / self.scale]
        if self.line:
            slopes.append(between(self.line.low, self.line.high) / self.line.scale)
        slopes.append(between(knots[:-1], knots[1:]) / np.diff(knots))
        slopes.append(np.zeros((len(values), len(self.trend_inputs))))
        if self.extent is None:
            return np.hstack(slopes)
        floor, ceiling = self.extent.limits
        below, above = between(floor, self.extent.low), between(self.extent.high, ceiling)
        outside = np.zeros((len(values), self.width - self.flagged))
        outside[:, : self._smooth] = self._rises()
        if self.has_trends:
            outside[:, self.trend_inputs] = np.hstack([-1.0 * below, above])
        return np.where(below | above, outside / self.extent.width, np.hstack(slopes))

    def rates(self, rows: int, detail: float) -> np.ndarray:
        """How fast each input's weights should learn. `detail` is the factor of the ramps."""
        ramp = detail * np.sqrt(16 / max(len(self.means), 16))
        first = [1.5, 1] if self.line else [2]
        # The rate also scales the initial weights, so those of the trend inputs stay 0.
        trends = np.zeros(len(self.trend_inputs))
        return np.r_[first, np.full(len(self.means), ramp), trends, np.ones(int(self.flagged))]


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
            if "" not in self.categories:
                gaps.never_empty.append(self.name)
        return Single(found[codes], np.ones(len(codes), dtype), self.shares)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        return np.full(d_inputs.shape[:-1], np.nan)

    def rates(self, rows: int, detail: float) -> np.ndarray:
        counts = rows * np.array(self.shares)
        return np.sqrt(counts / (counts + _FEW_ROWS))
