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
    prefix: str
    shapes: dict[str, tuple[int, ...]]
    """Those of the layer's parameters, by their names without the `prefix`."""
    n_inputs: int
    n_outputs: int
    n_variables: int
    """The outputs, and then any hidden variables."""
    constraints: CompiledConstraints | None
    barrier: float


class Engine(Protocol):
    """A program's layers, ready to solve for parameters of one set of shapes and one precision.

    All arguments have been checked. If the last layer has constraints, `regions` are those
    constraints bound to `X`.
    """

    def solve(
        self, params: Params, X: Inputs, regions: Regions | None, stop: Stopping, y0: Starts = None
    ) -> Solution:
        """With each layer's state, so that the solution can be a `y0`."""

    def predict(self, params: Params, X: Inputs, stop: Stopping) -> Solution:
        """`solve` without regions, which saves memory by keeping no states."""
