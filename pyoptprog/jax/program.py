"""Any program as a pure function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.jax.primitives import Call, apply
from pyoptprog.programs.base import Program
from pyoptprog.programs.passes import Arrays, LayerEps, Passes, check_program, options_key


def solve(
    program: Program,
    params: Mapping[str, Any],
    x: Any,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    known: Any = None,
) -> jax.Array:
    """The solution of `program`, for inputs `x` of shape `(..., n_inputs)`.

    It works under `jit`, `grad` and `vmap`. `params` are the program's own, as `program.init` makes
    them: train a positive one as its logarithm, and pass its `exp`. A float64 `x` is solved in
    float64 and any other in float32, on the processor. `tol`, `max_iter` and `known` are as in
    `program.solve`.
    """
    check_program(program)
    x = jnp.asarray(x)
    if x.ndim == 0 or jnp.iscomplexobj(x):
        raise ValueError(f"x must be real, with a last axis: it is {x.dtype} of shape {x.shape}")
    dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
    arrays: dict[str, Any] = {name: jnp.asarray(params[name], dtype) for name in sorted(params)}
    passes = Passes(program, arrays, x.shape[-1], dtype, tol, max_iter, known is not None)
    shape = (*x.shape[:-1], passes.outputs)
    if x.size == 0:
        return jnp.zeros(shape, dtype)
    eps = LayerEps(_eps(x.dtype, dtype), eps_of(dtype), eps_of(dtype))
    if known is not None:
        known = jnp.asarray(known)
        eps = eps._replace(known=_eps(known.dtype, dtype))
        if known.shape != shape:
            raise ValueError(f"known has shape {known.shape}, and the outputs have {shape}")
        x = jnp.concatenate([x.astype(dtype), known.astype(dtype)], axis=-1)
    # Here a failure to set up raises its own error, which it could not in a callback.
    passes.engine.prepare(dtype, reverse=True)
    families = tuple(type(layer) for _, layer in program.layers())
    key = options_key(program, passes.names, tol, max_iter, known is not None)
    call = _ProgramCall(families, key, eps, passes)
    samples = x.astype(dtype).reshape(-1, x.shape[-1])
    return apply(samples, *arrays.values(), call=call).reshape(shape)


def _eps(given: np.dtype, solved: np.dtype) -> float:
    """The `eps` of numbers that were `given` in one type and are `solved` in another."""
    own = float(jnp.finfo(given).eps) if jnp.issubdtype(given, jnp.floating) else 0.0
    return max(own, eps_of(solved))


@dataclass(frozen=True)
class _ProgramCall(Call):
    """From `x` and the parameters, to `y`, whether each sample converged, and the states."""

    sharded_like = 0

    families: tuple[type, ...]
    key: bytes
    eps: LayerEps
    passes: Passes = field(compare=False)
    """They are compared by what they were made from: the other fields."""

    def __repr__(self) -> str:
        return repr(self.passes.program)

    def shapes(self, inputs: Sequence[Any], reversible: bool) -> list[jax.ShapeDtypeStruct]:
        samples, dtype = inputs[0].shape[0], inputs[0].dtype
        self.passes.check_batch_size(samples)
        widths = self.passes.outputs, *self.passes.widths[reversible]
        y, *states = (jax.ShapeDtypeStruct((samples, width), dtype) for width in widths)
        return [y, jax.ShapeDtypeStruct((samples,), bool), *states]

    def solve(self, results: Arrays, inputs: Arrays) -> None:
        y, converged, *states = results
        solution = self.passes.forward(inputs, states, self.eps)
        y[...], converged[...] = solution.y, solution.converged

    def pullback(self, wanted: Sequence[bool], grads: Arrays, values: Arrays) -> None:
        self.passes.backward(values[:-1], values[-1], wanted, grads)

    def vmap(self, inputs: Sequence[Any], axes: Sequence[int | None]) -> jax.Array:
        moved = {i: jnp.moveaxis(inputs[i], at, 0) for i, at in enumerate(axes) if at is not None}
        if moved.keys() == {0}:
            # With shared parameters, the mapped axis joins the batch.
            x = moved[0]
            y = apply(x.reshape(-1, x.shape[-1]), *inputs[1:], call=self)
            return y.reshape(*x.shape[:2], self.passes.outputs)

        def one(mapped: dict[int, Any]) -> jax.Array:
            return apply(*(mapped.get(i, array) for i, array in enumerate(inputs)), call=self)

        return jax.lax.map(one, moved)
