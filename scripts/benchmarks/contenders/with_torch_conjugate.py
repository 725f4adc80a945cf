"""The headline program with many outputs in PyTorch, by the method of `with_jax_conjugate`."""

import torch
from torch import Tensor
from torch.nn import functional

from contenders import with_torch
from contenders.work import ADJOINT_TOL, MAX_STEPS, require_convergence


def dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def ratio(top: Tensor, bottom: Tensor) -> Tensor:
    return top / bottom.clamp(min=1e-37)


class Model(with_torch.Model):
    def solve(self, x: Tensor, y: Tensor, tol: float) -> Tensor:
        params = self.params
        A, C, p = params["A"], params["C"], params["p"].exp()
        z = functional.linear(x, params["B"], params["b"])

        def slope(y: Tensor, h: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
            D = p * h.clamp(max=0).exp()
            return torch.addmm(y, D.addcmul(p, h.relu()), A).addmm(residual, C), D

        def offsets(y: Tensor) -> tuple[Tensor, Tensor]:
            return torch.addmm(z, y, A.T), torch.addmm(-params["d"], y, C.T)

        with torch.no_grad():
            h, residual = offsets(y)
            gradient, D = slope(y, h, residual)
            direction, square = -gradient, dots(gradient, gradient)
            for _ in range(MAX_STEPS):
                v, w = direction @ A.T, direction @ C.T
                curvature = dots(D * v, v) + dots(w, w) + dots(direction, direction)
                length = -ratio(dots(gradient, direction), curvature)
                y = y.addcmul(length, direction)
                new, D = slope(y, h.addcmul_(length, v), residual.addcmul_(length, w))
                kept = ratio(dots(new, new - gradient), square).relu_()
                gradient, direction, square = new, kept * direction - new, dots(new, new)
                if square.max() <= tol**2:
                    break
            else:
                require_convergence(self, False)
        if not torch.is_grad_enabled():
            return y

        def adjoint(r: Tensor) -> Tensor:
            u, direction, square = torch.zeros_like(r), r, dots(r, r)
            goal = ADJOINT_TOL**2 * square
            for _ in range(MAX_STEPS):
                curved = torch.addmm(direction, D * (direction @ A.T), A).addmm_(direction @ C.T, C)
                length = ratio(square, dots(direction, curved))
                u, r = u.addcmul_(length, direction), r.addcmul(length, curved, value=-1)
                before, square = square, dots(r, r)
                if (square <= goal).all():
                    break
                direction = r.addcmul(ratio(square, before), direction)
            else:
                require_convergence(self, False)
            return u

        gradient = slope(y, *offsets(y))[0]
        gradient.register_hook(adjoint)
        return y - (gradient - gradient.detach())
