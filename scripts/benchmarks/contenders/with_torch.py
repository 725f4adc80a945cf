"""The headline program and the reference network in PyTorch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from contenders.work import (
    MAX_STEPS,
    PREDICTION_TOL,
    TRAINING_TOL,
    Work,
    require_convergence,
)

torch.set_flush_denormal(True)


class Model:
    """Newton's method runs outside the graph. One more step, inside it, gives the gradient."""

    rows_at_once = 1000

    def __init__(self, work: Work) -> None:
        self.work = work
        self.params = {k: torch.tensor(v, requires_grad=True) for k, v in work.initial().items()}

    def fit(self, X: np.ndarray, labels: np.ndarray) -> None:
        inputs, targets = torch.from_numpy(X), torch.from_numpy(labels)
        decay, dropout, smoothing = self.work.regularisation.values()
        groups = [
            {
                "params": [p for p in self.params.values() if p.ndim == n],
                "weight_decay": decay * (n - 1),
            }
            for n in (1, 2)
        ]
        adam, rng = torch.optim.AdamW(groups, fused=True), np.random.default_rng(0)
        starts = torch.zeros(len(X), self.work.classes)
        for chosen, rate in self.work.batches():
            rows = torch.from_numpy(chosen)
            x = inputs.index_select(0, rows)
            if dropout:
                # Several times as fast as PyTorch's own dropout.
                draws = (
                    rng.bit_generator.random_raw(x.numel() // 4).view(np.uint16).reshape(x.shape)
                )
                x.mul_(torch.from_numpy(draws >= dropout * 2**16)).div_(1 - dropout)
            if self.work.plain:
                y = self.solve(x, starts[: len(x)], PREDICTION_TOL)
            else:
                y = self.solve(x, starts[rows], TRAINING_TOL)
                starts[rows] = y.detach()
            adam.zero_grad()
            functional.cross_entropy(y, targets[rows], label_smoothing=smoothing).backward()
            for group in adam.param_groups:
                group["lr"] = rate
            adam.step()

    @torch.no_grad()
    def predict(self, X: np.ndarray) -> np.ndarray:
        parts = torch.from_numpy(X).split(self.rows_at_once)
        outputs = [
            self.solve(x, torch.zeros(len(x), self.work.classes), PREDICTION_TOL) for x in parts
        ]
        return torch.cat(outputs).argmax(1).numpy()

    def solve(self, x: Tensor, y: Tensor, tol: float) -> Tensor:
        params = self.params
        if self.work.model == "network":
            units = functional.linear(x, params["0.B"], params["0.b"]).relu()
            return functional.linear(units, params["1.B"], params["1.b"])
        A, C, z = params["A"], params["C"], functional.linear(x, params["B"], params["b"])
        weighted = params["p"].exp()[:, None] * A
        gram, pull = C.T @ C + torch.eye(A.shape[1]), params["d"] @ C

        def slope(y: Tensor) -> tuple[Tensor, Tensor]:
            h = torch.addmm(z, y, A.T)
            curvature = h.clamp(max=0).exp()
            return torch.addmm(y @ gram - pull, curvature + h.relu(), weighted), curvature

        with torch.no_grad():
            outers = torch.einsum("mi,mj->mij", weighted, A).flatten(1)
            gradient, curvature = slope(y)
            for _ in range(MAX_STEPS):
                H = torch.addmm(gram.flatten(), curvature, outers).unflatten(1, gram.shape)
                factor = torch.linalg.cholesky_ex(H).L
                y = y - torch.cholesky_solve(gradient[..., None], factor)[..., 0]
                gradient, curvature = slope(y)
                if gradient.norm(dim=1).max() <= tol:
                    break
            else:
                require_convergence(self, False)
        if not torch.is_grad_enabled():
            return y
        return y - torch.cholesky_solve(slope(y)[0][..., None], factor)[..., 0]
