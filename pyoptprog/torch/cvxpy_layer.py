"""A CVXPY problem as a module."""

from typing import Any

import torch

from pyoptprog.quadratic.reduced import CvxpyLayerBase
from pyoptprog.torch.quadratic import TORCH
from pyoptprog.torch.tensors import refuse_tracing


class CvxpyLayer(CvxpyLayerBase, torch.nn.Module):
    """The optimal `variables` of `problem`, as a function of its `parameters`.

    The problem must follow CVXPY's rules for parameters (DPP), and reduce to a linear or quadratic
    program. It needs the extra `pyoptprog[cvxpy]`. `smoothing` is that of `solve_qp`. The `options`
    with which cvxpylayers chooses and tunes a solver are accepted, and have no effect. A value
    that is not as its parameter was declared, such as a negative one for `nonneg`, is refused.
    """

    framework = TORCH

    def forward(self, *values: Any, **options: Any) -> tuple[torch.Tensor, ...]:
        """A tensor for each variable, and with `return_status=True` a last one of statuses."""
        refuse_tracing()
        return super().forward(*values, **options)
