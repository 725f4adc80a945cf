"""What an engine is told of a program, and what every engine can do."""

from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.solution import Solution

Starts = Solution | np.ndarray | None
"""An earlier solution, or the last layer's starting points."""


class Stopping(NamedTuple):
    tol: float
    max_iter: int


class Family(Protocol):
    """The class of a program. `Program` describes these attributes."""

    julia_type: ClassVar[str]
    julia_file: ClassVar[Path | None]
    native: ClassVar[bool]
    has_flux_model: ClassVar[bool]


class Layer(NamedTuple):
    """One layer of a program, for parameters of given shapes, as plain values."""

    family: type[Family]
    options: dict[str, Any]
    """The fields of the family's Julia type. The NumPy engine reads the same ones."""
    julia_part: str
    prefix: str
    names: tuple[str, ...]
    """The names of the layer's parameters, without the `prefix`."""
    n_inputs: int
    n_outputs: int
    n_hidden: int
    constraints: CompiledConstraints | None
    barrier: float


class Engine(Protocol):
    """A program's layers, ready to solve for parameters of one set of shapes and one precision.

    All arguments have been checked. If the last layer has constraints, `regions` are those
    constraints bound to `X`.
    """

    def solve(
        self, params: Params, X: Inputs, regions: Regions | None, stop: Stopping, y0: Starts = None
    ) -> Solution: ...

    def predict(self, params: Params, X: Inputs, stop: Stopping) -> tuple[np.ndarray, int]:
        """Only the outputs, and how many samples did not converge. It takes no regions."""
