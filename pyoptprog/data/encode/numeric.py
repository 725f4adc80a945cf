"""The codes of a column of numbers or dates: standardised, or with ramps that can follow steps."""

import math
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from pyoptprog.data.encode.code import Code, Stored
from pyoptprog.data.encode.extent import FAR, Extent
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Blend, Single
from pyoptprog.data.read.dates import Order, find_order
from pyoptprog.data.read.table import Cells

# The first input is softly clipped at this size, however far a value lies from the others.
_CLIP = 3
_MOST_QUANTILES = 20_000
_TOO_FAR = "is too far from the training values to compute with"


class Standardised(Code):
    """Numbers, or dates as days, as the input `(value - mean) / scale`. An empty cell gives 0.

    Constant columns have this code, and so do all numbers in an encoding without ramps. `order` is
    the order of day and month in the training table's dates, if they showed one.
    """

    kind: Literal["number", "date"]
    mean: float
    # 0 marks a column that never varied in training, whose input is always 0.
    scale: float = Field(ge=0)
    order: Order | None

    @classmethod
    def fit(
        cls, name: str, kind: Literal["number", "date"], values: np.ndarray, order: Order | None
    ) -> Self:
        """The code for the training `values`, among which NaN is an empty cell."""
        values = values[~np.isnan(values)]
        # Squares of the values themselves could overflow or vanish.
        size = np.abs(values).max(initial=0)
        values = values / size if size else np.zeros(1)
        if np.ptp(values) <= 4 * np.finfo(float).eps:
            return cls(kind=kind, name=name, mean=values[0] * size, scale=0.0, order=order)
        scale = max(values.std() * size, np.finfo(float).tiny)
        return cls(kind=kind, name=name, mean=values.mean() * size, scale=scale, order=order)

    @property
    def directions(self) -> np.ndarray:
        return np.ones(1)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days(self.order) if self.kind == "date" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Single:
        values = self.read(cells)
        empty = np.isnan(values)
        with np.errstate(all="ignore"):
            inputs = np.where(empty | (self.scale == 0), 0, (values - self.mean) / self.scale)
            inputs = inputs.astype(dtype)
        cells.refuse(np.isinf(inputs), _TOO_FAR)
        gaps.count_empty(self.name, empty.sum(), expected=True)
        return Single(np.zeros(len(inputs), int), inputs, [0.0])

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        gradients = d_inputs[..., 0] / (self.scale or np.inf)
        return np.where(np.isnan(self.read(cells)), np.nan, gradients)


class Summary(NamedTuple):
    """What `Ramps.fit` needs to know of a column's training values, in bounded memory.

    `quantiles` are evenly spaced among the sorted values, and include both ends.
    """

    standardised: Standardised
    quantiles: np.ndarray
    has_empty: bool
    extent: Extent | None

    @classmethod
    def of(
        cls, cells: Cells, kind: Literal["number", "date"], rows: np.ndarray, monotone: bool
    ) -> Self:
        """Read a whole column of numbers or dates, and summarise its training `rows`."""
        remedies = cells.table.remedies
        remedy = f"; to use the column otherwise, {remedies.read_as_text} or {remedies.leave_out}"
        order = find_order(cells.texts) if kind == "date" else None
        values = (cells.days(order, remedy) if kind == "date" else cells.numbers(remedy))[rows]
        standardised = Standardised.fit(cells.name, kind, values, order)
        filled = np.sort(values[~np.isnan(values)])
        ranks = np.linspace(0, len(filled) - 1, min(len(filled), _MOST_QUANTILES)).round()
        extent = Extent.fit(filled) if standardised.scale else None
        if extent and monotone:
            extent = extent.continuous()
        return cls(standardised, filled[ranks.astype(int)], len(filled) < len(values), extent)


class Line(Stored):
    """The input `(value - mean) / scale`, for a value that is first clipped to `low` and `high`."""

    mean: float
    scale: float = Field(gt=0)
    low: float
    high: float


