"""The headline program in cvxpylayers. Its rules allow no learned `p`, which spares it work."""

import functools
from typing import Any

import cvxpy as cp
from cvxpylayers.torch import CvxpyLayer
from torch import Tensor

from contenders import with_torch
from contenders.work import CLASSES


class Model(with_torch.Model):
    """Its conic solver has no test of the gradient's norm, so it gets `tol` as its own accuracy."""

    def solve(self, x: Tensor, y: Tensor, tol: float) -> Tensor:
        A, B, b, C, d = (self.params[name] for name in "ABbCd")
        layer = _layer(len(A), len(C))
        return layer(A, x @ B.T + b, C, d, solver_args={"eps": tol})[0].float()


@functools.cache
def _layer(terms: int, quadratic_rows: int) -> Any:
    # q(h) is the least exp(h - s) + s + s²/2 over s >= 0.
    y, s = cp.Variable(CLASSES), cp.Variable(terms, nonneg=True)
    shapes = (terms, CLASSES), (terms,), (quadratic_rows, CLASSES), (quadratic_rows,)
    A, z, C, d = parameters = [cp.Parameter(shape) for shape in shapes]
    squares = cp.sum_squares(s) + cp.sum_squares(C @ y - d) + cp.sum_squares(y)
    objective = cp.sum(cp.exp(A @ y + z - s)) + cp.sum(s) + squares / 2
    return CvxpyLayer(cp.Problem(cp.Minimize(objective)), parameters, [y])
