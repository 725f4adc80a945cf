"""The operator `pyoptprog::solve`, which runs a `ProgramLayer`.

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
from pyoptprog.programs.passes import Arrays, LayerEps, Passes
from pyoptprog.torch.autograd import Call, Solve, Tensors, define

Choose = Callable[[Arrays], Passes]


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
    memory = np.array(number)
    _LINKS[number] = Link(weakref.WeakMethod(choose))
    weakref.finalize(memory, _LINKS.pop, number)
    return torch.from_numpy(memory)


def link(handle: Tensor | np.ndarray) -> Link:
    if (found := _LINKS.get(int(handle))) is None:
        raise RuntimeError(
            "this graph was exported with a ProgramLayer that does not exist here. Save the "
            "module or its state_dict instead."
        )
    return found


@dataclass
class _ProgramCall(Call):
    """From a handle, the layer's input and the parameters, to `y`, `converged` and the states."""

    name, schema = "solve", "int outputs, int[] widths, float[] eps"

    outputs: int
    widths: Sequence[int]
    eps: Sequence[float]

    def solve(self, inputs: Arrays) -> Arrays:
        found, x = link(inputs[0]), inputs[1]
        if choose := found.choose():
            found.passes[x.dtype, x.shape[1]] = choose(inputs[1:])
        passes = found.passes[x.dtype, x.shape[1]]
        if list(self.widths) not in passes.widths:
            raise ValueError(
                "the number of constraints or steps has changed since the layer was compiled: "
                "call it again"
            )
        passes.check_batch_size(len(x))
        states = [np.empty((len(x), width), x.dtype) for width in self.widths]
        solution = found.solution = passes.forward(inputs[1:], states, LayerEps(*self.eps))
        return solution.y.copy(), solution.converged.copy(), *states

    def empty_results(self, inputs: Tensors) -> list[Tensor]:
        x = inputs[1]
        y, *states = (x.new_empty(x.shape[0], width) for width in (self.outputs, *self.widths))
        return [y, x.new_empty(x.shape[0], dtype=torch.bool), *states]

    def pullback(self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool]) -> Arrays:
        grads = [np.empty(array.shape, dY.dtype) for array in itertools.compress(saved, wanted)]
        passes = link(saved[0]).passes[dY.dtype, saved[1].shape[1]]
        passes.backward(saved[1:], dY, wanted[1:], grads)
        return grads

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        if any(axis is not None for axis in axes[2:]):
            return super().vmap(count, axes, inputs)
        # With shared parameters, the mapped axis joins the batch.
        x = inputs[1].movedim(axes[1] or 0, 0)
        results = Solve.apply(self, inputs[0], x.flatten(0, 1), *inputs[2:])
        return [result.unflatten(0, x.shape[:2]) for result in results]


solve = define(_ProgramCall)