class Ramps(Code):
    """Numbers, or dates as days, as these inputs in order:

    1. `z / sqrt(1 + (z / 3)²)` for `z = (value - middle) / scale`, which no outlier upsets.
    2. The `line`, if there is one, which follows a long tail.
    3. A ramp between each two `knots`, which rises from 0 to 1, less its training mean.
    4. If `has_trends`, two *trend inputs*: how far the value lies below the `extent`, and how far
       above, in its widths. They are 0 in training, so an estimator can set their weights later.
    5. If `flagged`, an input that is 1 for an empty cell, whose other inputs are 0.

    The first two are the *smooth inputs*. Beyond the extent they go on straight, each with its mean
    slope over the extent, and the ramps stay as they are at its nearer end.
    """

    kind: Literal["number ramps", "date ramps"]
    middle: float
    scale: float = Field(gt=0)
    line: Line | None
    knots: list[float]
    means: list[float]
    flagged: bool
    order: Order | None
    extent: Extent | None
    has_trends: bool

    @model_validator(mode="after")
    def _one_mean_each(self) -> Self:
        if len(self.means) != len(self.knots[1:]) or (np.diff(self.knots) <= 0).any():
            raise ValueError("the knots must rise, with one mean between each two")
        if self.has_trends and self.extent is None:
            raise ValueError("trend inputs need an extent")
        return self

    @classmethod
    def fit(cls, summary: Summary, ramps: int, trends: bool) -> Self:
        """The code with up to `ramps` ramps, and with trend inputs if `trends` allows them."""
        standardised, values, has_empty, extent = summary
        deviation = standardised.scale
        quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], method="nearest")
        least, low, middle, high, most = quartiles.tolist()
        # Between the quartiles of a normal distribution lie 1.349 standard deviations.
        scale = max(high / 1.349 - low / 1.349 or deviation, float(np.finfo(float).tiny))
        knots = _knots(values, ramps if deviation else 0)
        # These bound the line past an outlier, where the extent no longer applies.
        ends = least - (most - least) / 2, most + (most - least) / 2
        long_tail = high > low and max(most - middle, middle - least) > 2 * _CLIP * scale
        line = None
        if deviation and (len(knots) or long_tail) and math.isfinite(ends[1] - ends[0]):
            line = Line(mean=standardised.mean, scale=deviation, low=ends[0], high=ends[1])
        return cls(
            kind="date ramps" if standardised.kind == "date" else "number ramps",
            name=standardised.name,
            middle=middle,
            # In a constant column, only the empty cells may have an effect.
            scale=scale if deviation else np.finfo(float).max,
            line=line,
            knots=knots.tolist(),
            means=[np.interp(values, pair, [0, 1]).mean() for pair in pairwise(knots)],
            flagged=has_empty,
            order=standardised.order,
            extent=extent,
            # Two values are a yes and a no, which have no trend.
            has_trends=trends and extent is not None and len(np.unique(values)) > 2,
        )

    @property
    def _smooth_count(self) -> int:
        return 2 if self.line else 1

    @property
    def width(self) -> int:
        return self._smooth_count + len(self.means) + 2 * self.has_trends + self.flagged

    @property
    def entries(self) -> int:
        return self._smooth_count + (2 if self.knots else 0) + self.has_trends + self.flagged

    @property
    def trend_inputs(self) -> range:
        """The positions of the trend inputs among this column's inputs: below, and then above."""
        first = self._smooth_count + len(self.means)
        return range(first, first + 2 * self.has_trends)

    @property
    def directions(self) -> np.ndarray:
        """These hold for an extent that is `continuous`."""
        rising = np.ones(self._smooth_count + len(self.means))
        return np.r_[rising, [-1, 1] * self.has_trends, [0] * self.flagged]

    def read(self, cells: Cells) -> np.ndarray:
        return cells.days(self.order) if self.kind == "date ramps" else cells.numbers()

    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Blend:
        values = self.read(cells)
        gaps.count_empty(self.name, np.isnan(values).sum(), expected=self.flagged)
        distances = abs(self._split(values)[1])
        # A program squares its inputs.
        cells.refuse(distances > np.sqrt(np.finfo(dtype).max) / 1e3, _TOO_FAR)
        if far := int((distances > FAR).sum()):
            gaps.far[self.name] = far
        return self.block(values)

    def block(self, values: np.ndarray) -> Blend:
        """The inputs for these numbers, among which NaN is an empty cell."""
        empty = np.isnan(values)
        values, beyond = self._split(np.where(empty, self.middle, values))
        smooth = self._smooth_inputs(values) + np.outer(self._rises(), beyond)
        # An entry is a row of the basis and its weight. The first rows are the other inputs.
        ramps, others = len(self.means), self.width - len(self.means)
        is_ramp = np.isin(np.arange(self.width), self._smooth_count + np.arange(ramps))
        basis = np.eye(self.width)[~is_ramp]
        entries: list[tuple[Any, np.ndarray]] = list(enumerate(~empty * smooth))
        if self.has_trends:
            entries.append((self._smooth_count + (beyond > 0), abs(beyond)))
        if self.flagged:
            entries.append((others - 1, empty))
        if ramps:
            # A further row has the ramps' values at each knot, and a value interpolates two rows.
            at_knots = np.zeros((ramps + 1, self.width))
            at_knots[:, is_ramp] = np.tri(ramps + 1, ramps, -1) - self.means
            basis = np.vstack([basis, at_knots])
            position = np.interp(values, self.knots, np.arange(ramps + 1))
            below = np.minimum(position.astype(int), ramps - 1)
            entries.append((others + below, ~empty * (below + 1 - position)))
            entries.append((others + below + 1, ~empty * (position - below)))
        indices = np.column_stack([np.broadcast_to(row, len(values)) for row, _ in entries])
        return Blend(indices, np.column_stack([weight for _, weight in entries]), basis)

    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        values = self.read(cells)[:, None]
        # The two sides differ only at a knot or at an end of the extent.
        slopes = (self._slopes(values, right=False) + self._slopes(values, right=True)) / 2
        gradients = (d_inputs[..., : self.width - self.flagged] * slopes).sum(axis=-1)
        return np.where(np.isnan(values[:, 0]), np.nan, gradients)

    def rates(self, samples: int, ramp_factor: float) -> np.ndarray:
        smooth = [1.5, 1] if self.line else [2]
        ramps = np.full(len(self.means), np.sqrt(16 / max(len(self.means), 16)))
        # A ramp that reaches an outlier lets the model fit that without bending elsewhere.
        low, high = (self.extent.low, self.extent.high) if self.extent else (-np.inf, np.inf)
        ramps[[low <= start and end <= high for start, end in pairwise(self.knots)]] *= ramp_factor
        # The rate also scales the initial weights, so those of the trend inputs stay 0.
        trends = np.zeros(len(self.trend_inputs))
        return np.r_[smooth, ramps, trends, np.ones(int(self.flagged))]

    def outliers(self, cells: Cells) -> np.ndarray:
        """A mask of the cells that lie far beyond the extent, and also far from the other cells."""
        values = self.read(cells)
        far = abs(self._split(values)[1]) > FAR
        own = Extent.fit(np.sort(values[~np.isnan(values)])) if far.any() else None
        if own is None:
            return np.zeros_like(far)
        return far & ((values < own.low) | (values > own.high))

    def without_ramps(self, cells: Cells) -> Standardised:
        kind: Literal["number", "date"] = "date" if self.kind == "date ramps" else "number"
        return Standardised.fit(self.name, kind, self.read(cells), self.order)

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.extent.split(values) if self.extent else (values, np.zeros_like(values))

    def _smooth_inputs(self, values: np.ndarray) -> list[np.ndarray]:
        """The smooth inputs, by the formulas that hold inside the extent."""
        inputs = [first_input(values, self.middle, self.scale)]
        if line := self.line:
            inputs.append((values.clip(line.low, line.high) - line.mean) / line.scale)
        return inputs

    def _rises(self) -> np.ndarray:
        """How much each smooth input rises over the extent."""
        if self.extent is None:
            return np.zeros(self._smooth_count)
        return np.ptp(self._smooth_inputs(np.array([self.extent.low, self.extent.high])), axis=1)

    def _slopes(self, values: np.ndarray, right: bool) -> np.ndarray:
        """The derivative of each input but the flag, from the right or from the left."""

        def between(low: Any, high: Any) -> np.ndarray:
            if right:
                return (low <= values) & (values < high)
            return (low < values) & (values <= high)

        knots = np.array(self.knots)
        inside = [np.cos(_angles(values, self.middle, self.scale)) ** 3 / self.scale]
        if self.line:
            inside.append(between(self.line.low, self.line.high) / self.line.scale)
        inside.append(between(knots[:-1], knots[1:]) / np.diff(knots))
        inside.append(np.zeros((len(values), len(self.trend_inputs))))
        if self.extent is None:
            return np.hstack(inside)
        floor, ceiling = self.extent.fences
        below, above = between(floor, self.extent.low), between(self.extent.high, ceiling)
        outside = np.zeros((len(values), self.width - self.flagged))
        outside[:, : self._smooth_count] = self._rises()
        if self.has_trends:
            outside[:, self.trend_inputs] = np.hstack([-1.0 * below, above])
        return np.where(below | above, outside / self.extent.width, np.hstack(inside))


