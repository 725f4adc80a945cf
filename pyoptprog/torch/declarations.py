"""The operator `pyoptprog::check_value`, which checks a CVXPY parameter under any transform."""

from typing import Any

import torch
from torch import Tensor

from pyoptprog.quadratic.declarations import check_value
from pyoptprog.torch.tensors import is_plain


# The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
@torch.compiler.allow_in_graph
def checked(value: Tensor, operand: Tensor, test: str, subject: str) -> Tensor:
    """`value`, once it has passed `check_value`."""
    if is_plain([value]):
        check_value(value.detach().numpy(), operand.numpy(), test, subject)
        return value
    # A compiler would drop an operator whose result is not used.
    return value + _Check.apply(value.detach(), operand, test, subject)


torch.library.define(
    "pyoptprog::check_value", "(Tensor value, Tensor operand, str test, str subject) -> Tensor"
)


@torch.library.register_fake("pyoptprog::check_value")
def _zero(value: Tensor, operand: Tensor, test: str, subject: str) -> Tensor:
    return value.new_zeros(())


@torch.library.impl("pyoptprog::check_value", "cpu")
def _check(value: Tensor, operand: Tensor, test: str, subject: str) -> Tensor:
    check_value(value.numpy(), operand.numpy(), test, subject)
    return value.new_zeros(())


class _Check(torch.autograd.Function):
    """The operator with its rule for vmap, under which the mapped axis is one more batch axis."""

    @staticmethod
    def forward(value: Tensor, operand: Tensor, test: str, subject: str) -> Tensor:
        return torch.ops.pyoptprog.check_value(value, operand, test, subject)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        """Nothing is saved."""

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], value: Tensor, *rest: Any) -> tuple[Tensor, None]:
        return _Check.apply(value.movedim(axes[0], 0), *rest), None
