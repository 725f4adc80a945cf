"""What the operators' rules for autograd and vmap have in common."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyoptprog.programs.passes import NO_SECOND_DERIVATIVES


def as_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing traces or transforms the call, and so nothing needs to see an operator."""
    return (
        {Tensor, torch.nn.Parameter}.issuperset(map(type, tensors))
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
    )


def in_places(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """What `backward` returns, from the gradients of those inputs that need one."""
    each = iter(gradients)
    return tuple([next(each) if asked else None for asked in ctx.needs_input_grad])


def result_type(like: Tensor, solved: torch.dtype) -> torch.dtype:
    """That of `like`, but under autocast: rounding to 16 bits would carry outputs past limits."""
    return solved if torch.is_autocast_enabled(like.device.type) else like.dtype


@dataclass(frozen=True)
class Wanted:
    """Which gradients are asked for. No tuple, which vmap would take apart."""

    flags: tuple[bool, ...]


class Pullback(torch.autograd.Function):
    """A reverse pass, of which a subclass gives the `forward`. It has no derivative itself."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Nothing is saved."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> None:
        raise RuntimeError(NO_SECOND_DERIVATIVES)

    @classmethod
    def vmap(cls, info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[tuple[Tensor, ...], int]:
        return one_by_one(cls.apply, info.batch_size, axes, inputs), 0


def keep_signatures(*functions: Any) -> None:
    """`apply` asks for these at every call, which would cost as much as solving ten rows."""
    for function in functions:
        function.forward.__signature__ = inspect.signature(function.forward)


def one_by_one(
    function: Callable[..., Any], count: int, axes: Sequence[Any], inputs: Sequence[Any]
) -> tuple[Tensor, ...]:
    pairs = list(zip(inputs, axes, strict=True))
    results = [
        function(*(value if axis is None else value.select(axis, index) for value, axis in pairs))
        for index in range(count)
    ]
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))
