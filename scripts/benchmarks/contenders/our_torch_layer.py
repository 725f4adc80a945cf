"""`ProgramLayer` in the loop of the PyTorch peer."""

import warnings

from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from contenders import with_torch
from contenders.work import PREDICTION_TOL, Work
from pyoptprog.torch import ProgramLayer

warnings.simplefilter("error", ConvergenceWarning)


class Model(with_torch.Model):
    def __init__(self, work: Work) -> None:
        self.work = work
        self.layer = ProgramLayer(
            work.program, work.inputs, work.classes, tol=PREDICTION_TOL, random_state=0
        )
        self.params = dict(self.layer.named_parameters())

    def solve(self, x: Tensor, y: Tensor, tol: float) -> Tensor:
        return self.layer(x)
