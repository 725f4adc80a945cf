"""Programs as PyTorch layers. It needs the extra `pyoptprog[torch]`."""

from pyoptprog.torch.cvxpy_layer import CvxpyLayer
from pyoptprog.torch.layer import ProgramLayer
from pyoptprog.torch.quadratic import solve_qp

__all__ = ["CvxpyLayer", "ProgramLayer", "solve_qp"]
