"""Any program as a function for JAX. It needs the extra `pyoptprog[jax]`."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pyoptprog import runtime
from pyoptprog.programs.base import Program
from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES, Passes
from pyoptprog.runtime import relay

__all__ = ["solve"]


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
    if not isinstance(program, Program):
        raise ValueError(f"program must be a program such as TermSum, not {program!r}")
    x = jnp.asarray(x)
    if x.ndim == 0 or jnp.iscomplexobj(x):
        raise ValueError(f"x must be real, with a last axis: it is {x.dtype} of shape {x.shape}")
    dtype = np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
    arrays: dict[str, Any] = {name: jnp.asarray(params[name], dtype) for name in sorted(params)}
    passes = Passes(program, arrays, x.shape[-1], dtype, tol, max_iter, known is not None)
    if x.size == 0:
        return jnp.zeros((*x.shape[:-1], passes.outputs), dtype)
    if known is not None:
        known, shape = jnp.asarray(known, dtype), (*x.shape[:-1], passes.outputs)
        if known.shape != shape:
            raise ValueError(f"known has shape {known.shape}, and the outputs have {shape}")
        x = jnp.concatenate([x.astype(dtype), known], axis=-1)
    # Here a failure to set up raises its own error, which it could not in a callback.
    runtime.start()
    y = _SOLVE.bind(x.astype(dtype).reshape(-1, x.shape[-1]), *arrays.values(), passes=passes)
    return y.reshape(*x.shape[:-1], passes.outputs)


def _forward(passes: Passes, arrays: Sequence[Any], reversible: bool) -> list[jax.Array]:
    """`y`, whether each row converged, and the states."""
    x, widths = arrays[0], (passes.outputs, *passes.widths[reversible])
    y, *states = (jax.ShapeDtypeStruct((x.shape[0], width), x.dtype) for width in widths)

    def run(results: list[np.ndarray], values: list[np.ndarray]) -> None:
        solution = passes.forward(values, results[2:])
        results[0][...], results[1][...] = solution.y, solution.converged

    passes.check_rows(x.shape[0])
    return _on_host(run, [y, jax.ShapeDtypeStruct(x.shape[:1], bool), *states], arrays)


def _backward(passes: Passes, wanted: list[bool], saved: Sequence[Any], dy: Any) -> list[jax.Array]:
    """`saved` has the arrays, and then what `_forward` gave after `y`."""

    def run(grads: list[np.ndarray], values: list[np.ndarray]) -> None:
        arrays, (converged, *states, dY) = values[: len(wanted)], values[len(wanted) :]
        passes.backward(arrays, converged, states, dY, wanted, grads)

    shapes = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in itertools.compress(saved, wanted)]
    return _on_host(run, shapes, [*saved, dy])


def _on_host(run: Callable[..., None], shapes: list[Any], arrays: Sequence[Any]) -> list[jax.Array]:
    """The arrays of `shapes`, as `run(results, arrays)` fills them."""

    def in_place(context: Any, results: list[Any], *values: Any) -> None:
        relay.admit()
        run(list(map(np.asarray, results)), list(map(np.asarray, values)))

    def copied(*values: Any) -> list[np.ndarray]:
        results = [np.empty(shape.shape, shape.dtype) for shape in shapes]
        in_place(None, results, *values)
        return results

    @jax.custom_jvp
    def call(*values: Any) -> list[jax.Array]:
        if jax.default_backend() == "cpu":
            return buffer_callback(in_place, shapes, vmap_method="sequential")(*values)
        return jax.pure_callback(copied, shapes, *values, vmap_method="sequential")

    @call.defjvp
    def refuse(values: Any, tangents: Any) -> NoReturn:
        raise TypeError(NO_SECOND_DERIVATIVES)

    return call(*arrays)


# A primitive meets vmap before it is differentiated, and so can join a mapped axis to its rows.
_SOLVE = Primitive("pyoptprog_solve")


def _evaluate(*arrays: Any, passes: Passes) -> jax.Array:
    return _forward(passes, arrays, False)[0]


def _shape(x: Any, *params: Any, passes: Passes) -> Any:
    return x.update(shape=(x.shape[0], passes.outputs), weak_type=False)


def _differentiate(arrays: Sequence[Any], tangents: Sequence[Any], *, passes: Passes) -> Any:
    wanted = [type(tangent) is not ad.Zero for tangent in tangents]

    @jax.custom_vjp
    def function(fixed: Any, moved: Any) -> jax.Array:
        return _SOLVE.bind(*joined(fixed, moved), passes=passes)

    def joined(fixed: Any, moved: Any) -> list[Any]:
        parts = iter(fixed), iter(moved)
        return [next(parts[asked]) for asked in wanted]

    def forward(fixed: Any, moved: Any) -> tuple[jax.Array, list[Any]]:
        y, *saved = _forward(passes, joined(fixed, moved), True)
        return y, joined(fixed, moved) + saved

    function.defvjp(forward, lambda saved, dy: (None, _backward(passes, wanted, saved, dy)))
    fixed = [array for array, asked in zip(arrays, wanted, strict=True) if not asked]
    moved, along = (list(itertools.compress(values, wanted)) for values in (arrays, tangents))
    return jax.jvp(functools.partial(function, fixed), (moved,), (along,))


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, passes: Passes) -> tuple[Any, int]:
    if all(axis is None for axis in axes[1:]):
        x = jnp.moveaxis(arrays[0], axes[0] or 0, 0)
        y = _SOLVE.bind(x.reshape(-1, x.shape[-1]), *arrays[1:], passes=passes)
        return y.reshape(*x.shape[:2], passes.outputs), 0

    def one(mapped: dict[int, Any]) -> jax.Array:
        return _SOLVE.bind(*(mapped.get(i, array) for i, array in enumerate(arrays)), passes=passes)

    moved = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(one, moved), 0


_SOLVE.def_impl(_evaluate)
_SOLVE.def_abstract_eval(_shape)
mlir.register_lowering(_SOLVE, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_SOLVE] = _differentiate
batching.primitive_batchers[_SOLVE] = _batch
