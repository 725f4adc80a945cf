"""Programs in a chain."""

from collections.abc import Sequence

import numpy as np

from pyoptprog.programs import limits
from pyoptprog.programs.arrays import Params
from pyoptprog.programs.base import Program, Shapes, under


class Stack(Program):
    """Each of `programs` takes the outputs of the one before (chapter 6 of the thesis).

    `widths` are the sizes between the layers. The parameters of layer `i` have the prefix `"i."`.
    A solution has the last layer's objective, the sum of the iterations, and no error bound.
    """

    def __init__(self, programs: Sequence[Program], widths: Sequence[int]) -> None:
        self.programs = programs
        self.widths = widths

    def _check(self) -> None:
        programs, widths = self.programs, self.widths
        if not isinstance(programs, Sequence) or not programs:
            raise ValueError(f"programs must be a list of programs, not {programs!r}")
        for program in programs:
            if not isinstance(program, Program):
                raise ValueError(f"a Stack holds programs, not {program!r}")
            program._check()
        if np.ndim(widths) != 1 or len(widths) != len(programs) - 1:
            raise ValueError(
                f"widths must list the {len(programs) - 1} sizes between {len(programs)} layers, "
                f"not {widths!r}"
            )
        for width in widths:
            limits.check_count("each of widths", width, 1, limits.MAX_VARIABLES)

    def _layers(self) -> list[tuple[str, Program]]:
        return [
            (f"{index}.{prefix}", layer)
            for index, program in enumerate(self.programs)
            for prefix, layer in program._layers()
        ]

    def _sizes(self, params: Params) -> tuple[int, int]:
        (first, bottom), (last, top) = self._layers()[0], self._layers()[-1]
        return bottom._sizes(under(first, params))[0], top._sizes(under(last, params))[1]

    def _shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        sizes = [n_inputs, *map(int, self.widths), n_outputs]
        return {
            f"{index}.{name}": shape
            for index, program in enumerate(self.programs)
            for name, shape in program._shapes(*sizes[index : index + 2]).items()
        }

    def _initial(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        return {
            prefix + name: array
            for prefix, layer in self._layers()
            for name, array in layer._initial(under(prefix, shapes), rng).items()
        }
