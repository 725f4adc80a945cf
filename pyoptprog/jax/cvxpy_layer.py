"""A CVXPY problem as a pure function."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from pyoptprog.jax.quadratic import as_array, result_type, solve_qp
from pyoptprog.quadratic.reduced import Framework, ReducedProblem

_JAX = Framework(jnp, as_array, jnp.asarray, lambda a, at, terms: a.at[..., at].add(terms))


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
        arrays = self._reduced.arguments(_JAX, values)
        y, status = solve_qp(*arrays, smoothing=self.smoothing, return_status=True)
        y = y.astype(result_type(values))
        return *self._reduced.variables(_JAX, y), *[status] * return_status
