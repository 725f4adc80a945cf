"""The rules for autograd and vmap, which the operators of programs and of `solve_qp` share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES
from pyoptprog.torch.tensors import is_plain

Tensors = Sequence[Tensor]


class Call:
    """The arguments of one solve that are not tensors, with the two passes that use them.

    A pass goes through its registered operator, so that compilers and transforms see it, unless it
    is `direct`. That skips the dispatcher, which would take a tenth of a training step.
    """

    returned: ClassVar[int]
    """How many results go to the caller: `y`, and maybe more. The rest are saved for `pullback`."""

    def solve(self, inputs: Tensors, direct: bool) -> Tensors:
        raise NotImplementedError

    def pullback(
        self, inputs: Tensors, saved: Tensors, dy: Tensor, wanted: Sequence[bool], direct: bool
    ) -> Tensors:
        """The gradients of the `wanted` inputs."""
        raise NotImplementedError

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        """All results, for `inputs` that are mapped over `axes` of length `count`."""
        return _one_by_one(Solve.apply, count, (None, *axes), (self, *inputs))


class Solve(torch.autograd.Function):
    """It takes a `Call` and its inputs, and gives all its results. Only `y` has a gradient."""

    @staticmethod
    def forward(call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(call.solve(inputs, direct=False))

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
        reverse, saved = _Reverse(ctx.call, ctx.needs_input_grad[1:]), ctx.saved_tensors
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
    """`Solve` for inputs that pass `is_plain`. It gives only the results that are returned."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = call.solve(inputs, direct=True)
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *results[call.returned :])
        return tuple(results[: call.returned])

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *others: None) -> tuple[Tensor | None, ...]:
        if dy is None or torch.is_grad_enabled() or not is_plain([dy]) or _is_vectorized(dy):
            return Solve.backward(ctx, dy)
        reverse = _Reverse(ctx.call, ctx.needs_input_grad[1:])
        return _in_places(ctx, reverse.run(dy, ctx.saved_tensors, direct=True))


@dataclass
class _Reverse:
    """A call, and which gradients are wanted. It is no tuple, which vmap would take apart."""

    call: Call
    wanted: tuple[bool, ...]

    def run(self, dy: Tensor, tensors: Tensors, direct: bool) -> Tensors:
        inputs, saved = tensors[: len(self.wanted)], tensors[len(self.wanted) :]
        return self.call.pullback(inputs, saved, dy, self.wanted, direct)


class _Pullback(torch.autograd.Function):
    """The reverse pass, which can be mapped but has no derivative itself."""

    @staticmethod
    def forward(reverse: _Reverse, dy: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(reverse.run(dy, tensors, direct=False))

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
