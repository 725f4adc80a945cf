"""The two passes of a program as a layer, on NumPy arrays: what PyTorch and JAX both call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyoptprog.engines.arrays import Params, check_inputs, is_finite, under
from pyoptprog.engines.solution import Solution, warn_doubtful, warn_unconverged
from pyoptprog.programs.base import Program


@dataclass(frozen=True)
class Passes:
    """`arrays` are the input, with a row for each sample, and then the parameters `names`."""

    program: Program
    names: tuple[str, ...]
    tol: float | None
    max_iter: int | None

    def forward(self, arrays: Sequence[np.ndarray], reversible: bool) -> Solution:
        """A `reversible` solution has longer states, which make `backward` faster."""
        X = check_inputs(arrays[0])
        params = self.program.check_params(self._named(arrays), X.shape[1], X.dtype)
        keep = reversible and self._is_native()
        solution = self.program.solve_checked(
            params, X, self.tol, self.max_iter, keep_products=keep
        )
        warn_unconverged(int((~solution.converged).sum()), len(X))
        return solution

    def backward(
        self,
        arrays: Sequence[np.ndarray],
        converged: np.ndarray,
        states: Sequence[np.ndarray],
        dY: np.ndarray,
        wanted: Sequence[bool],
    ) -> list[np.ndarray]:
        """The gradients of the `wanted` ones among `arrays`, which `forward` has checked."""
        if not is_finite(dY):
            # Training in low precision finds that its scale is too large by such gradients.
            pairs = zip(arrays, wanted, strict=True)
            return [np.full(array.shape, np.nan, array.dtype) for array, asked in pairs if asked]
        names = [name for name, asked in zip(self.names, wanted[1:], strict=True) if asked]
        grads, dX, failed = self.program.engine().pullback(
            self._named(arrays), np.ascontiguousarray(arrays[0]), states, dY, names, wanted[0]
        )
        # A row that the loss leaves out cannot spoil a gradient.
        warn_doubtful((failed | ~converged) & dY.any(axis=1))
        return [dX] * wanted[0] + [np.asarray(grads[name], order="C") for name in names]

    def state_widths(self, params: Params, reversible: bool) -> list[int]:
        """The widths of the states that `forward` gives. Only the shapes of `params` are read."""
        widths = self.program.state_widths(params)
        if not (reversible and self._is_native()):
            return widths
        terms = [under(prefix, params)["B"].shape[0] for prefix, _ in self.program.layers()]
        return [width + count for width, count in zip(widths, terms, strict=True)]

    def _named(self, arrays: Sequence[np.ndarray]) -> Params:
        return dict(zip(self.names, arrays[1:], strict=True))

    def _is_native(self) -> bool:
        return all(layer.native for _, layer in self.program.layers())
