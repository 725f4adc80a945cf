"""`solve_qp` as a pure function, and JAX as a `Framework`."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import JAXSparse

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.jax.primitives import define, on_host, shapes_of
from pyoptprog.quadratic import batches, passes
from pyoptprog.quadratic.batches import sample_count
from pyoptprog.quadratic.declarations import check_value
from pyoptprog.quadratic.framework import Framework
from pyoptprog.quadratic.passes import Options, state_width
from pyoptprog.quadratic.solving import as_floats
from pyoptprog.runtime.bridge import calls


def solve_qp(
    P: Any,
    q: Any,
    A: Any,
    lower: Any,
    upper: Any,
    *,
    smoothing: float = 0.0,
    return_status: bool = False,
) -> Any:
    """The minimiser `y` of `y'P y / 2 + q'y` subject to `lower <= A y <= upper`.

    The arguments are those of `pyoptprog.solve_qp`. It works under `jit`, `vmap`, and `grad` in any
    of them. `y` has the widest type of the JAX arrays among them, and at least float32. A sample
    that is infeasible or unbounded is NaN, and adds nothing to any gradient.

    With `return_status`, the result is `(y, status)`, with the number of each sample's `Status`.
    """
    y, status = JAX.solve_qp((P, q, A, lower, upper), smoothing)
    return (y, status) if return_status else y


def _solve_flat(
    arrays: Sequence[Any], batch: tuple, smoothing: float, eps: Sequence[float], like: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    dtype = _result_type(like)
    options = _Options(Options(smoothing, tuple(eps), eps_of(dtype)), batch, dtype)
    if 0 in batch:
        found = jnp.zeros((0, arrays[1].shape[-1] + 1), options.dtype)
    else:
        # Here a failure to set up raises its own error, which it could not in a callback.
        calls.require(("Quadratic",))
        found = _solve(*arrays, options=options)
    found = found.reshape(*batch, found.shape[1])
    return found[..., :-1], found[..., -1].astype(int)


def _given_eps(value: Any, converted: jax.Array) -> float:
    """The `eps` of the type in which the caller gave `value`, or to which JAX rounded it."""
    is_float = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating)
    return float(jnp.finfo(value.dtype if is_float else converted.dtype).eps)


def _as_array(name: str, value: Any) -> jax.Array:
    """`value` in float32 if it is of a float type no wider, and otherwise in JAX's widest."""
    if isinstance(value, JAXSparse):
        batches.check_dense_size(name, value.shape)
        value = value.todense()
    if not isinstance(value, jax.Array):
        return jnp.asarray(as_floats(name, value))
    if jnp.iscomplexobj(value):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype != np.float64
    return value.astype(np.float32 if narrow else float)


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


def _add_at(array: jax.Array, places: jax.Array, terms: jax.Array) -> jax.Array:
    return array.at[..., places].add(terms)


JAX = Framework(jnp, _as_array, _given_eps, jnp.asarray, _add_at, _checked, _solve_flat)


def _result_type(given: Sequence[Any]) -> np.dtype:
    own = [v for v in given if isinstance(v, jax.Array) and jnp.issubdtype(v.dtype, jnp.floating)]
    return jnp.result_type(np.float32, *own) if own else jnp.result_type(float)


class _Options(NamedTuple):
    solver: Options
    batch: tuple[int, ...]
    dtype: np.dtype


def _shape(*arrays: Any, options: _Options) -> Any:
    """A primitive's one result: each sample's `y`, and then its status."""
    shape = sample_count(arrays), arrays[1].shape[-1] + 1
    return arrays[1].update(shape=shape, dtype=options.dtype, weak_type=False)


def _forward(options: _Options, arrays: Sequence[Any], reversible: bool) -> list[jax.Array]:
    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        found = passes.forward(values, options.batch, options.solver)
        results[0][:, :-1], results[0][:, -1] = found["y"], found["status"]
        results[1][...] = found["state"].view(np.uint32)

    # The state is float64, which JAX may not allow, so it travels as pairs of words.
    samples = sample_count(arrays)
    m, n = arrays[2].shape[-2:]
    words = 2 * state_width(n, m, options.solver.smoothing)
    result = jax.ShapeDtypeStruct((samples, n + 1), options.dtype)
    state = jax.ShapeDtypeStruct((samples, words), np.uint32)
    return on_host(run, [result, state], arrays)


def _backward(
    options: _Options, wanted: list[bool], saved: Sequence[Any], dy: Any
) -> list[jax.Array]:
    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        *arrays, state, dY = values
        grads = passes.backward(arrays, state.view(float), dY[:, :-1], wanted, options.solver)
        for result, grad in zip(results, grads, strict=True):
            result[...] = grad

    return on_host(run, shapes_of(saved, wanted), [*saved, dy])


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, options: _Options) -> Any:
    flat, batch = batches.joined(jnp, arrays, axes)
    found = _solve(*flat, options=options._replace(batch=(batch[0], *options.batch)))
    return found.reshape(*batch, found.shape[1]), 0


_solve = define("pyoptprog_solve_qp", _forward, _backward, _shape, _batch)
