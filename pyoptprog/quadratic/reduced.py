"""What `CvxpyLayer` does around `solve_qp`, in the operations of PyTorch or JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyoptprog.quadratic.batches import joint_batch
from pyoptprog.quadratic.declarations import declarations_of
from pyoptprog.quadratic.solver_options import check_layer_options


class Framework(NamedTuple):
    xp: Any
    convert: Callable[[str, Any], Any]
    """A caller's value, with its name for errors, as an array of floats."""
    eps: Callable[[Any, Any], float]
    """The `eps` of the type of a caller's value, from that and its conversion."""
    constant: Callable[[np.ndarray], Any]
    add_at: Callable[[Any, Any, Any], Any]
    """An array, with terms added at places of its last axis."""
    checked: Callable[[Any, Any, str, str], Any]
    """A value, once it and the other arguments have passed `declarations.check_value`."""


class ReducedProblem:
    """It holds only arrays, and so is copied and pickled without CVXPY."""

    declarations: Sequence[tuple[int, str, np.ndarray, str]] = ()
    """A parameter's number, and the fields of a `Declaration`. The first pickles have none."""

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        options: Mapping[str, Any],
    ) -> None:
        check_layer_options(options)
        from pyoptprog.quadratic.canonical import canonicalise

        maps, self.places = canonicalise(problem, parameters, variables)
        self.maps = [
            (constant, {k: tuple(t) for k, t in terms.items()}) for constant, terms in maps
        ]
        self.parameters = [(str(parameter), parameter.shape) for parameter in parameters]
        self.declarations = [
            (k, *declaration)
            for k, parameter in enumerate(parameters)
            for declaration in declarations_of(parameter)
        ]

    def arguments(
        self, framework: Framework, values: Sequence[Any]
    ) -> tuple[list[Any], list[float]]:
        """The arguments of `solve_qp`, and for each the `eps` of the coarsest value that enters it.

        An argument is shared unless a parameter with batch axes enters it.
        """
        xp, constant = framework.xp, framework.constant
        flat, batch = self._flatten(framework, values)
        arrays: list[Any] = []
        eps: list[float] = []
        for start, terms in self.maps:
            array = constant(np.asarray(start.ravel(), float))
            for k, (places, sources, weights) in terms.items():
                added = flat[k][..., constant(sources)] * constant(np.asarray(weights, float))
                if added.ndim > 1:
                    array = xp.broadcast_to(array, (*batch, start.size))
                added = xp.broadcast_to(added, (*array.shape[:-1], len(places)))
                array = framework.add_at(array, constant(places), added)
            entering = (framework.eps(values[k], flat[k]) for k in terms)
            eps.append(max([framework.eps(array, array), *entering]))
            arrays.append(array.reshape((*array.shape[:-1], *start.shape)))
        if all(
            array.ndim == start.ndim for array, (start, _) in zip(arrays, self.maps, strict=True)
        ):
            arrays[1] = xp.broadcast_to(arrays[1], (*batch, *arrays[1].shape))
        return arrays, eps

    def _flatten(self, framework: Framework, values: Sequence[Any]) -> tuple[list[Any], Any]:
        if len(values) != len(self.parameters):
            raise ValueError(
                f"the layer takes a value for each of {len(self.parameters)} parameters, and was "
                f"given {len(values)}"
            )
        flat, leading = [], {}
        for k, ((name, shape), value) in enumerate(zip(self.parameters, values, strict=True)):
            label = f"parameter {k} ({name})"
            # A sparse value of the wrong shape is refused before it is made dense.
            shaped = value if hasattr(value, "shape") else framework.convert(label, value)
            leading[label] = _batch_axes(label, tuple(shaped.shape), shape)
            array = framework.convert(label, shaped)
            for number, test, operand, description in self.declarations:
                if number == k:
                    subject = f"{label} was declared {description}"
                    array = framework.checked(array, framework.constant(operand), test, subject)
            flat.append(array.reshape((*leading[label], math.prod(shape))))
        return flat, joint_batch(leading)

    def variables(self, framework: Framework, y: Any) -> list[Any]:
        return [
            y[..., framework.constant(places.ravel())].reshape((*y.shape[:-1], *places.shape))
            for places in self.places
        ]


def _batch_axes(label: str, given: tuple[int, ...], declared: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of the `given` shape that come before a parameter's `declared` shape."""
    split = len(given) - len(declared)
    if split < 0 or given[split:] != declared:
        raise ValueError(f"{label} has shape {given}, which must end in {declared}")
    return given[:split]
