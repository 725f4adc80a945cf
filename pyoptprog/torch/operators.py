"""The operators `pyoptprog::solve` and `pyoptprog::pullback`, which run a `ProgramLayer`.

An operator takes only tensors and numbers, so a layer is known to it by a handle. That is a tensor
and not a number, so that compiled code serves any layer of the same sizes.
"""

import itertools
import secrets
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pyoptprog.engines.solution import Solution
from pyoptprog.programs.passes import LayerEps, Passes
from pyoptprog.torch.autograd import Call, DirectSolve, Solve, Tensors
from pyoptprog.torch.tensors import as_arrays, is_plain

Choose = Callable[[list[np.ndarray]], Passes]


@dataclass
class Link:
    """What a handle stands for. The `passes` are kept for a graph that outlives its layer."""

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
    handle: Tensor, arrays: Tensors, outputs: int, widths: Sequence[int], eps: Sequence[float]
) -> list[Tensor]:
    found, values = link(handle), as_arrays(arrays)
    form = values[0].dtype, values[0].shape[1]
    if choose := found.choose():
        found.passes[form] = choose(values)
    passes, samples = found.passes[form], len(values[0])
    if list(widths) not in passes.widths.values():
        raise ValueError(
            "the number of limits has changed since the layer was compiled: call it again"
        )
    passes.check_batch_size(samples)
    states = [np.empty((samples, width), values[0].dtype) for width in widths]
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
    handle: Tensor, arrays: Tensors, saved: Tensors, dy: Tensor, wanted: Sequence[bool]
) -> list[Tensor]:
    dY, converged, *states = as_arrays([dy, *saved])
    values = as_arrays(arrays)
    grads = [np.empty(value.shape, dY.dtype) for value in itertools.compress(values, wanted)]
    passes = link(handle).passes[dY.dtype, values[0].shape[1]]
    passes.backward(values, converged, states, dY, wanted, grads)
    return [torch.from_numpy(array) for array in grads]


@torch.library.register_fake("pyoptprog::pullback")
def _pullback_shapes(
    handle: Tensor, arrays: Tensors, saved: Tensors, dy: Tensor, wanted: Sequence[bool]
) -> list[Tensor]:
    return [array.new_empty(array.shape) for array in itertools.compress(arrays, wanted)]


torch.library.impl("pyoptprog::solve", "cpu", _solve)
torch.library.impl("pyoptprog::pullback", "cpu", _pullback)


@dataclass
class _ProgramCall(Call):
    """Its inputs are the handle, the layer's input and the parameters."""

    outputs: int
    widths: Sequence[int]
    eps: Sequence[float]
    returned = 1

    def solve(self, inputs: Tensors, direct: bool) -> Tensors:
        function = _solve if direct else torch.ops.pyoptprog.solve
        return function(inputs[0], inputs[1:], self.outputs, self.widths, self.eps)

    def pullback(
        self, inputs: Tensors, saved: Tensors, dy: Tensor, wanted: Sequence[bool], direct: bool
    ) -> Tensors:
        function = _pullback if direct else torch.ops.pyoptprog.pullback
        return function(inputs[0], inputs[1:], saved, dy, wanted[1:])

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        if any(axis is not None for axis in axes[2:]):
            return super().vmap(count, axes, inputs)
        # With shared parameters, the mapped axis joins the batch.
        x = inputs[1].movedim(axes[1] or 0, 0)
        results = Solve.apply(self, inputs[0], x.flatten(0, 1), *inputs[2:])
        return [result.unflatten(0, x.shape[:2]) for result in results]


# The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
@torch.compiler.allow_in_graph
def solve(
    handle: Tensor, outputs: int, widths: Sequence[int], eps: Sequence[float], *arrays: Tensor
) -> Tensor:
    """The outputs for `arrays`, which are on the processor and of one type."""
    function = DirectSolve if is_plain(arrays) else Solve
    return function.apply(_ProgramCall(outputs, tuple(widths), tuple(eps)), handle, *arrays)[0]
