"""A non-convex program that is convex in each block of variables, solved block by block."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes


@dataclass(eq=False, repr=False)
class CoordinateCycling(Program):
    """`cycles` sweeps of exact minimisation, from zero, over one block of `y` after another.

    The energy is `Σ q(Σ Q_i,jk y_j y_k + A_i y + B_i x + b_i) + ‖y‖²/2`: equation 5.1 and
    Algorithm 2 of the thesis. `Q` has a column for each pair `j < k` in different blocks, ordered
    by `k` and then `j`. No product lies within a block, so each block's problem stays convex.

    `blocks` is None for single coordinates, a number of consecutive blocks of nearly equal size,
    or a list with the indices of each block.
    """

    terms: int
    cycles: int = 5
    blocks: int | Sequence[Sequence[int]] | None = None

    def check(self) -> None:
        validation.check_count("terms", self.terms, 1, validation.MAX_TERMS)
        validation.check_count("cycles", self.cycles, 1, validation.MAX_STEPS)

    def _groups(self, n: int) -> list[list[int]]:
        blocks: Any = n if self.blocks is None else self.blocks
        if isinstance(blocks, Integral):
            validation.check_count("blocks", blocks, 1, n)
            return [group.tolist() for group in np.array_split(np.arange(n), int(blocks))]
        try:
            groups = [[index.__index__() for index in group] for group in blocks]
        except (AttributeError, TypeError):
            groups = []
        if not all(groups) or sorted(j for group in groups for j in group) != list(range(n)):
            raise ValueError(
                f"blocks must be a number, or lists that hold each of 0 to {n - 1} once, "
                f"not {blocks!r}"
            )
        return groups

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        name = "with CoordinateCycling, the number of outputs"
        validation.check_count(name, n_outputs, 1, validation.MAX_CYCLING_VARIABLES)
        pairs = (n_outputs**2 - sum(len(group) ** 2 for group in self._groups(n_outputs))) // 2
        return affine_shapes(int(self.terms), n_outputs, n_inputs) | {"Q": (int(self.terms), pairs)}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        blocks = [[j + 1 for j in group] for group in self._groups(n_outputs)]
        return {"cycles": int(self.cycles), "blocks": blocks}
