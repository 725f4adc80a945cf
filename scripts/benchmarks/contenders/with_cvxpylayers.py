"""The headline program in cvxpylayers. Its rules allow no learned `p`, which spares it work."""

import functools
from typing import Any

import cvxpy as cp
from cvxpylayers.torch import CvxpyLayer
from torch import Tensor

from contenders import with_torch
from contenders.work import require_convergence


class Model(with_torch.Model):
    """Its conic solver has no test of the gradient's norm, so that is made afterwards.

    Its own accuracy starts at `tol`, and is tightened for good whenever the test fails. The run
    that compiles finds it.
    """

    tightening = 1.0

    def solve(self, x: Tensor, y: Tensor, tol: float) -> Tensor:
        A, B, b, C, d = (self.params[name] for name in "ABbCd")
        layer, z = _layer(*A.shape, len(C)), x @ B.T + b
        while True:
            y = layer(A, z, C, d, solver_args={"eps": tol * Model.tightening})[0].float()
            h = z + y @ A.T
            gradient = (h.clamp(max=0).exp() + h.relu()) @ A + (y @ C.T - d) @ C + y
            if gradient.norm(dim=1).max() <= tol:
                return y
            Model.tightening /= 10
            require_convergence(self, Model.tightening > 1e-8)


@functools.cache
def _layer(terms: int, n: int, quadratic_rows: int) -> Any:
    # q(h) is the least exp(h - s) + s + s²/2 over s >= max(h, 0).
    y, s = cp.Variable(n), cp.Variable(terms, nonneg=True)
    shapes = (terms, n), (terms,), (quadratic_rows, n), (quadratic_rows,)
    A, z, C, d = parameters = [cp.Parameter(shape) for shape in shapes]
    squares = cp.sum_squares(s) + cp.sum_squares(C @ y - d) + cp.sum_squares(y)
    below = A @ y + z - s
    objective = cp.sum(cp.exp(below)) + cp.sum(s) + squares / 2
    return CvxpyLayer(cp.Problem(cp.Minimize(objective), [below <= 0]), parameters, [y])
