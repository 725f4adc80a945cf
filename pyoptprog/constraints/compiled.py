"""A program's rules compiled to one matrix, and that matrix bound to a batch of samples."""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyoptprog.constraints.blocks import Block, SampleBounds, block_of
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.feasibility import consistent_equalities, refuse_infeasible
from pyoptprog.constraints.rounding_errors import DOUBLE, BoundErrors, column_eps, eps_of, error_of
from pyoptprog.constraints.row_scale import Group, RowScale
from pyoptprog.constraints.simple_bounds import SimpleBounds, interval
from pyoptprog.constraints.stated import Constraint

_VALUES_AT_ONCE = 2**21
# A prediction reads its bounds several times. So many are computed only once.
_MOST_KEPT = 4096
# Under constraints with products, every step factors a dense matrix.
_MOST_CURVED_TARGETS = 1000


class Part(NamedTuple):
    """A rule's block, and where its constraints, varying entries and inputs are among all."""

    block: Block
    constraints: slice
    coefficients: slice
    inputs: np.ndarray

    def view(self, arrays: Any) -> Any:
        """This rule's columns of some `SampleBounds` or `BoundErrors`."""
        places = self.constraints, self.constraints, self.coefficients
        return arrays._make(array[:, own] for array, own in zip(arrays, places, strict=False))


