"""What `CvxpyLayer` does around `solve_qp`, in the operations of PyTorch or JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pyoptprog import storage
from pyoptprog.quadratic.batches import joint_batch
from pyoptprog.quadratic.declarations import declarations_of
from pyoptprog.quadratic.solver_options import check_layer_options, check_solver_args


class Framework(NamedTuple):
    """What the layer needs of PyTorch or JAX."""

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
    solve: Callable[[Sequence[Any], float, Sequence[float], Sequence[Any]], tuple[Any, Any]]
    """`y` and the statuses, from arrays, `smoothing`, the arrays' `eps` and the caller's values."""


class CvxpyLayerBase:
    """All of a `CvxpyLayer` but its `framework`."""

    framework: ClassVar[Framework]

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        *,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        check_layer_options(options)
        self._reduced = ReducedProblem(problem, parameters, variables)
        self.smoothing = smoothing

    def forward(
        self,
        *values: Any,
        return_status: bool = False,
        solver_args: Mapping[str, Any] | None = None,
        warm_start: bool = False,
    ) -> tuple[Any, ...]:
        """An array for each variable, and with `return_status` a last one as from `solve_qp`."""
        check_solver_args(solver_args)
        arrays, eps = self._reduced.arguments(self.framework, values)
        y, status = self.framework.solve(arrays, self.smoothing, eps, values)
        variables = [
            y[..., self.framework.constant(places.ravel())].reshape((*y.shape[:-1], *places.shape))
            for places in self._reduced.places
        ]
        return (*variables, status) if return_status else tuple(variables)


class ReducedProblem:
    """Maps from parameters to `solve_qp`'s arguments, and its variables' `places` in `y`.

    It holds only arrays and plain tuples, and so is copied and pickled without CVXPY.
    """

    def __init__(self, problem: Any, parameters: Sequence[Any], variables: Sequence[Any]) -> None:
        from pyoptprog.quadratic.canonical import canonicalise

        self.maps, self.places = canonicalise(problem, parameters, variables)
        self.parameters = [(str(parameter), parameter.shape) for parameter in parameters]
        self.declarations = [
            (k, *declaration)
            for k, parameter in enumerate(parameters)
            for declaration in declarations_of(parameter)
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(storage.migrate_reduced_problem(state))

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
        # The result has the batch's axes even if no parameter that has them enters an argument.
        if [array.ndim for array in arrays] == [start.ndim for start, _ in self.maps]:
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


def _batch_axes(label: str, given: tuple[int, ...], declared: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of the `given` shape that come before a parameter's `declared` shape."""
    split = len(given) - len(declared)
    if split < 0 or given[split:] != declared:
        raise ValueError(f"{label} has shape {given}, which must end in {declared}")
    return given[:split]
