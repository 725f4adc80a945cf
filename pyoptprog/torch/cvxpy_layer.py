"""A CVXPY problem as a module."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pyoptprog.quadratic.reduced import Framework, ReducedProblem
from pyoptprog.quadratic.solver_options import check_solver_args
from pyoptprog.torch.declarations import checked
from pyoptprog.torch.quadratic import as_tensor, given_eps, solve_tensors
from pyoptprog.torch.rules import refuse_tracing

_TORCH = Framework(
    torch,
    as_tensor,
    given_eps,
    torch.from_numpy,
    lambda a, at, terms: a.index_add(-1, at, terms),
    checked,
)


class CvxpyLayer(torch.nn.Module):
    """The optimal `variables` of `problem`, as a function of its `parameters`.

    The problem must follow CVXPY's rules for parameters (DPP), and reduce to a linear or quadratic
    program. It needs the extra `pyoptprog[cvxpy]`. `smoothing` is that of `solve_qp`. The `options`
    with which cvxpylayers chooses and tunes a solver are accepted, and have no effect. A value
    that is not as its parameter was declared, such as a negative one for `nonneg`, is refused.
    """

    def __init__(
        self,
        problem: Any,
        parameters: Sequence[Any],
        variables: Sequence[Any],
        *,
        smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        self._reduced = ReducedProblem(problem, parameters, variables, options)
        self.smoothing = smoothing

    def forward(
        self,
        *values: Any,
        return_status: bool = False,
        solver_args: Mapping[str, Any] | None = None,
        warm_start: bool = False,
    ) -> tuple[Tensor, ...]:
        """A tensor for each variable, and with `return_status` a last one as from `solve_qp`."""
        refuse_tracing()
        check_solver_args(solver_args)
        arrays, eps = self._reduced.arguments(_TORCH, values)
        y, status = solve_tensors(arrays, self.smoothing, eps, values)
        return *self._reduced.variables(_TORCH, y), *[status] * return_status
