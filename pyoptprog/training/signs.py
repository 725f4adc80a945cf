"""The signs that parameters keep in training, so that predictions are monotone in some inputs."""

from typing import Any, NamedTuple, Self

import numpy as np

from pyoptprog.engines.arrays import Params
from pyoptprog.programs.base import Program
from pyoptprog.training.losses import Loss


class SignRule(NamedTuple):
    """Julia's type of this name. All its arrays are empty if no input is monotone.

    Each entry of an array in `parameters` is 1 or -1 for that sign, or 0 to stay zero. `B[i, k]`
    has the sign `terms[i] * inputs[k]`, and is free if `inputs[k]` is zero.
    """

    parameters: Params
    terms: np.ndarray
    inputs: np.ndarray

    @classmethod
    def of(cls, program: Program, loss: Loss, directions: np.ndarray | None) -> Self:
        """The rule under which predictions move in each input's direction, or ValueError."""
        if directions is None:
            return cls({}, np.zeros(0), np.zeros(0))
        return cls(*program.monotone_signs(loss.rising_directions()), directions)

    def of_columns(self, columns: Any) -> np.ndarray:
        """The sign of each entry in these columns of `B`, or 0 where it is free."""
        return np.outer(self.terms, self.inputs[columns])

    def begin(self, params: Params) -> None:
        """Give random initial parameters their signs, in place."""
        for name, signs in self.parameters.items():
            params[name][:] = signs * abs(params[name])
        if len(columns := np.flatnonzero(self.inputs)):
            params["B"][:, columns] = self.of_columns(columns) * abs(params["B"][:, columns])

    def to_julia(self, dtype: np.dtype) -> dict[str, Any]:
        parameters = {name: np.array(a.T, dtype, order="C") for name, a in self.parameters.items()}
        terms, inputs = self.terms.astype(dtype), self.inputs.astype(dtype)
        return {"parameters": parameters, "terms": terms, "inputs": inputs}
