"""A CVXPY problem as a module."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyoptprog.programs.passes import Arrays
from pyoptprog.quadratic.declarations import check_value
from pyoptprog.quadratic.reduced import CvxpyLayerBase, Framework
from pyoptprog.torch.autograd import Call, Solve, Tensors, define
from pyoptprog.torch.quadratic import as_tensor, given_eps, solve_converted
from pyoptprog.torch.tensors import is_plain, refuse_tracing


@dataclass
class _CheckCall(Call):
    """`check_value` under any transform. It takes a value and an operand, and gives zero."""

    name, schema = "check_value", "str test, str subject"

    test: str
    subject: str

    def solve(self, inputs: Arrays) -> Arrays:
        check_value(inputs[0], inputs[1], self.test, self.subject)
        return [np.zeros((), inputs[0].dtype)]

    def empty_results(self, inputs: Tensors) -> list[Tensor]:
        return [inputs[0].new_empty(())]

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        (zero,) = Solve.apply(self, inputs[0].movedim(axes[0] or 0, 0), inputs[1])
        return [zero.expand(count)]


_check = define(_CheckCall)


@torch.compiler.allow_in_graph
def _checked(value: Tensor, operand: Tensor, test: str, subject: str) -> Tensor:
    if is_plain([value]):
        check_value(value.detach().numpy(), operand.numpy(), test, subject)
        return value
    # A compiler would drop an operator whose result is not used.
    return value + _check((test, subject), value.detach(), operand)[0]


def _take(array: Tensor, places: Tensor) -> Tensor:
    return array.gather(-1, places.to(array.device).expand(*array.shape[:-1], -1))


def _add_at(array: Tensor, places: Tensor, terms: Tensor) -> Tensor:
    return array.scatter_add(-1, places.expand_as(terms), terms)


class CvxpyLayer(CvxpyLayerBase, torch.nn.Module):
    """The optimal `variables` of `problem`, as a function of its `parameters`.

    The problem must follow CVXPY's rules for parameters (DPP), and reduce to linear constraints
    and second-order or exponential cones. `variables` may list its constraints' dual variables.
    `gp` takes it as a geometric program, and `smoothing` is that of `solve_qp`. The `options` with
    which cvxpylayers chooses and tunes a solver are accepted, and have no effect. A value that is
    not as its parameter was declared, such as a negative one for `nonneg`, is refused. The layer
    needs the extra `pyoptprog[cvxpy]`.
    """

    framework = Framework(
        torch, as_tensor, given_eps, torch.from_numpy, _take, _add_at, _checked, solve_converted
    )

    def forward(self, *values: Any, **options: Any) -> tuple[Tensor, ...]:
        """A tensor for each variable, and with `return_status=True` a last one of statuses."""
        refuse_tracing()
        return super().forward(*values, **options)
