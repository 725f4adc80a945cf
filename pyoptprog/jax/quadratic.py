"""`solve_qp` as a pure function."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import JAXSparse

from pyoptprog.constraints.precision import eps_of
from pyoptprog.engines.quadratic import AXES, Options, row_count, state_width
from pyoptprog.jax.primitives import define, on_host, shapes_of
from pyoptprog.quadratic import batches, passes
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
    of them. `y` has the widest type of the JAX arrays among them, and at least float32. A row that
    is infeasible or unbounded is NaN, and adds nothing to any gradient.

    With `return_status`, the result is `(y, status)`, with the number of each row's `Status`.
    """
    given = P, q, A, lower, upper
    arrays = [as_array(*pair) for pair in zip(AXES, given, strict=True)]
    eps = [given_eps(*pair) for pair in zip(given, arrays, strict=True)]
    y, status = solve_arrays(arrays, smoothing, eps, given)
    return (y, status) if return_status else y


def solve_arrays(
    arrays: Sequence[jax.Array], smoothing: float, eps: Sequence[float], like: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    """`y` and the statuses, for converted arguments that were given in types with this `eps`.

    `y` has the widest type of the JAX arrays among `like`, and at least float32.
    """
    arrays, batch = batches.flatten(jnp, arrays)
    dtype = _result_type(like)
    solver = Options(passes.check_smoothing(smoothing), tuple(eps), eps_of(dtype))
    options = _Options(solver, batch, dtype)
    if 0 in batch:
        found = jnp.zeros((0, arrays[1].shape[-1] + 1), options.dtype)
    else:
        # Here a failure to set up raises its own error, which it could not in a callback.
        calls.require(("Quadratic",))
        found = _solve(*arrays, options=options)
    found = found.reshape(*batch, found.shape[1])
    return found[..., :-1], found[..., -1].astype(int)


def given_eps(value: Any, converted: jax.Array) -> float:
    """The `eps` of the type in which the caller gave `value`, or to which JAX rounded it."""
    is_float = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating)
    return float(jnp.finfo(value.dtype if is_float else converted.dtype).eps)


def as_array(name: str, value: Any) -> jax.Array:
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


def _result_type(given: Sequence[Any]) -> np.dtype:
    own = [v for v in given if isinstance(v, jax.Array) and jnp.issubdtype(v.dtype, jnp.floating)]
    return jnp.result_type(np.float32, *own) if own else jnp.result_type(float)


class _Options(NamedTuple):
    solver: Options
    batch: tuple[int, ...]
    dtype: np.dtype


def _shape(*arrays: Any, options: _Options) -> Any:
    """A primitive's one result: each row's `y`, and then its status."""
    shape = row_count(arrays), arrays[1].shape[-1] + 1
    return arrays[1].update(shape=shape, dtype=options.dtype, weak_type=False)


def _forward(options: _Options, arrays: Sequence[Any], reversible: bool) -> list[jax.Array]:
    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        found = passes.forward(values, options.batch, options.solver)
        results[0][:, :-1], results[0][:, -1] = found["y"], found["status"]
        results[1][...] = found["state"].view(np.uint32)

    # The state is float64, which JAX may not allow, so it travels as pairs of words.
    (m, n), rows = arrays[2].shape[-2:], row_count(arrays)
    result = jax.ShapeDtypeStruct((rows, n + 1), options.dtype)
    state = jax.ShapeDtypeStruct((rows, 2 * state_width(n, m, options.solver.smoothing)), np.uint32)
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
