"""The operators `pyoptprog::solve` and `pyoptprog::pullback`, with rules for autograd and vmap.

An operator takes only tensors and numbers, so a layer is known to it by a handle. That is a tensor
and not a number, so that compiled code serves any layer of the same sizes.
"""

import itertools
import secrets
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyoptprog.constraints.precision import LayerEps
from pyoptprog.engines.solution import Solution
from pyoptprog.programs.passes import Passes
from pyoptprog.torch.rules import (
    Pullback,
    Wanted,
    as_arrays,
    in_places,
    is_plain,
    is_vectorized,
    keep_signatures,
    one_by_one,
)

Choose = Callable[[list[np.ndarray]], Passes]


@dataclass
class Link:
    """What a handle stands for. `passes` serve a graph that outlives its layer."""

    choose: "weakref.WeakMethod[Choose]"
    passes: dict[tuple[np.dtype, int], Passes] = field(default_factory=dict)
    solution: Solution | None = None


_LINKS: dict[int, Link] = {}


def new_handle(choose: Choose) -> Tensor:
    """A handle on the layer of the method `choose`. Its link lasts as long as its memory."""
    # An exported graph keeps its handle, which must not stand for a layer of another process.
    number = secrets.randbits(63)
    memory, _LINKS[number] = np.array(number), Link(weakref.WeakMethod(choose))
    weakref.finalize(memory, _LINKS.pop, number)
    return torch.from_numpy(memory)


def link(handle: Tensor) -> Link:
    if (found := _LINKS.get(int(handle))) is None:
        raise RuntimeError(
            "this graph was exported with a ProgramLayer that does not exist here. Save the "
            "module or its state_dict instead."
        )
    return found


# `arrays` are the input and the parameters, and `eps` is a `LayerEps`. The results are `y`,
# `converged` and the states.
torch.library.define(
    "pyoptprog::solve",
    "(Tensor handle, Tensor[] arrays, int outputs, int[] widths, float[] eps) -> Tensor[]",
)
torch.library.define(
    "pyoptprog::pullback",
    "(Tensor handle, Tensor[] arrays, Tensor[] saved, Tensor dy, bool[] wanted) -> Tensor[]",
)


def _solve(
    handle: Tensor, arrays: Sequence[Tensor], outputs: int, widths: list[int], eps: Sequence[float]
) -> list[Tensor]:
    found, values = link(handle), as_arrays(arrays)
    form = values[0].dtype, values[0].shape[1]
    if choose := found.choose():
        found.passes[form] = choose(values)
    passes, rows = found.passes[form], len(values[0])
    if list(widths) not in passes.widths.values():
        raise ValueError(
            "the number of limits has changed since the layer was compiled: call it again"
        )
    passes.check_rows(rows)
    states = [np.empty((rows, width), values[0].dtype) for width in widths]
    solution = found.solution = passes.forward(values, states, LayerEps(*eps))
    results = solution.y.copy(), solution.converged.copy(), *states
    return [torch.from_numpy(array) for array in results]


@torch.library.register_fake("pyoptprog::solve")
def _solve_shapes(
    handle: Tensor, arrays: list[Tensor], outputs: int, widths: list[int], eps: list[float]
) -> list[Tensor]:
    x = arrays[0]
    y, *states = (x.new_empty(x.shape[0], width) for width in (outputs, *widths))
    return [y, x.new_empty(x.shape[0], dtype=torch.bool), *states]


def _pullback(
    handle: Tensor, arrays: list[Tensor], saved: list[Tensor], dy: Tensor, wanted: list[bool]
) -> list[Tensor]:
    dY, converged, *states = as_arrays([dy, *saved])
    values = as_arrays(arrays)
    grads = [np.empty(value.shape, dY.dtype) for value in itertools.compress(values, wanted)]
    passes = link(handle).passes[dY.dtype, values[0].shape[1]]
    passes.backward(values, converged, states, dY, wanted, grads)
    return [torch.from_numpy(array) for array in grads]


@torch.library.register_fake("pyoptprog::pullback")
def _pullback_shapes(
    handle: Tensor, arrays: list[Tensor], saved: list[Tensor], dy: Tensor, wanted: list[bool]
) -> list[Tensor]:
    return [array.new_empty(array.shape) for array in itertools.compress(arrays, wanted)]


torch.library.impl("pyoptprog::solve", "cpu", _solve)
torch.library.impl("pyoptprog::pullback", "cpu", _pullback)


@dataclass(frozen=True)
class _Options:
    outputs: int
    widths: tuple[int, ...]
    eps: tuple[float, ...]


# The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
@torch.compiler.allow_in_graph
def solve(
    handle: Tensor, outputs: int, widths: Sequence[int], eps: Sequence[float], *arrays: Tensor
) -> Tensor:
    """The outputs for `arrays`, which are on the processor and of one type."""
    if is_plain(arrays):
        return _DirectSolve.apply((outputs, widths, eps), handle, *arrays)
    return _Solve.apply(_Options(outputs, tuple(widths), tuple(eps)), handle, *arrays)[0]


class _DirectSolve(torch.autograd.Function):
    """`_Solve` without the dispatcher, which would take a tenth of a training step."""

    @staticmethod
    def forward(ctx: Any, options: tuple, handle: Tensor, *arrays: Tensor) -> Tensor:
        y, *saved = _solve(handle, arrays, *options)
        ctx.save_for_backward(handle, *arrays, *saved)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not is_plain([dy]) or is_vectorized(dy):
            return _Solve.backward(ctx, dy)
        (handle, *saved), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        arrays, rest = saved[: len(wanted)], saved[len(wanted) :]
        return in_places(ctx, _pullback(handle, arrays, rest, dy, wanted))


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(options: _Options, handle: Tensor, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            torch.ops.pyoptprog.solve(handle, arrays, options.outputs, options.widths, options.eps)
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:], *output[1:])

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *others: None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return (None,) * len(ctx.needs_input_grad)
        wanted = Wanted(ctx.needs_input_grad[2:])
        return in_places(ctx, _Pullback.gradients(wanted, dy, *ctx.saved_tensors))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[tuple[Tensor, ...], int]:
        options, handle, x, *params = inputs
        if any(axis is not None for axis in axes[3:]):
            return one_by_one(_Solve.apply, info.batch_size, axes, inputs), 0
        x = x.movedim(axes[2], 0)
        results = _Solve.apply(options, handle, x.flatten(0, 1), *params)
        return tuple(result.unflatten(0, x.shape[:2]) for result in results), 0


class _Pullback(Pullback):
    @staticmethod
    def forward(wanted: Wanted, dy: Tensor, handle: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
        arrays, rest = saved[: len(wanted.flags)], saved[len(wanted.flags) :]
        return tuple(torch.ops.pyoptprog.pullback(handle, arrays, rest, dy, wanted.flags))


keep_signatures(_Solve, _Pullback)
