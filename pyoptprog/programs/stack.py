"""Programs in a chain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.engines.arrays import Params, under
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes


@dataclass(eq=False, repr=False)
class Stack(Program):
    """Each of `programs` takes the outputs of the one before (chapter 6 of the thesis).

    `widths` are the sizes between the layers. The parameters of layer `i` have the prefix `"i."`.
    A solution has the last layer's objective, the sum of the iterations, and no error bound.
    """

    programs: Sequence[Program]
    widths: Sequence[int]

    def check(self) -> None:
        programs, widths = self.programs, self.widths
        if not isinstance(programs, Sequence) or not programs:
            raise ValueError(f"programs must be a list of programs, not {programs!r}")
        for program in programs:
            if not isinstance(program, Program):
                raise ValueError(f"a Stack holds programs, not {program!r}")
            program.check()
        if np.ndim(widths) != 1 or len(widths) != len(programs) - 1:
            raise ValueError(
                f"widths must list the {len(programs) - 1} sizes between {len(programs)} layers, "
                f"not {widths!r}"
            )
        for width in widths:
            validation.check_count("each of widths", width, 1, validation.MAX_VARIABLES)

    def layers(self) -> list[tuple[str, Program]]:
        return [
            (f"{index}.{prefix}", layer)
            for index, program in enumerate(self.programs)
            for prefix, layer in program.layers()
        ]

    def compiled(self, n_outputs: int, known: bool = False) -> CompiledConstraints | None:
        return self.programs[-1].compiled(n_outputs, known)

    def check_constraints(self, n_inputs: int, n_outputs: int) -> None:
        for program, width in zip(self.programs[:-1], map(int, self.widths), strict=True):
            if (compiled := program.compiled(width)) and compiled.varies_by_sample:
                raise ValueError(
                    "only the last program of a Stack has constraints that name inputs"
                )
            program.check_constraints(n_inputs, width)
        self.programs[-1].check_constraints(n_inputs, n_outputs)

    def sizes(self, params: Params) -> tuple[int, int]:
        (first, bottom), (last, top) = self.layers()[0], self.layers()[-1]
        return bottom.sizes(under(first, params))[0], top.sizes(under(last, params))[1]

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        sizes = [n_inputs, *map(int, self.widths), n_outputs]
        return {
            f"{index}.{name}": shape
            for index, program in enumerate(self.programs)
            for name, shape in program.shapes(*sizes[index : index + 2]).items()
        }

    def initial_values(self, shapes: Shapes, rng: np.random.Generator) -> Params:
        return {
            prefix + name: array
            for prefix, layer in self.layers()
            for name, array in layer.initial_values(under(prefix, shapes), rng).items()
        }
