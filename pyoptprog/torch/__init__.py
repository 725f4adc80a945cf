"""Any program as a PyTorch module. It needs the extra `pyoptprog[torch]`."""

from pyoptprog.torch.layer import ProgramLayer

__all__ = ["ProgramLayer"]
