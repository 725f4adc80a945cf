"""The regions of some rows of data: the rules, with each row's inputs and known outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pyoptprog.constraints.precision import DOUBLE, LimitErrors, error_of
from pyoptprog.constraints.rows import RowLimits
from pyoptprog.constraints.rules import Part, Rules

_EPS = np.finfo(float).eps
_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Regions:
    """`inputs` has the `rules.columns`, and `known` is NaN where an output is free.

    Both are float64, in the stated units. `input_eps` and `known_eps` are those of the types in
    which the user gave them, and the first may be one for each column. `places` are what a message
    calls the rows.
    """

    rules: Rules
    inputs: Any
    known: np.ndarray | None = None
    places: np.ndarray | None = None
    row_word: str = "row"
    input_eps: float | np.ndarray = DOUBLE
    known_eps: float = DOUBLE

    def __len__(self) -> int:
        return int(self.inputs.shape[0])

    def __getitem__(self, rows: slice | np.ndarray) -> "Regions":
        known = None if self.known is None else self.known[rows]
        places = np.arange(len(self)) if self.places is None else self.places
        return replace(self, inputs=self.inputs[rows], known=known, places=places[rows])

    def blocks(self) -> Iterator[tuple[slice, "Regions"]]:
        """Pieces whose limits take little memory."""
        step = max(_VALUES_AT_ONCE // (len(self.rules) + len(self.rules.varying)), 1)
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            yield rows, self[rows] if step < len(self) else self

    def limits(self) -> RowLimits:
        """In the stated units. A limit that cannot be computed is NaN, which no point meets."""
        rules, count = self.rules, len(self)
        lower, upper = (np.tile(limit, (count, 1)) for limit in (rules.lower, rules.upper))
        limits = RowLimits(lower, upper, np.empty((count, len(rules.varying))))
        with np.errstate(all="ignore"):
            for part in rules.parts:
                if len(part.places):
                    part.rows.fill(_share(limits, part), self.inputs[:, part.places])
        if self.known is not None:
            fixed, first = ~np.isnan(self.known), len(rules) - self.known.shape[1]
            np.copyto(lower[:, first:], self.known, where=fixed)
            np.copyto(upper[:, first:], self.known, where=fixed)
        rows, places = np.nonzero(~np.isfinite(limits.coefficients))
        lower[rows, rules.varying_rows[places]], limits.coefficients[rows, places] = np.nan, 0
        return limits

    def errors(self) -> LimitErrors:
        """How far rounding may have moved each of the `limits()`."""
        rules = self.rules
        errors = LimitErrors(*(np.tile(shared, (len(self), 1)) for shared in rules.errors))
        eps = np.broadcast_to(self.input_eps, len(rules.columns))
        with np.errstate(all="ignore"):
            for part in rules.parts:
                if len(part.places):
                    own = LimitErrors(*(array[:, part.limits] for array in errors))
                    part.rows.fill_errors(own, self.inputs[:, part.places], eps[part.places])
        if self.known is not None:
            for array in errors:
                array[:, -self.known.shape[1] :] = error_of(self.known, self.known_eps)
        return errors

    def pull(self, d_limits: RowLimits) -> tuple[np.ndarray, np.ndarray | None]:
        """The gradients in `inputs` and in `known`, from those in `limits()`."""
        d_inputs = np.zeros(self.inputs.shape)
        with np.errstate(all="ignore"):
            for part in self.rules.parts:
                if len(part.places):
                    inputs = self.inputs[:, part.places]
                    d_inputs[:, part.places] += part.rows.pull(_share(d_limits, part), inputs)
        if self.known is None:
            return d_inputs, None
        return d_inputs, (d_limits.lower + d_limits.upper)[:, -self.known.shape[1] :]

    def excess(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far `y`, in the stated units, passes each limit, and that as a standardised distance.

        It is negative inside a limit, and NaN where the limit needs an output that is NaN.
        """
        limits = self.limits()
        values = self._multiply(limits, y, lambda entries: entries)
        squares = self._multiply(limits, self.rules.scale[None] ** 2, np.square)
        excess = np.maximum(limits.lower - values, values - limits.upper)
        return excess, excess / np.sqrt(np.where(squares == 0, 1, squares))

    def sizes(self, y: np.ndarray) -> np.ndarray:
        """`|a| @ |y|` for each limit on `a @ y`."""
        return self._multiply(self.limits(), abs(y), np.abs)

    def _multiply(
        self, limits: RowLimits, y: np.ndarray, change: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Each row's own matrix, with its entries changed, times that row of `y`."""
        rules, count = self.rules, len(self.rules.varying)
        fixed = rules.matrix.copy()
        fixed.data = change(fixed.data)
        fixed.data[rules.varying] = 0
        owners = np.ones(count), rules.varying_rows, np.arange(count + 1)
        own = change(limits.coefficients) * y[:, rules.matrix.indices[rules.varying]]
        return y @ fixed.T + own @ sparse.csr_array(owners, (count, len(rules)))

    def restored(self, outputs: np.ndarray, exact: bool) -> np.ndarray:
        """The program's `outputs` in the stated units, where rounding breaks no bound.

        If they were solved for exactly, one that is on a bound but for rounding is put on it.
        """
        rules = self.rules
        y = outputs * rules.scale + rules.mean
        rows = np.flatnonzero(np.diff(rules.matrix.indptr) == 1)
        entries = rules.matrix.indptr[rows]
        targets = rules.matrix.indices[entries]
        for block, regions in self.blocks() if len(rows) else ():
            limits, part = regions.limits(), y[block]
            weights = np.tile(rules.matrix.data[entries], (len(part), 1))
            own = np.isin(entries, rules.varying)
            weights[:, own] = limits.coefficients[:, np.searchsorted(rules.varying, entries[own])]
            least, most = np.full(part.shape, -np.inf), np.full(part.shape, np.inf)
            ends = _interval(weights, limits.lower[:, rows], limits.upper[:, rows])
            np.maximum.at(least.T, targets, ends[0].T)
            np.minimum.at(most.T, targets, ends[1].T)
            near = exact * 8 * _EPS * (abs(part) + abs(rules.mean))
            np.copyto(part, most, where=part >= most - near)
            np.copyto(part, least, where=part <= least + near)
        if self.known is not None:
            np.copyto(y, self.known, where=~np.isnan(self.known + y))
        return y

    def conflict(self, row: int, weights: np.ndarray) -> str:
        """In words, why `row` has no point. `weights` are the solver's proof."""
        rules, one = self.rules, self[row : row + 1]
        assert one.places is not None
        where, limits = f"{self.row_word} {one.places[0]}", one.limits()
        for broken in np.flatnonzero(np.isnan(limits.lower) | np.isnan(limits.upper))[:1]:
            part = next(part for part in rules.parts if broken < part.limits.stop)
            inputs = one.inputs.toarray() if sparse.issparse(one.inputs) else one.inputs
            for place in part.places[np.isnan(inputs[0, part.places])][:1]:
                name = rules.inputs.name(rules.columns[place])
                return f"{where}, where {name!r} is empty and {rules.label(broken)!r} needs it"
            return f"{where}, where {rules.label(broken)!r} divides by zero or overflows"
        involved = np.flatnonzero(weights)
        labels = [*dict.fromkeys(map(rules.label, involved[:20]))]
        more = f"; and {len(involved) - 20:,} more" if len(involved) > 20 else ""
        return f"{where}, where these cannot all hold: {'; '.join(labels)}{more}"


def check_known(known: Any, shape: tuple[int, int]) -> np.ndarray:
    """A copy in float64, shaped like the outputs."""
    try:
        values = np.array(known, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"known must hold numbers, and NaN for a free output: {error}") from None
    if values.shape != shape and not (shape[1] == 1 and values.shape == shape[:1]):
        raise ValueError(f"known has shape {values.shape}, and the outputs have {shape}")
    if np.isinf(values).any():
        raise ValueError("known contains infinity: write NaN for an output that is free")
    return values.reshape(shape)


def _share(limits: RowLimits, part: Part) -> RowLimits:
    lower, upper, coefficients = limits
    return RowLimits(
        lower[:, part.limits], upper[:, part.limits], coefficients[:, part.coefficients]
    )


def _interval(weights: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
    """The ends of the numbers `y` for which `lower <= weights * y <= upper`, as it is computed."""
    ends = []
    with np.errstate(all="ignore"):
        for first, second, inward in ((lower, upper, np.inf), (upper, lower, -np.inf)):
            end = np.where(weights > 0, first, second) / weights
            outside = ((weights * end < lower) | (weights * end > upper)) & (lower < upper)
            end = np.where(outside, np.nextafter(end, inward), end)
            ends.append(np.where((weights == 0) | np.isnan(end), -inward, end + 0.0))
    return ends
