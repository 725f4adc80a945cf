"""The length of the *state* that Julia saves of each sample for the reverse pass.

Julia lays a state out, beginning with the variables. Python must foresee its length, because
PyTorch and JAX need the shapes of results while they trace, which may be before Julia has started.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pyoptprog.engines.protocol import Layer

# What a solver saves besides its `n` variables, from its options. Newton's method saves nothing.
_SAVED: dict[str, Callable[[dict[str, Any], int], int]] = {
    "CoordinateCycling": lambda options, n: (options["cycles"] + 1) * n,
    "FluxProgram": lambda options, n: options["steps"] * n if options["solver"] == "descent" else 0,
    "LinearProgram": lambda options, n: 2 * (n + 1),
    "QuadraticProgram": lambda options, n: 2 * (n + 1),
    "UnrolledDescent": lambda options, n: options["steps"] * n,
}
# A multiplier and two slacks.
_PER_CONSTRAINT = 3


def state_widths(layers: Sequence[Layer], with_offsets: bool = False) -> list[int]:
    """For each layer. `with_offsets` adds room for `B x`, which spares `pullback` that product."""
    with_offsets = with_offsets and all(layer.family.native for layer in layers)
    widths = []
    for layer in layers:
        width = layer.n_variables + _PER_CONSTRAINT * len(layer.constraints or ())
        if saved := _SAVED.get(layer.family.julia_type):
            width += saved(layer.options, layer.n_variables)
        widths.append(width + layer.shapes["B"][0] if with_offsets else width)
    return widths


def quadratic_state_width(variables: int, constraints: int, smoothing: float) -> int:
    """For `solve_qp`, whose state is of float64."""
    return 2 * variables + (_PER_CONSTRAINT * constraints + 1 if smoothing else constraints)
