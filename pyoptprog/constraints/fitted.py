"""The rules of a fitted regressor, whose program works on standardised targets."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint

from pyoptprog.constraints.blocks import block_of
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.constraints.rounding_errors import DOUBLE
from pyoptprog.constraints.stated import Constraint, build, describe, listed


class Fitted(list[Constraint]):
    """The `stated` rules, which apply to `mean + scale * y`, and the columns that they name.

    It is the `constraints` option of a fitted program, and never changes. The solver reads the
    rules as stated, since standardised bounds would hide their rounding errors. The items of the
    list are only for users to read: SciPy's constraints among the rules, as they apply to `y`.
    """

    groups: Sequence[Sequence[Any]] = ()
    """Those of a `RowScale`. A pickle of an earlier release has none."""

    def __init__(
        self,
        items: Iterable[Constraint],
        stated: Sequence[Constraint],
        targets: Columns,
        inputs: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
        tabular: bool = False,
    ) -> None:
        super().__init__(items)
        # Plain values, so that a pickle of this depends on no other class.
        self.stated, self.tabular = list(stated), tabular
        self.mean, self.scale = mean, scale
        self._names = targets.names, inputs.names
        self._inputs = inputs.count

    @functools.cached_property
    def compiled(self) -> CompiledConstraints:
        targets = Columns("y", len(self.mean), self._names[0])
        inputs = Columns("x", self._inputs, self._names[1])
        return CompiledConstraints(
            self.stated, targets, inputs, self.mean, self.scale, self.tabular, groups=self.groups
        )

    def in_own_units(
        self, groups: Sequence[Sequence[Any]], mean: np.ndarray, scale: np.ndarray
    ) -> Self:
        """The same rules for targets that have this `mean` and `scale` in samples' own units.

        It has no items, since no standardised rule is the same for every sample.
        """
        compiled = self.compiled
        rules = type(self)((), self.stated, compiled.targets, compiled.inputs, mean, scale)
        rules.tabular, rules.groups = self.tabular, [list(group) for group in groups]
        return rules

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    def __deepcopy__(self, memo: dict) -> Self:
        """Copies of a program share its fitted rules, so that those are compiled only once."""
        return self

    @classmethod
    def of(
        cls,
        constraints: Any,
        targets: Columns,
        inputs: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
        tabular: bool,
    ) -> Self:
        """From `constraints` in the units of the targets."""
        if isinstance(constraints, Fitted) and len(constraints) < len(constraints.stated):
            raise ValueError("these constraints belong to a fitted model: use its `program`")
        stated = listed(constraints)
        shared = [rule for rule in stated if isinstance(rule, Bounds | LinearConstraint)]
        items = [_standardised(rule, mean, scale) for rule in shared]
        return cls(items, stated, targets, inputs, mean, scale, tabular)

    @classmethod
    def from_standardised(
        cls, items: Sequence[Constraint], targets: Columns, mean: np.ndarray, scale: np.ndarray
    ) -> Self:
        """From rules in the units of the program's outputs."""
        inputs = Columns("x", None)
        stated = []
        for item in items:
            block = block_of(item, targets, inputs)
            if block.products:
                raise ValueError("a fitted program takes no new rules with products: fit it again")
            # A bound on one target keeps the coefficient 1, so that it can be met exactly.
            factor, divisor = (scale, 1) if isinstance(item, Bounds) else (1, scale)
            matrix = sparse.csr_array(block.matrix / divisor)
            lower, upper = (bound * factor + matrix @ mean for bound in (block.lower, block.upper))
            stated.append(LinearConstraint(matrix, lower, upper))
        return cls(items, stated, targets, inputs, mean, scale)

    def to_json(self) -> dict[str, Any]:
        stated = [describe(rule) for rule in self.stated]
        inputs = self._names[1] or self._inputs
        return {"stated": stated, "inputs": inputs, "tabular": self.tabular, "groups": self.groups}

    @classmethod
    def from_json(
        cls,
        values: Mapping[str, Any],
        items: Sequence[Any],
        targets: Columns,
        mean: np.ndarray,
        scale: np.ndarray,
    ) -> Self:
        stated = [build(rule) for rule in values["stated"]]
        columns = Columns.from_json("x", values["inputs"])
        rules = cls(items, stated, targets, columns, mean, scale, bool(values["tabular"]))
        rules.groups = values["groups"]
        return rules


def _standardised(rule: Any, mean: np.ndarray, scale: np.ndarray) -> Constraint:
    """The rule on `y` under which `mean + scale * y` meets `rule`, with a margin for rounding."""
    block = block_of(rule, Columns("y", len(mean)), Columns("x", None))
    shift = block.matrix @ mean
    size = abs(block.matrix) @ abs(mean)
    margin = np.where(block.lower < block.upper, (len(mean) + 4) * DOUBLE, 0)
    lower = block.lower - shift + margin * (size + np.nan_to_num(abs(block.lower), posinf=0))
    upper = block.upper - shift - margin * (size + np.nan_to_num(abs(block.upper), posinf=0))
    if isinstance(rule, Bounds):
        return Bounds(lower / scale, upper / scale)
    matrix = sparse.csr_array(block.matrix * scale)
    return LinearConstraint(matrix if sparse.issparse(rule.A) else matrix.toarray(), lower, upper)
