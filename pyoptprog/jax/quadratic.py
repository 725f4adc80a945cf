"""`solve_qp` as a pure function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR, JAXSparse
from scipy.sparse import issparse

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.engines.julia.states import quadratic_state_width
from pyoptprog.jax.primitives import Call, apply
from pyoptprog.programs.passes import Arrays
from pyoptprog.quadratic import batches, limits
from pyoptprog.quadratic.matrices import StoredMatrix
from pyoptprog.quadratic.passes import QuadraticPasses, check_smoothing
from pyoptprog.quadratic.solving import as_argument, as_floats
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
    given = P, q, A, lower, upper
    arrays = [_as_argument(*pair) for pair in zip(batches.ARGUMENTS, given, strict=True)]
    eps = [given_eps(*pair) for pair in zip(given, arrays, strict=True)]
    y, status = solve_converted(arrays, smoothing, eps, given)
    return (y, status) if return_status else y


def solve_converted(
    arrays: Sequence[Any],
    smoothing: float,
    eps: Sequence[float],
    given: Sequence[Any],
    cones: tuple[int, ...] = (),
    duals: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """`y` and the statuses, for `arrays` that come from the `given` values, of types with `eps`."""
    flat, batch = batches.flatten(jnp, arrays, jnp.asarray)
    floats = [*filter(_is_float_array, given)]
    dtype = jnp.result_type(np.float32, *floats) if floats else jnp.result_type(float)
    fields = check_smoothing(smoothing), tuple(eps), eps_of(dtype), batch, cones, duals
    call = _QuadraticCall(*fields, dtype=dtype)
    if 0 in batch:
        found = jnp.zeros((0, call.result_width(flat) + 1), dtype)
    else:
        # Here a failure to set up raises its own error, which it could not in a callback.
        calls.require(("Quadratic",))
        found = apply(*flat, call=call)
    found = found.reshape(*batch, found.shape[1])
    return found[..., :-1], found[..., -1].astype(int)


def _is_float_array(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating)


def given_eps(value: Any, converted: Any) -> float:
    """The `eps` of the type in which the caller gave `value`, or to which JAX rounded it."""
    return float(jnp.finfo(value.dtype if _is_float_array(value) else converted.dtype).eps)


def _as_argument(name: str, value: Any) -> jax.Array | StoredMatrix:
    """`as_array`, but a sparse `P` or `A` stays sparse."""
    if issparse(value) and isinstance(found := as_argument(name, value), StoredMatrix):
        return found.converted(jnp.asarray)
    entries = value.to_bcoo() if isinstance(value, BCSR) else value
    is_stored = isinstance(entries, BCOO) and (entries.n_sparse, entries.n_dense) == (2, 0)
    if not (is_stored and batches.AXES[name] == 2):
        return as_array(name, value)
    values = as_array(name, entries.data)[..., None]
    values = jnp.broadcast_to(values, (*entries.shape[:-2], entries.nse, 1))
    return StoredMatrix(values, entries.indices.astype(np.int32), entries.shape[-2:])


def as_array(name: str, value: Any) -> jax.Array:
    """`value` in float32 if it is of a float type no wider, and otherwise in JAX's widest."""
    if isinstance(value, JAXSparse):
        limits.check_dense_size(name, value.shape)
        value = value.todense()
    if not isinstance(value, jax.Array):
        return jnp.asarray(as_floats(name, value))
    if jnp.iscomplexobj(value):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    narrow = _is_float_array(value) and value.dtype != np.float64
    return value.astype(np.float32 if narrow else float)


@dataclass(unsafe_hash=True, kw_only=True)
class _QuadraticCall(QuadraticPasses, Call):
    """A primitive has one result, which here holds each sample's `y` and then its status.

    The state is of float64, which JAX may not allow, so it travels as pairs of words.
    """

    sharded_like = 1

    dtype: np.dtype

    def shapes(self, inputs: Sequence[Any], reversible: bool) -> list[jax.ShapeDtypeStruct]:
        samples = batches.sample_count(inputs)
        n, m = batches.program_size(inputs)
        words = 2 * quadratic_state_width(n, m, self.smoothing)
        result = jax.ShapeDtypeStruct((samples, self.result_width(inputs) + 1), self.dtype)
        return [result, jax.ShapeDtypeStruct((samples, words), np.uint32)]

    def solve(self, results: Arrays, inputs: Arrays) -> None:
        found = self.forward(inputs)
        results[0][:, :-1], results[0][:, -1] = found["y"], found["status"]
        results[1][...] = found["state"].view(np.uint32)

    def pullback(self, wanted: Sequence[bool], grads: Arrays, values: Arrays) -> None:
        *arrays, state, dY = values
        found = self.backward([*arrays, state.view(float)], dY[:, :-1], wanted)
        for grad, own in zip(grads, found, strict=True):
            grad[...] = own

    def vmap(self, inputs: Sequence[Any], axes: Sequence[int | None]) -> jax.Array:
        flat, batch = batches.joined(jnp, inputs, axes)
        found = apply(*flat, call=replace(self, batch=(batch[0], *self.batch)))
        return found.reshape(*batch, found.shape[1])
