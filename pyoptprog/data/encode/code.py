"""The interface of a code, which turns one column of a table into some of a model's inputs."""

from abc import abstractmethod

import numpy as np
from pydantic import BaseModel, ConfigDict

from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Block
from pyoptprog.data.read.table import Cells


class Stored(BaseModel):
    """A part of a model file, which is validated when the file is read."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Code(Stored):
    """The code of the column `name`."""

    name: str

    @property
    def width(self) -> int:
        """The number of inputs."""
        return 1

    @property
    def entries(self) -> int:
        """The number of values that a sample takes in a sparse or factored matrix."""
        return 1

    @property
    def nonzeros(self) -> int:
        """The number of a sample's inputs that are usually not zero."""
        return self.width

    @property
    def directions(self) -> np.ndarray:
        """1 for each input that rises with the cell, -1 for one that falls, and otherwise 0."""
        return np.zeros(self.width)

    @abstractmethod
    def read(self, cells: Cells) -> np.ndarray:
        """One number for each cell, which is equal for equal cells."""

    @abstractmethod
    def encode(self, cells: Cells, dtype: str, gaps: Gaps) -> Block:
        """The inputs for `cells`. Empty and unfamiliar cells are recorded in `gaps`."""

    @abstractmethod
    def pull(self, cells: Cells, d_inputs: np.ndarray) -> np.ndarray:
        """The gradient in each cell, given the gradients in its inputs along the last axis."""

    def rates(self, samples: int, ramp_factor: float) -> np.ndarray:
        """The relative learning rate of each input. `ramp_factor` multiplies the rates of ramps."""
        return np.ones(self.width)

    def outliers(self, cells: Cells) -> np.ndarray:
        """A mask of the cells whose inputs are too large to train on."""
        return np.zeros(len(cells.values), bool)

    def without_ramps(self, cells: Cells) -> "Code":
        """A code in which a linear model is linear in this column, fitted to `cells` if needed."""
        return self
