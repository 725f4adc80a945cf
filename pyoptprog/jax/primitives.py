"""A solve on the host as a JAX primitive, with its rules for `jit`, `grad` and `vmap`."""

import atexit
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES, Arrays
from pyoptprog.runtime import relay


class Call:
    """The arguments of one solve that are not arrays. Equal calls share their compiled code."""

    sharded_like: ClassVar[int]
    """The input whose sharding the first result has."""

    def shapes(self, inputs: Sequence[Any], reversible: bool) -> list[jax.ShapeDtypeStruct]:
        """Those of the result, and then of what `pullback` needs besides the inputs."""
        raise NotImplementedError

    def solve(self, results: Arrays, inputs: Arrays) -> None:
        """Fill `results`, which have those `shapes`."""
        raise NotImplementedError

    def pullback(self, wanted: Sequence[bool], grads: Arrays, values: Arrays) -> None:
        """Fill the `wanted` inputs' `grads`, from the inputs, the saved results and a cotangent."""
        raise NotImplementedError

    def vmap(self, inputs: Sequence[Any], axes: Sequence[int | None]) -> jax.Array:
        """The result for `inputs` that are mapped over `axes`, with the mapped axis first."""
        raise NotImplementedError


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


# A primitive meets vmap before it is differentiated, so a mapped axis can join the batch.
_PRIMITIVE = Primitive("pyoptprog_solve")


@functools.partial(jax.jit, static_argnames="call")
def apply(*inputs: Any, call: Call) -> jax.Array:
    """The result of `call`. It is compiled once for each set of shapes, also outside `jit`."""
    _finish_before_exit()
    return _PRIMITIVE.bind(*_varying_like(inputs, inputs), call=call)


def _evaluate(*inputs: Any, call: Call) -> jax.Array:
    return on_host(call.solve, call.shapes(inputs, False), inputs)[0]


def _result_type(*inputs: Any, call: Call) -> Any:
    result = call.shapes(inputs, False)[0]
    return inputs[call.sharded_like].update(shape=result.shape, dtype=result.dtype, weak_type=False)


def _differentiate(inputs: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    wanted = [type(tangent) is not ad.Zero for tangent in tangents]

    @jax.custom_vjp
    def function(fixed: Any, moved: Any) -> jax.Array:
        return _PRIMITIVE.bind(*joined(fixed, moved), call=call)

    def joined(fixed: Any, moved: Any) -> list[Any]:
        parts = iter(fixed), iter(moved)
        return [next(parts[asked]) for asked in wanted]

    def saving(fixed: Any, moved: Any) -> tuple[jax.Array, list[Any]]:
        arrays = joined(fixed, moved)
        y, *saved = on_host(call.solve, call.shapes(arrays, True), arrays)
        return y, arrays + saved

    def pullback(saved: Sequence[Any], dy: Any) -> tuple[None, list[jax.Array]]:
        asked = list(itertools.compress(saved, wanted))
        shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in asked]
        grads = on_host(functools.partial(call.pullback, wanted), shapes, [*saved, dy])
        # The sum gives each gradient the sharding of its array, which is part of its type.
        return None, [grad + jnp.zeros_like(like) for grad, like in zip(grads, asked, strict=True)]

    function.defvjp(saving, pullback)
    fixed = [array for array, asked in zip(inputs, wanted, strict=True) if not asked]
    moved, along = (list(itertools.compress(values, wanted)) for values in (inputs, tangents))
    return jax.jvp(functools.partial(function, fixed), (moved,), (along,))


_PRIMITIVE.def_impl(_evaluate)
_PRIMITIVE.def_abstract_eval(_result_type)
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_PRIMITIVE] = _differentiate
batching.primitive_batchers[_PRIMITIVE] = lambda inputs, axes, call: (call.vmap(inputs, axes), 0)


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