class CompiledConstraints:
    """`lower <= matrix @ (mean + scale * y) <= upper`, for a program's outputs `y`.

    The matrix and the bounds are in the units of the `stated` rules, which must not change
    afterwards. The solvers take the equivalent `lower <= scaled @ (y + origin) <= upper`.

    The inputs in `columns` decide some bounds, and the matrix's stored entries at `varying`. If
    `tabular`, these are columns of a raw table, and not of the program's input. If `known`, the
    last constraints are the rows of the identity, whose bounds can fix any output. `simple` lists
    the linear constraints that are on a single target.

    After the targets' columns, both matrices have one for each pair of targets in `products`, and
    multiply the vector that `lifted` gives. The constraints with such entries are `curved`.

    If there are `groups`, then `mean + scale * y` is in each sample's own units, as the `row_scale`
    defines them.
    """

    def __init__(
        self,
        stated: Sequence[Constraint],
        targets: Columns,
        inputs: Columns,
        mean: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        tabular: bool = False,
        known: bool = False,
        groups: Sequence[Sequence[Any]] = (),
    ) -> None:
        n = targets.count or 0
        self.stated, self.targets, self.inputs = stated, targets, inputs
        self.mean = np.zeros(n) if mean is None else mean
        self.scale = np.ones(n) if scale is None else scale
        self.tabular, self.known = tabular, known
        self._feasible = False
        self._rescaled: CompiledConstraints | None = None

        blocks = [block_of(rule, targets, inputs) for rule in stated]
        free = np.full(n if known else 0, np.inf)
        blocks.append(Block(sparse.eye_array(n, format="csr")[: len(free)], -free, free))
        self.columns = np.array(sorted({c for block in blocks for c in block.columns}), int)
        self.parts, self.varying = _lay_out(blocks, self.columns)
        self.products = np.array([p for b in blocks for p in b.products], np.int64).reshape(-1, 2)
        if len(self.products) and n > _MOST_CURVED_TARGETS:
            raise ValueError(
                f"constraints with products take up to {_MOST_CURVED_TARGETS:,} targets, and there "
                f"are {n:,}"
            )
        self.matrix = _stacked(blocks, n)
        self.lower = np.concatenate([block.lower for block in blocks])
        self.upper = np.concatenate([block.upper for block in blocks])
        self.errors = BoundErrors(*np.hstack([block.errors() for block in blocks]))
        self.varying_rows = np.searchsorted(self.matrix.indptr, self.varying, "right") - 1
        count = len(self.varying)
        ones = np.ones(count), self.varying_rows, np.arange(count + 1)
        # A product with this sums the values of the varying entries by their constraints.
        self.varying_sums = sparse.csr_array(ones, (count, len(self)))
        self.varying_columns = self.matrix.indices[self.varying]
        self.curved = np.diff(self.matrix[:, n:].indptr) > 0
        self.simple = np.flatnonzero((np.diff(self.matrix.indptr) == 1) & ~self.curved)
        self.reads_table = tabular and len(self.columns) > 0
        self.varies_by_sample = known or len(self.columns) > 0

        self.scaled = self.matrix.copy()
        self.scaled.data *= self.lifted(self.scale)[self.matrix.indices]
        self.origin = self.mean / self.scale
        self._shared = (np.isfinite(self.lower) | np.isfinite(self.upper)) & ~self.curved
        self._shared[self.varying_rows] = False
        equal = self._shared & (self.lower == self.upper)
        values = consistent_equalities(self.scaled[equal], self.lower[equal])
        self.lower[equal] = self.upper[equal] = values
        self.groups = [Group(*group) for group in groups]
        self.row_scale = RowScale(self.groups, self) if groups else None

    def __len__(self) -> int:
        return len(self.lower)

    def __reduce__(self) -> tuple[type, tuple]:
        """A pickle holds only what was stated, so it does not depend on how that is compiled."""
        return CompiledConstraints, self._arguments(self.scale, self.known)

    def lifted(self, y: np.ndarray) -> np.ndarray:
        """The targets `y`, followed by their `products`."""
        if not len(self.products):
            return y
        return np.concatenate([y, y[..., self.products].prod(axis=-1)], axis=-1)

    def _arguments(self, scale: np.ndarray, known: bool) -> tuple:
        stated = self.stated, self.targets, self.inputs, self.mean, scale, self.tabular
        return *stated, known, [tuple(group) for group in self.groups]

    @functools.cached_property
    def without_groups(self) -> "CompiledConstraints":
        """The same rules, with every sample in the stated units."""
        if not self.groups:
            return self
        return CompiledConstraints(*self._arguments(self.scale, self.known)[:-1])

    @functools.cached_property
    def with_known(self) -> "CompiledConstraints":
        """The same rules, followed by a constraint for each output that may be known."""
        return self if self.known else CompiledConstraints(*self._arguments(self.scale, True))

    def rescaled(self, scale: np.ndarray) -> "CompiledConstraints":
        """The same rules for outputs of another `scale`. The last result is kept."""
        found = self._rescaled
        if found is None or not np.array_equal(found.scale, scale):
            found = self._rescaled = CompiledConstraints(*self._arguments(scale, self.known))
        return found

    def linear_terms(self) -> tuple["CompiledConstraints", np.ndarray]:
        """What an engine reads of these rules, without the products, and the `varying` kept."""
        n = len(self.mean)
        linear = copy.copy(self)
        linear.scaled, linear.products = self.scaled[:, :n], self.products[:0]
        kept = self.varying_columns < n
        linear.varying = (np.cumsum(self.matrix.indices < n) - 1)[self.varying[kept]]
        return linear, kept

    def check(self, n_inputs: int) -> None:
        """Raise ValueError if an input is missing, or the shared linear constraints conflict."""
        if not self.tabular and (self.columns >= n_inputs).any():
            raise ValueError(f"a constraint is on more inputs than the {n_inputs} that there are")
        if not self._feasible:
            shared = self._shared
            errors = BoundErrors(self.errors.lower[shared], self.errors.upper[shared])
            lower, upper = self.lower[shared], self.upper[shared]
            linear = self.scaled[shared][:, : len(self.mean)]
            refuse_infeasible(linear, lower, upper, errors, self.origin)
            self._feasible = True

    def simple_bounds(self, bounds: SampleBounds) -> SimpleBounds:
        """What the constraints on single targets ask of the samples that have these `bounds`."""
        matrix, rows = self.matrix, self.simple
        entries = matrix.indptr[rows]
        weights = np.tile(matrix.data[entries], (len(bounds.lower), 1))
        if len(self.varying):
            varies = np.isin(entries, self.varying)
            places = np.searchsorted(self.varying, entries[varies])
            weights[:, varies] = bounds.coefficients[:, places]
        low, high = interval(weights, bounds.lower[:, rows], bounds.upper[:, rows])
        return SimpleBounds(matrix.indices[entries], weights, low, high)

    def bind(
        self, inputs: Any, known: Any = None, input_eps: Any = DOUBLE, known_eps: Any = None
    ) -> "Regions":
        """The feasible region of each sample.

        `inputs` is the program's input, or if `reads_table` only the table's `columns`. `known` is
        shaped like the outputs, with NaN where one is free. `input_eps` (one number, or one for
        each column) and `known_eps` are for values that the user gave in a coarser type.
        """
        eps = np.maximum(input_eps, eps_of(inputs.dtype))
        if not self.reads_table:
            inputs = inputs[:, self.columns]
            eps = eps[self.columns] if eps.size > 1 else eps
        inputs = inputs.astype(float, copy=False)
        if known is None:
            return Regions(self, inputs, input_eps=eps)
        values = check_known(known, (inputs.shape[0], len(self.mean)))
        known_eps = column_eps(known).max() if known_eps is None else known_eps
        return Regions(self.with_known, inputs, values, input_eps=eps, known_eps=known_eps)


