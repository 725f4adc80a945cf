"""A function that is computed on the host, with its rules for `jit`, `grad` and `vmap`."""

import atexit
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES
from pyoptprog.runtime import relay


def on_host(run: Callable[..., None], shapes: list[Any], arrays: Sequence[Any]) -> list[jax.Array]:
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

    return _varying_like(call(*arrays), arrays)


def _varying_like(arrays: Sequence[Any], others: Sequence[Any]) -> list[jax.Array]:
    """`arrays`, typed under `shard_map` as differing between devices wherever one of `others` does.

    `zeros_like` keeps that part of a type and a sum spreads it, and the compiler removes both. The
    transpose of this step sums the gradient of a shared array over the devices.
    """
    zeros = [jnp.zeros_like(other, bool, shape=()) for other in others]
    zero = functools.reduce(jnp.logical_or, zeros)
    return [array + zero.astype(array.dtype) for array in arrays]


def define(
    name: str,
    forward: Callable[[Any, Sequence[Any], bool], list[jax.Array]],
    backward: Callable[[Any, list[bool], Sequence[Any], Any], list[jax.Array]],
    shape: Callable[..., Any],
    batch: Callable[..., tuple[Any, int]],
) -> Callable[..., jax.Array]:
    """A function of arrays and hashable `options`, which is one primitive with one result.

    It is compiled once for each set of shapes and options, also when it is called without `jit`.

    `forward(options, arrays, reversible)` gives the result, and then what else `backward` needs.
    `backward(options, wanted, saved, dy)` finds the arrays, and then those, in `saved`. A primitive
    meets vmap before it is differentiated, so `batch` can join a mapped axis to the batch.
    """
    primitive = Primitive(name)

    def evaluate(*arrays: Any, options: Any) -> jax.Array:
        return forward(options, arrays, False)[0]

    def differentiate(arrays: Sequence[Any], tangents: Sequence[Any], *, options: Any) -> Any:
        wanted = [type(tangent) is not ad.Zero for tangent in tangents]

        @jax.custom_vjp
        def function(fixed: Any, moved: Any) -> jax.Array:
            return primitive.bind(*joined(fixed, moved), options=options)

        def joined(fixed: Any, moved: Any) -> list[Any]:
            parts = iter(fixed), iter(moved)
            return [next(parts[asked]) for asked in wanted]

        def saving(fixed: Any, moved: Any) -> tuple[jax.Array, list[Any]]:
            y, *saved = forward(options, joined(fixed, moved), True)
            return y, joined(fixed, moved) + saved

        def pullback(saved: Sequence[Any], dy: Any) -> tuple[None, list[jax.Array]]:
            gradients = backward(options, wanted, saved, dy)
            pairs = zip(gradients, itertools.compress(saved, wanted), strict=True)
            # The sum gives each gradient the sharding of its array, which is part of its type.
            return None, [gradient + jnp.zeros_like(array) for gradient, array in pairs]

        function.defvjp(saving, pullback)
        fixed = [array for array, asked in zip(arrays, wanted, strict=True) if not asked]
        moved, along = (list(itertools.compress(values, wanted)) for values in (arrays, tangents))
        return jax.jvp(functools.partial(function, fixed), (moved,), (along,))

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(shape)
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=False))
    ad.primitive_jvps[primitive] = differentiate
    batching.primitive_batchers[primitive] = batch

    def bind(*arrays: Any, options: Any) -> jax.Array:
        _finish_before_exit()
        return primitive.bind(*_varying_like(arrays, arrays), options=options)

    return jax.jit(bind, static_argnames="options")


@functools.cache
def _finish_before_exit() -> None:
    """Wait at exit for computations that JAX runs in the background, which may yet call Julia.

    Exit handlers run last to first. Julia has started by now, so this runs before it shuts down.
    """
    atexit.register(_await_devices)


def _await_devices() -> None:
    jax.effects_barrier()
    # That covers only work with side effects. A device works in order, so this covers the rest.
    for device in jax.local_devices():
        (jax.device_put(np.float32(0), device) + 1).block_until_ready()


def shapes_of(arrays: Sequence[Any], wanted: Sequence[bool]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in itertools.compress(arrays, wanted)]
