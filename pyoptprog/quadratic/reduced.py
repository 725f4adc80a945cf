"""What `CvxpyLayer` does around `solve_qp`, in the operations of PyTorch or JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pyoptprog import storage
from pyoptprog.quadratic.batches import joint_batch
from pyoptprog.quadratic.declarations import declarations_of
from pyoptprog.quadratic.matrices import StoredMatrix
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
    take: Callable[[Any, Any], Any]
    """The entries at places of an array's last axis."""
    add_at: Callable[[Any, Any, Any], Any]
    """An array, with terms added at places of its last axis."""
    checked: Callable[[Any, Any, str, str], Any]
    """A value, once it and the other arguments have passed `declarations.check_value`."""
    solve: Callable[..., tuple[Any, Any]]
    """`y` and the statuses, from the arguments of `solve_converted`."""


class CvxpyLayerBase:
    """All of a `CvxpyLayer` but its `framework`."""

    framework: ClassVar[Framework]

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        *,
        gp: bool = False,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        check_layer_options(options)
        self._reduced = ReducedProblem(problem, parameters, variables, gp)
        if smoothing and (self._reduced.cones or self._reduced.has_duals):
            raise ValueError("smoothing is only for linear constraints, without their duals")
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
        reduced = self._reduced
        arrays, eps = reduced.arguments(self.framework, values)
        result, status = self.framework.solve(
            arrays, self.smoothing, eps, values, reduced.cones, reduced.has_duals
        )
        variables = reduced.variables(self.framework, result)
        return (*variables, status) if return_status else tuple(variables)


class ReducedProblem:
    """Maps from parameters to the arguments of a solve, and from its result to the variables.

    It holds only arrays and plain tuples, and so is copied and pickled without CVXPY.
    """

    maps: list[Any]
    """An `AffineMap` for each argument. Those of `P` and `A` give their stored entries."""
    coordinates: list[np.ndarray]
    """Of those entries."""
    cones: tuple[int, ...]
    """As in `QuadraticPasses`."""
    places: list[np.ndarray]
    """Of each variable's entries, in `y` followed by the multipliers."""
    outputs: list[Any]
    """For each variable None, "exp" if `y` has its logarithm, or a dual variable's signs."""

    def __init__(
        self, problem: Any, parameters: Sequence[Any], variables: Sequence[Any], gp: bool
    ) -> None:
        from pyoptprog.quadratic.canonical import canonicalise

        vars(self).update(canonicalise(problem, parameters, variables, gp))
        self.parameters = [(str(parameter), parameter.shape) for parameter in parameters]
        self.declarations = [
            (k, *declaration)
            for k, parameter in enumerate(parameters)
            for declaration in declarations_of(parameter)
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(storage.migrate_reduced_problem(state))

    @property
    def has_duals(self) -> bool:
        return any(isinstance(output, np.ndarray) for output in self.outputs)

    def variables(self, framework: Framework, result: Any) -> list[Any]:
        """Each variable's values, from the `result` of a solve."""
        found = []
        for places, output in zip(self.places, self.outputs, strict=True):
            values = framework.take(result, framework.constant(places.ravel()))
            if isinstance(output, np.ndarray):
                values = framework.xp.where(framework.constant(output.ravel() > 0), values, -values)
            elif output == "exp":
                values = framework.xp.exp(values)
            found.append(_reshaped(values, (*result.shape[:-1], *places.shape)))
        return found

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
            array = constant(np.asarray(start.ravel() if terms else start, float))
            for k, (places, sources, weights) in terms.items():
                entries = flat[k] if k >= 0 else xp.log(flat[-1 - k])
                factors = constant(np.asarray(weights, float))
                added = framework.take(entries, constant(sources)) * factors
                if added.ndim > 1:
                    array = xp.broadcast_to(array, (*batch, start.size))
                if added.shape[:-1] != array.shape[:-1]:
                    added = xp.broadcast_to(added, (*array.shape[:-1], len(places)))
                array = framework.add_at(array, constant(places), added)
            numbers = (max(k, -1 - k) for k in terms)
            entering = (framework.eps(values[k], flat[k]) for k in numbers)
            eps.append(max([framework.eps(array, array), *entering]))
            arrays.append(_reshaped(array, (*array.shape[:-1], *start.shape)) if terms else array)
        # The result has the batch's axes even if no parameter that has them enters an argument.
        if [array.ndim for array in arrays] == [start.ndim for start, _ in self.maps]:
            arrays[1] = xp.broadcast_to(arrays[1], (*batch, *arrays[1].shape))
        n, m = len(self.maps[1][0]), len(self.maps[3][0])
        for k, height, coordinates in zip((0, 2), (n, m), self.coordinates, strict=True):
            arrays[k] = StoredMatrix(arrays[k], constant(coordinates), (height, n))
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
            flat.append(_reshaped(array, (*leading[label], math.prod(shape))))
        return flat, joint_batch(leading)


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    """Autograd would record even a step that changes nothing."""
    return array if tuple(array.shape) == shape else array.reshape(shape)


def _batch_axes(label: str, given: tuple[int, ...], declared: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of the `given` shape that come before a parameter's `declared` shape."""
    split = len(given) - len(declared)
    if split < 0 or given[split:] != declared:
        raise ValueError(f"{label} has shape {given}, which must end in {declared}")
    return given[:split]