def first_input(values: np.ndarray, middle: Any, scale: Any) -> np.ndarray:
    """That of `Ramps`, within the extent."""
    return _CLIP * np.sin(_angles(values, middle, scale))


def _angles(values: np.ndarray, middle: Any, scale: Any) -> np.ndarray:
    """The first input is 3 times the sine of these angles, a form that cannot overflow."""
    with np.errstate(over="ignore"):
        return np.arctan((values - middle) / scale / _CLIP)


def _knots(values: np.ndarray, ramps: int) -> np.ndarray:
    """Quantiles of the sorted `values`. A value that fills two bins gets its neighbours too."""
    knots, counts = np.unique(values, return_counts=True)
    if len(knots) > ramps + 1:
        ranks = np.linspace(0, len(values) - 1, ramps + 1).round()
        quantiles = np.searchsorted(counts.cumsum(), ranks, "right")
        spikes = np.flatnonzero(counts * ramps >= 2 * len(values))
        chosen = np.r_[quantiles, spikes - 1, spikes + 1].clip(0, len(knots) - 1)
        knots = knots[np.unique(chosen)]
    with np.errstate(all="ignore"):
        slopes = 1 / np.diff(knots)
    # One ramp would only repeat the first input.
    usable = min(ramps, len(slopes)) > 1 and (np.isfinite(slopes) & (slopes > 0)).all()
    return knots if usable else knots[:0]
