"""A function of NumPy arrays as an operator, with its rules for autograd, vmap and compilers."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES, Arrays
from pyoptprog.torch.tensors import is_plain

Tensors = Sequence[Tensor]


class Call:
    """One call of an operator. A subclass is a dataclass of the arguments that are not tensors."""

    name: ClassVar[str]
    schema: ClassVar[str]
    """The fields, in the notation of PyTorch's operators."""
    returned: ClassVar[int] = 1
    """How many results go to the caller: `y`, and maybe more. The rest are saved for `pullback`."""

    def solve(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def empty_results(self, inputs: Tensors) -> list[Tensor]:
        """Tensors of the shapes and types that `solve` gives, for a compiler to trace with."""
        raise NotImplementedError

    def pullback(self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool]) -> Arrays:
        """The gradients of the `wanted` inputs. `saved` is the inputs, then the saved results."""
        raise NotImplementedError

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        """All results, for `inputs` that are mapped over `axes` of length `count`."""
        return _one_by_one(Solve.apply, count, (None, *axes), (self, *inputs))


def define(kind: type[Call]) -> Callable[..., Tensors]:
    """Register the operator `pyoptprog::<name>` and its pullback.

    Returns the function that applies it to a tuple of the fields of `kind`, and then to tensors.
    """

    def solve(inputs: Tensors, *fields: Any) -> list[Tensor]:
        return _solve(kind(*fields), inputs)

    def empty_results(inputs: Tensors, *fields: Any) -> list[Tensor]:
        return kind(*fields).empty_results(inputs)

    def pullback(saved: Tensors, dy: Tensor, wanted: Sequence[bool], *fields: Any) -> list[Tensor]:
        return _pullback(kind(*fields), saved, dy, wanted)

    def empty_gradients(saved: Tensors, dy: Tensor, wanted: Sequence[bool], *fields: Any) -> Any:
        return [tensor.new_empty(tensor.shape) for tensor in itertools.compress(saved, wanted)]

    for suffix, tensors, real, fake in (
        ("", "Tensor[] inputs", solve, empty_results),
        ("_pullback", "Tensor[] saved, Tensor dy, bool[] wanted", pullback, empty_gradients),
    ):
        name = f"pyoptprog::{kind.name}{suffix}"
        torch.library.define(name, f"({tensors}, {kind.schema}) -> Tensor[]")
        torch.library.impl(name, "cpu", real)
        torch.library.register_fake(name, fake)

    # The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
    @torch.compiler.allow_in_graph
    def apply(fields: tuple, *inputs: Tensor) -> Tensors:
        function = DirectSolve if is_plain(inputs) else Solve
        return function.apply(kind(*fields), *inputs)[: kind.returned]

    return apply


def _solve(call: Call, inputs: Tensors) -> list[Tensor]:
    return [*map(torch.from_numpy, call.solve([tensor.numpy() for tensor in inputs]))]


def _pullback(call: Call, saved: Tensors, dy: Tensor, wanted: Sequence[bool]) -> list[Tensor]:
    arrays = [tensor.numpy() for tensor in saved]
    return [*map(torch.from_numpy, call.pullback(arrays, dy.numpy(), wanted))]


class Solve(torch.autograd.Function):
    """It takes a `Call` and its inputs, and gives all its results. Only `y` has a gradient."""

    @staticmethod
    def forward(call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        operator = getattr(torch.ops.pyoptprog, call.name)
        return tuple(operator(inputs, *vars(call).values()))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.call = inputs[0]
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:], *output[ctx.call.returned :])

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *others: None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return (None,) * len(ctx.needs_input_grad)
        reverse = _Reverse(ctx.call, ctx.needs_input_grad[1:])
        saved = ctx.saved_tensors
        if not _is_vectorized(dy):
            return _in_places(ctx, _Pullback.apply(reverse, dy, *saved))
        # For such a `dy`, PyTorch does not use the rule for vmap. Its level is 1 unless derivatives
        # are nested, and the size 0 is not read.
        cotangents = torch._remove_batch_dim(dy, 1, 0, 0)
        axes = None, 0, *[None] * len(saved)
        stacked = _one_by_one(_Pullback.apply, len(cotangents), axes, (reverse, cotangents, *saved))
        return _in_places(ctx, [torch._add_batch_dim(gradient, 0, 1) for gradient in stacked])

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: Call, *inputs: Tensor) -> tuple[Any, int]:
        return tuple(call.vmap(info.batch_size, axes[1:], inputs)), 0


class DirectSolve(torch.autograd.Function):
    """`Solve` without the dispatcher, which would take a tenth of a training step.

    It is for inputs that pass `is_plain`, and gives only the results that are returned.
    """

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = _solve(call, inputs)
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *results[call.returned :])
        return tuple(results[: call.returned])

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *others: None) -> tuple[Tensor | None, ...]:
        if dy is None or torch.is_grad_enabled() or not is_plain([dy]) or _is_vectorized(dy):
            return Solve.backward(ctx, dy)
        return _in_places(ctx, _pullback(ctx.call, ctx.saved_tensors, dy, ctx.needs_input_grad[1:]))


@dataclass
class _Reverse:
    """A call, and which gradients are wanted. It is no tuple, which vmap would take apart."""

    call: Call
    wanted: tuple[bool, ...]


class _Pullback(torch.autograd.Function):
    """The reverse pass, which can be mapped but has no derivative itself."""

    @staticmethod
    def forward(reverse: _Reverse, dy: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
        operator = getattr(torch.ops.pyoptprog, f"{reverse.call.name}_pullback")
        return tuple(operator(saved, dy, reverse.wanted, *vars(reverse.call).values()))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Nothing is saved."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> None:
        raise RuntimeError(NO_SECOND_DERIVATIVES)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[Tensors, int]:
        return _one_by_one(_Pullback.apply, info.batch_size, axes, inputs), 0


# `apply` asks for the signature at every call, which would cost as much as solving ten samples.
for _forward in (Solve.forward, _Pullback.forward):
    vars(_forward)["__signature__"] = inspect.signature(_forward)


def _is_vectorized(cotangent: Tensor) -> bool:
    """Whether `cotangent` hides a batch of them, as from `is_grads_batched` or `vectorize=True`."""
    return torch._C._functorch.is_legacy_batchedtensor(cotangent)


def _in_places(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """What `backward` returns, from the gradients of those inputs that need one."""
    each = iter(gradients)
    return tuple([next(each) if asked else None for asked in ctx.needs_input_grad])


def _one_by_one(
    function: Callable[..., Any], count: int, axes: Sequence[Any], inputs: Sequence[Any]
) -> tuple[Tensor, ...]:
    pairs = list(zip(inputs, axes, strict=True))
    results = [
        function(*(value if axis is None else value.select(axis, index) for value, axis in pairs))
        for index in range(count)
    ]
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))