def _stacked(blocks: list[Block], n_targets: int) -> sparse.csr_array:
    """The blocks' matrices. They share the targets' columns, and each has its own for products."""
    width = n_targets + sum(len(block.products) for block in blocks)
    matrices, before = [], 0
    for block in blocks:
        own = block.matrix
        indices = own.indices + before * (own.indices >= n_targets)
        matrices.append(sparse.csr_array((own.data, indices, own.indptr), (own.shape[0], width)))
        before += len(block.products)
    return sparse.vstack(matrices, format="csr")


def _lay_out(blocks: list[Block], columns: np.ndarray) -> tuple[list[Part], np.ndarray]:
    """Each block's place in the stacked matrix, and the positions of the varying entries."""
    parts: list[Part] = []
    varying: list[int] = []
    rows = entries = 0
    for block in blocks:
        constraints = slice(rows, rows + len(block.lower))
        coefficients = slice(len(varying), len(varying) + len(block.varying))
        parts.append(Part(block, constraints, coefficients, columns.searchsorted(block.columns)))
        varying += [entries + place for place in block.varying]
        rows += len(block.lower)
        entries += block.matrix.nnz
    return parts, np.array(varying, np.int64)


@dataclass(frozen=True, eq=False)
class Regions:
    """The feasible regions of a batch of samples, as `CompiledConstraints.bind` makes them.

    `inputs` has only the `compiled.columns`. It and `known` are float64, in the stated units.
    The methods work in each sample's *own units*, which differ only under a `row_scale`.
    Messages call a sample by `row_word` and its entry of `places`, such as "line 12".
    """

    compiled: CompiledConstraints
    inputs: Any
    known: np.ndarray | None = None
    places: np.ndarray | None = None
    row_word: str = "row"
    input_eps: float | np.ndarray = DOUBLE
    known_eps: float = DOUBLE

    def __len__(self) -> int:
        return int(self.inputs.shape[0])

    def __getstate__(self) -> dict[str, Any]:
        """Only the fields, without what has been computed from them."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __getitem__(self, samples: slice | np.ndarray) -> "Regions":
        known = None if self.known is None else self.known[samples]
        places = np.arange(len(self)) if self.places is None else self.places
        return replace(self, inputs=self.inputs[samples], known=known, places=places[samples])

    def chunks(self) -> Iterator[tuple[slice, "Regions"]]:
        """The batch in pieces whose bounds take little memory."""
        step = max(_VALUES_AT_ONCE // (len(self.compiled) + len(self.compiled.varying)), 1)
        for start in range(0, len(self), step):
            samples = slice(start, start + step)
            yield samples, self[samples] if step < len(self) else self

    def _parts(self) -> list[tuple[Part, Any]]:
        """Each rule that reads inputs, with those inputs."""
        parts = self.compiled.parts
        return [(part, self.inputs[:, part.inputs]) for part in parts if len(part.inputs)]

    def as_stated(self) -> "Regions":
        """The same regions, whose own units are the stated ones."""
        return replace(self, compiled=self.compiled.without_groups)

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        assert self.compiled.row_scale is not None
        parts = [self.compiled.row_scale.sizes(part._stated_bounds()) for _, part in self.chunks()]
        return np.vstack(parts)

    def target_units(self) -> Any:
        """What each sample's targets are multiplied by, to go from its own units to the stated."""
        scale = self.compiled.row_scale
        return 1.0 if scale is None or not len(self) else self._sizes[:, scale.of_target]

    def bound_units(self) -> Any:
        """The same for its bounds."""
        scale = self.compiled.row_scale
        return 1.0 if scale is None or not len(self) else scale.of_bounds(self._sizes)

    def bounds(self) -> SampleBounds:
        """A bound that cannot be computed is NaN, which no point meets."""
        return self._in_own_units(self._stated_bounds())

    def _in_own_units(self, arrays: Any) -> Any:
        if self.compiled.row_scale is None:
            return arrays
        units = self.bound_units()
        return arrays._replace(lower=arrays.lower / units, upper=arrays.upper / units)

    def own_known(self) -> Any:
        """The `known` outputs in their samples' own units, or NaN if there are none."""
        return np.nan if self.known is None else self.known / self.target_units()

    def _stated_bounds(self) -> SampleBounds:
        if len(self) * len(self.compiled) > _MOST_KEPT:
            return self._computed_bounds()
        return SampleBounds(*(array.copy() for array in self._kept_bounds))

    @functools.cached_property
    def _kept_bounds(self) -> SampleBounds:
        return self._computed_bounds()

    def _computed_bounds(self) -> SampleBounds:
        compiled = self.compiled
        lower = np.tile(compiled.lower, (len(self), 1))
        upper = np.tile(compiled.upper, (len(self), 1))
        bounds = SampleBounds(lower, upper, np.empty((len(self), len(compiled.varying))))
        with np.errstate(all="ignore"):
            for part, inputs in self._parts():
                part.block.fill(part.view(bounds), inputs)
        if self.known is not None:
            for array in (lower, upper):
                np.copyto(array[:, -self.known.shape[1] :], self.known, where=~np.isnan(self.known))
        samples, entries = np.nonzero(~np.isfinite(bounds.coefficients))
        lower[samples, compiled.varying_rows[entries]] = np.nan
        bounds.coefficients[samples, entries] = 0
        return bounds

    def errors(self) -> BoundErrors:
        """The rounding error of each of the `bounds()`."""
        errors = BoundErrors(*(np.tile(shared, (len(self), 1)) for shared in self.compiled.errors))
        eps = np.broadcast_to(self.input_eps, len(self.compiled.columns))
        with np.errstate(all="ignore"):
            for part, inputs in self._parts():
                part.block.fill_errors(part.view(errors), inputs, eps[part.inputs])
        if self.known is not None:
            for array in errors:
                array[:, -self.known.shape[1] :] = error_of(self.known, self.known_eps)
        return self._in_own_units(errors)

    def pullback(
        self, d_bounds: SampleBounds, d_units: Any = 0.0
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The gradients in `inputs` and `known`, from those in `bounds()` and `target_units()`."""
        d_inputs = np.zeros(self.inputs.shape)
        with np.errstate(all="ignore"):
            if scale := self.compiled.row_scale:
                d_bounds = scale.pullback(d_bounds, self._stated_bounds(), d_units)
            for part, inputs in self._parts():
                d_inputs[:, part.inputs] += part.block.pullback(part.view(d_bounds), inputs)
        if self.known is None:
            return d_inputs, None
        return d_inputs, (d_bounds.lower + d_bounds.upper)[:, -self.known.shape[1] :]

    def to_own_units(self, outputs: np.ndarray, exact: bool) -> np.ndarray:
        """`mean + scale * outputs`, for the outputs of a solve that may have been `exact`."""
        return self._clipped(outputs * self.compiled.scale + self.compiled.mean, exact)

    def to_stated_units(self, y: np.ndarray) -> np.ndarray:
        """Feasible points in their samples' own units, as feasible points in the stated ones."""
        if self.compiled.row_scale is None:
            return y
        return self.as_stated()._clipped(y * self.target_units(), exact=True)

    def _clipped(self, y: np.ndarray, exact: bool) -> np.ndarray:
        """`y`, changed in place so that rounding breaks no bound on a single target.

        If `exact`, a value that is on a bound but for rounding is put on it.
        """
        compiled = self.compiled
        for samples, chunk in self.chunks() if len(compiled.simple) else ():
            values = y[samples]
            least, most = compiled.simple_bounds(chunk.bounds()).tightest(values.shape[1])
            tolerance = 8 * DOUBLE * (abs(values) + abs(compiled.mean)) if exact else 0
            np.copyto(values, most, where=values >= most - tolerance)
            np.copyto(values, least, where=values <= least + tolerance)
        if self.known is not None:
            np.copyto(y, self.own_known(), where=~np.isnan(self.known + y))
        return y


def check_known(known: Any, shape: tuple[int, int]) -> np.ndarray:
    """A copy of `known` in float64, with the outputs' `shape`."""
    try:
        values = np.array(known, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"known must hold numbers, and NaN for a free output: {error}") from None
    if values.shape != shape and not (shape[1] == 1 and values.shape == shape[:1]):
        raise ValueError(f"known has shape {values.shape}, and the outputs have {shape}")
    if np.isinf(values).any():
        raise ValueError("known contains infinity: write NaN for an output that is free")
    return values.reshape(shape)
