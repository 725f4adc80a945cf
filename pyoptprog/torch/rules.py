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


def is_vectorized(cotangent: Tensor) -> bool:
    """Whether `cotangent` hides a batch of them, as from `is_grads_batched` or `vectorize=True`."""
    return torch._C._functorch.is_legacy_batchedtensor(cotangent)


def refuse_tracing() -> None:
    """TorchScript's tracer cannot see into a solve, and would record its answer as a constant."""
    if torch.jit.is_tracing():
        raise RuntimeError(
            "a program cannot be recorded by torch.jit.trace or exported to ONNX, since it is "
            "solved outside PyTorch. Use torch.compile, or export the layers around it."
        )


# Apple's GPUs have no float64, and a copy that changes both device and type may convert there. So
# a type only ever changes on the processor, and autograd then reverses the steps in the same way.
def to_processor(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor` on the processor, in `dtype`."""
    return tensor.cpu().to(dtype)


def from_processor(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`tensor`, which is on the processor, on `device` and in `dtype`."""
    return tensor.to(dtype).to(device)


def in_places(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """What `backward` returns, from the gradients of those inputs that need one."""
    each = iter(gradients)
    return tuple([next(each) if asked else None for asked in ctx.needs_input_grad])


def result_type(like: Tensor, solved: torch.dtype) -> torch.dtype:
    """That of `like`, but under autocast, where equalities would hold to only three digits."""
    return solved if torch.is_autocast_enabled(like.device.type) else like.dtype


def eps_of(dtype: torch.dtype) -> float:
    """The `eps` of a type. One that is no float counts as float64."""
    return torch.finfo(dtype if dtype.is_floating_point else torch.float64).eps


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

    @classmethod
    def gradients(cls, wanted: Wanted, dy: Tensor, *saved: Any) -> Sequence[Tensor]:
        """`apply`, also for a vectorized `dy`, for which PyTorch does not use the rule above."""
        if not is_vectorized(dy):
            return cls.apply(wanted, dy, *saved)
        # The level is 1 unless derivatives are nested. The size 0 is not read for a batched tensor.
        cotangents = torch._remove_batch_dim(dy, 1, 0, 0)
        axes = None, 0, *[None] * len(saved)
        stacked = one_by_one(cls.apply, len(cotangents), axes, (wanted, cotangents, *saved))
        return [torch._add_batch_dim(gradient, 0, 1) for gradient in stacked]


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
