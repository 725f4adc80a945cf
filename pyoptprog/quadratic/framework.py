"""What `solve_qp` and `CvxpyLayer` need of PyTorch or JAX, so that both share the rest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.quadratic import batches, passes


class Framework(NamedTuple):
    xp: Any
    """The module of its array functions."""
    convert: Callable[[str, Any], Any]
    """A caller's value, with its name for errors, as an array of floats."""
    eps: Callable[[Any, Any], float]
    """The `eps` of the type of a caller's value, from that value and its conversion."""
    constant: Callable[[np.ndarray], Any]
    add_at: Callable[[Any, Any, Any], Any]
    """An array, with terms added at places of its last axis."""
    checked: Callable[[Any, Any, str, str], Any]
    """A value, once it and the other arguments have passed `declarations.check_value`."""
    solve_flat: Callable[..., tuple[Any, Any]]
    """`solve` for flat arrays, which are followed by the shape of their batch."""

    def solve_qp(self, given: Sequence[Any], smoothing: float) -> tuple[Any, Any]:
        """`y` and the statuses, for the five arguments as the caller gave them."""
        arrays = [self.convert(*pair) for pair in zip(batches.AXES, given, strict=True)]
        eps = [self.eps(*pair) for pair in zip(given, arrays, strict=True)]
        return self.solve(arrays, smoothing, eps, given)

    def solve(
        self, arrays: Sequence[Any], smoothing: float, eps: Sequence[float], like: Sequence[Any]
    ) -> tuple[Any, Any]:
        """`solve_qp` for converted arguments, which were given in types with this `eps`.

        `y` has the widest type of the framework's own floating arrays among `like`.
        """
        flat, batch = batches.flatten(self.xp, arrays)
        return self.solve_flat(flat, batch, passes.check_smoothing(smoothing), eps, like)
