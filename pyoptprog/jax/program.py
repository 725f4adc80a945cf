"""Any program as a pure function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyoptprog.constraints.rounding_errors import eps_of
from pyoptprog.jax.primitives import define, on_host, shapes_of
from pyoptprog.programs.base import Program
from pyoptprog.programs.passes import LayerEps, Passes, check_program, options_key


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
    passes.engine.prepare(arrays, dtype, reverse=True)
    families = tuple(type(layer) for _, layer in program.layers())
    key = options_key(program, passes.names, tol, max_iter, known is not None)
    options = _Options(families, key, eps, passes)
    y = _solve(x.astype(dtype).reshape(-1, x.shape[-1]), *arrays.values(), options=options)
    return y.reshape(shape)


def _eps(given: np.dtype, solved: np.dtype) -> float:
    """The `eps` of numbers that were `given` in one type and are `solved` in another."""
    own = float(jnp.finfo(given).eps) if jnp.issubdtype(given, jnp.floating) else 0.0
    return max(own, eps_of(solved))


@dataclass(frozen=True)
class _Options:
    """`passes`, compared by what they were made from, so that equal calls share compiled code."""

    families: tuple[type, ...]
    key: bytes
    eps: LayerEps
    passes: Passes = field(compare=False)

    def __repr__(self) -> str:
        return repr(self.passes.program)


def _forward(options: _Options, arrays: Sequence[Any], reversible: bool) -> list[jax.Array]:
    """`y`, whether each sample converged, and the states."""
    passes = options.passes
    x, widths = arrays[0], (passes.outputs, *passes.widths[reversible])
    y, *states = (jax.ShapeDtypeStruct((x.shape[0], width), x.dtype) for width in widths)

    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        solution = passes.forward(values, results[2:], options.eps)
        results[0][...], results[1][...] = solution.y, solution.converged

    passes.check_batch_size(x.shape[0])
    return on_host(run, [y, jax.ShapeDtypeStruct(x.shape[:1], bool), *states], arrays)


def _backward(
    options: _Options, wanted: list[bool], saved: Sequence[Any], dy: Any
) -> list[jax.Array]:
    """`saved` has the arrays, and then what `_forward` gave after `y`."""

    def run(grads: list[np.ndarray], values: list[np.ndarray]) -> None:
        arrays, (converged, *states, dY) = values[: len(wanted)], values[len(wanted) :]
        options.passes.backward(arrays, converged, states, dY, wanted, grads)

    return on_host(run, shapes_of(saved, wanted), [*saved, dy])


def _shape(x: Any, *params: Any, options: _Options) -> Any:
    return x.update(shape=(x.shape[0], options.passes.outputs), weak_type=False)


def _batch(
    arrays: Sequence[Any], axes: Sequence[int | None], *, options: _Options
) -> tuple[Any, int]:
    if all(axis is None for axis in axes[1:]):
        x = jnp.moveaxis(arrays[0], axes[0] or 0, 0)
        y = _solve(x.reshape(-1, x.shape[-1]), *arrays[1:], options=options)
        return y.reshape(*x.shape[:2], options.passes.outputs), 0

    def one(mapped: dict[int, Any]) -> jax.Array:
        return _solve(*(mapped.get(i, array) for i, array in enumerate(arrays)), options=options)

    moved = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(one, moved), 0


_solve = define("pyoptprog_solve", _forward, _backward, _shape, _batch)
