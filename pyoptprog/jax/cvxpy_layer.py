"""A CVXPY problem as a pure function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from pyoptprog.jax.primitives import on_host
from pyoptprog.jax.quadratic import as_array, given_eps, solve_converted
from pyoptprog.quadratic.declarations import check_value
from pyoptprog.quadratic.reduced import CvxpyLayerBase, Framework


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


def _take(array: jax.Array, places: jax.Array) -> jax.Array:
    return array[..., places]


def _add_at(array: jax.Array, places: jax.Array, terms: jax.Array) -> jax.Array:
    return array.at[..., places].add(terms)


class CvxpyLayer(CvxpyLayerBase):
    """`pyoptprog.torch.CvxpyLayer` for JAX's arrays, under `jit`, `grad` and `vmap`."""

    framework = Framework(
        jnp, as_array, given_eps, jnp.asarray, _take, _add_at, _checked, solve_converted
    )
    __call__ = CvxpyLayerBase.forward
