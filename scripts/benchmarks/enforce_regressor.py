"""ENFORCE (Lastrucci and Schweidtmann, 2025), from the package `enforce-nn`, as a regressor."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from enforce.core.config import ENFORCEConfig
from enforce.core.fb_inequality_constraints import FischerBurmeisterReformulation
from enforce.core.model import ENFORCE
from enforce.engines.train import Trainer, TrainingConfig

MANY_RULES = 10
"""Above this, ENFORCE is given a Jacobian, since its own takes a backward pass for each rule."""


@dataclass
class Enforce:
    """A network trained through ENFORCE's projection, which is told the rules by `residuals`.

    `stages` are pairs of epochs and a learning rate, run in turn. The projection begins with the
    stage `projected_from`. The package's examples use float32 and stop projecting at a residual of
    1e-6 or 1e-4. This uses float64 and 1e-11, so that precision does not decide the comparison.
    """

    residuals: Callable[[Any, Any, ModuleType], Any]
    inequalities: int
    stages: Sequence[tuple[int, float]]
    batch_size: int
    projected_from: int = 0
    weighting: int = 1
    regularisation: float = 0.0

    def fit(self, X: Any, Y: Any) -> Self:
        X, Y = np.asarray(X, float), np.asarray(Y, float)
        self.outputs = Y.shape[1]
        # Each inequality adds a multiplier to the outputs, which is zero in the labels.
        Y = np.c_[Y, np.zeros((len(Y), self.inequalities))]
        self.model = self._build(X, Y)
        scaled = self.model.scale(torch.tensor(X), torch.tensor(Y))
        with contextlib.redirect_stdout(io.StringIO()):
            for stage, (epochs, rate) in enumerate(self.stages):
                self.model.constrained = stage >= self.projected_from
                config = TrainingConfig(self.batch_size, epochs, rate, random_seed=stage)
                Trainer(self.model, config).fit(*scaled)
        return self

    def predict(self, X: Any) -> np.ndarray:
        inputs = (torch.tensor(np.asarray(X, float)) - self.model.mean_input) / self.model.std_input
        self.model.eval()
        # The projection needs autograd, and keeps its graph: small batches bound the memory.
        with contextlib.redirect_stdout(io.StringIO()):
            batches = [self.model.predict(batch)[0].detach() for batch in inputs.split(250)]
        return self.model.unscale(inputs, torch.cat(batches))[1][:, : self.outputs].numpy()

    def _build(self, X: np.ndarray, Y: np.ndarray) -> Any:
        def residuals(x: Any, y: Any) -> Any:
            return self.residuals(x, y[:, : self.outputs], torch)

        def inequality(column: int) -> Callable[[Any, Any], Any]:
            return lambda x, y: residuals(x, y)[:, column]

        def with_inequalities(x: Any, y: Any) -> Any:
            return torch.cat([residuals(x, y)[:, : -self.inequalities], complementarity(x, y)], 1)

        columns = range(-self.inequalities, 0)
        complementarity = FischerBurmeisterReformulation(self.outputs, [*map(inequality, columns)])
        jacobian, first = None, torch.tensor(X[:1])
        if not self.inequalities and residuals(first, torch.tensor(Y[:1])).numel() > MANY_RULES:
            jacobian = affine_jacobian(lambda y: residuals(first, y[None])[0], self.outputs)
        config = ENFORCEConfig(
            input_neurons=X.shape[1],
            output_neurons=self.outputs,
            inference_tolerance=1e-11,
            regularise_gram=self.regularisation > 0,
        )
        spread = Y.std(axis=0)
        return ENFORCE(
            scaling_input=(X.mean(axis=0), X.std(axis=0)),
            scaling_output=(Y.mean(axis=0), np.where(spread >= 1e-5, spread, 1)),
            c=with_inequalities if self.inequalities else residuals,
            config=config,
            fb=complementarity if self.inequalities else None,
            weighting_option=self.weighting,
            jac=jacobian,
            eps_chol=self.regularisation or 1e-8,
        ).double()


def affine_jacobian(residuals: Callable[[Any], Any], outputs: int) -> Callable[[Any], Any]:
    """The Jacobian for a batch, of rules of degree two whose inputs multiply no target."""
    derivative, origin = torch.func.jacrev(residuals), torch.zeros(outputs, dtype=torch.float64)
    constant = derivative(origin)
    slopes = torch.stack([derivative(unit) - constant for unit in torch.eye(outputs).double()])
    return lambda y: constant + torch.tensordot(y, slopes, 1)
