"""Compiling a program's `constraints` option, once for each value that it takes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.stated import Constraint, Constraints, fingerprint, listed


def rules_in(constraints: Constraints) -> Sequence[Constraint]:
    """The rules as the user stated them, also in a fitted program."""
    return constraints.stated if isinstance(constraints, Fitted) else listed(constraints)


class Compiler:
    """It belongs to one program, and keeps what it compiled until the rules' values change."""

    def __init__(self) -> None:
        self._for_outputs: dict[int, tuple[Any, CompiledConstraints]] = {}
        self._for_targets: tuple[Any, CompiledConstraints] | None = None

    def for_outputs(
        self, constraints: Constraints, n_outputs: int, n_inputs: int | None = None
    ) -> CompiledConstraints:
        """The rules of a program with `n_outputs`. Without `n_inputs` they may name any input."""
        if isinstance(constraints, Fitted):
            if (count := len(constraints.mean)) != n_outputs:
                raise ValueError(f"a constraint is on {count} outputs, but there are {n_outputs}")
            return constraints.compiled
        rules = listed(constraints)
        values = fingerprint(rules)
        kept = self._for_outputs.get(n_outputs)
        if kept is None or kept[0] != values or n_inputs not in (None, kept[1].inputs.count):
            columns = Columns("y", n_outputs), Columns("x", n_inputs)
            kept = values, CompiledConstraints(copy.deepcopy(rules), *columns)
            self._for_outputs[n_outputs] = kept
        return kept[1]

    def for_targets(
        self, constraints: Constraints, targets: Columns, mean: np.ndarray, scale: np.ndarray
    ) -> CompiledConstraints:
        """The rules of a fitted regressor's program, in the units of its `targets`."""
        if isinstance(constraints, Fitted):
            return constraints.compiled
        # There are none, or the user put them on the fitted program, and so in its own units.
        rules = listed(constraints)
        values = fingerprint(rules), targets, mean.tobytes(), scale.tobytes()
        kept = self._for_targets
        if kept is None or kept[0] != values:
            kept = values, Fitted.from_standardised(rules, targets, mean, scale).compiled
            self._for_targets = kept
        return kept[1]
