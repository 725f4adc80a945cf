"""A CVXPY problem as a pure function."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyoptprog.jax.primitives import on_host
from pyoptprog.jax.quadratic import as_array, given_eps, solve_arrays
from pyoptprog.quadratic.declarations import check_value
from pyoptprog.quadratic.reduced import Framework, ReducedProblem
from pyoptprog.quadratic.solver_options import check_solver_args


def _checked(value: jax.Array, operand: jax.Array, test: str, subject: str) -> jax.Array:
    """`value`, once it has passed `check_value`: at once, or as a traced computation runs."""
    if isinstance(value, jax.core.Tracer) or isinstance(operand, jax.core.Tracer):
        return _checked_on_host(value, operand, test, subject)
    check_value(np.asarray(value), np.asarray(operand), test, subject)
    return value


@functools.partial(jax.jit, static_argnames=("test", "subject"))
def _checked_on_host(value: jax.Array, operand: jax.Array, test: str, subject: str) -> jax.Array:
    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        check_value(values[0], values[1], test, subject)
        results[0][...] = 0

    shape = jax.ShapeDtypeStruct((), value.dtype)
    (zero,) = on_host(run, [shape], [jax.lax.stop_gradient(value), operand])
    # The compiler would drop a callback whose result is not used.
    return value + zero


_JAX = Framework(
    jnp, as_array, given_eps, jnp.asarray, lambda a, at, terms: a.at[..., at].add(terms), _checked
)


class CvxpyLayer:
    """`pyoptprog.torch.CvxpyLayer` for JAX's arrays, under `jit`, `grad` and `vmap`."""

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        *,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        self._reduced = ReducedProblem(problem, parameters, variables, options)
        self.smoothing = smoothing

    def __call__(
        self,
        *values: Any,
        return_status: bool = False,
        solver_args: Mapping[str, Any] | None = None,
        warm_start: bool = False,
    ) -> tuple[jax.Array, ...]:
        check_solver_args(solver_args)
        arrays, eps = self._reduced.arguments(_JAX, values)
        y, status = solve_arrays(arrays, self.smoothing, eps, values)
        return *self._reduced.variables(_JAX, y), *[status] * return_status
