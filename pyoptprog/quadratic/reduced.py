"""What `CvxpyLayer` does around `solve_qp`, in the operations of PyTorch or JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.quadratic.batches import joint_batch

IGNORED = ("solver", "verbose", "canon_backend", "solver_args")
"""The options with which cvxpylayers chooses and tunes a solver."""


class Framework(NamedTuple):
    xp: Any
    convert: Callable[[str, Any], Any]
    """A caller's value, with its name for errors, as an array of floats."""
    constant: Callable[[np.ndarray], Any]
    add_at: Callable[[Any, Any, Any], Any]
    """An array, with terms added at places of its last axis."""


class ReducedProblem:
    """It holds only arrays, and so is copied and pickled without CVXPY."""

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        options: Mapping[str, Any],
    ) -> None:
        if unknown := options.keys() - {*IGNORED, "gp"}:
            raise TypeError(f"CvxpyLayer has no option {min(unknown)!r}")
        if options.get("gp"):
            raise ValueError("a geometric program needs exponential cones: use cvxpylayers for it")
        from pyoptprog.quadratic.canonical import canonicalise

        maps, self.places = canonicalise(problem, parameters, variables)
        self.maps = [
            (constant, {k: tuple(t) for k, t in terms.items()}) for constant, terms in maps
        ]
        self.parameters = [(str(parameter), parameter.shape) for parameter in parameters]

    def arguments(self, framework: Framework, values: Sequence[Any]) -> list[Any]:
        """Those of `solve_qp`. One is shared unless a parameter with batch axes enters it."""
        xp, constant = framework.xp, framework.constant
        flat, batch = self._flatten(framework, values)
        arrays: list[Any] = []
        for start, terms in self.maps:
            # `P` stays in float32, by whose rounding its convexity must then be judged.
            narrow = not arrays and terms and all(flat[k].dtype == xp.float32 for k in terms)
            dtype = np.float32 if narrow else np.float64
            array = constant(np.asarray(start.ravel(), dtype))
            for k, (places, sources, weights) in terms.items():
                added = flat[k][..., constant(sources)] * constant(np.asarray(weights, dtype))
                if added.ndim > 1:
                    array = xp.broadcast_to(array, (*batch, start.size))
                added = xp.broadcast_to(added, (*array.shape[:-1], len(places)))
                array = framework.add_at(array, constant(places), added)
            arrays.append(array.reshape((*array.shape[:-1], *start.shape)))
        if all(
            array.ndim == start.ndim for array, (start, _) in zip(arrays, self.maps, strict=True)
        ):
            arrays[1] = xp.broadcast_to(arrays[1], (*batch, *arrays[1].shape))
        return arrays

    def _flatten(self, framework: Framework, values: Sequence[Any]) -> tuple[list[Any], Any]:
        if len(values) != len(self.parameters):
            raise ValueError(
                f"the layer takes a value for each of {len(self.parameters)} parameters, and was "
                f"given {len(values)}"
            )
        flat, leading = [], {}
        for k, ((name, shape), value) in enumerate(zip(self.parameters, values, strict=True)):
            array = framework.convert(label := f"parameter {k} ({name})", value)
            split = array.ndim - len(shape)
            if split < 0 or tuple(array.shape[split:]) != shape:
                raise ValueError(
                    f"{label} has shape {tuple(array.shape)}, which must end in {shape}"
                )
            leading[label] = tuple(array.shape[:split])
            flat.append(array.reshape((*leading[label], math.prod(shape))))
        return flat, joint_batch(leading)

    def variables(self, framework: Framework, y: Any) -> list[Any]:
        return [
            y[..., framework.constant(places.ravel())].reshape((*y.shape[:-1], *places.shape))
            for places in self.places
        ]
