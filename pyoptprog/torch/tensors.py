"""Moving tensors between devices and types, and telling how a call is being traced."""

from collections.abc import Sequence

import torch
from torch import Tensor


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing traces or transforms the call, and so nothing needs to see an operator."""
    return (
        {Tensor, torch.nn.Parameter}.issuperset(map(type, tensors))
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
    )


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


def result_type(like: Tensor, solved: torch.dtype) -> torch.dtype:
    """The type of `like`, except under autocast, where equalities would hold to only 3 digits."""
    return solved if torch.is_autocast_enabled(like.device.type) else like.dtype


def eps_of(dtype: torch.dtype) -> float:
    """The `eps` of a type. One that is no float counts as float64."""
    return torch.finfo(dtype if dtype.is_floating_point else torch.float64).eps
