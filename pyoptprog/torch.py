"""Any program as a PyTorch module. It needs the extra `pyoptprog[torch]`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch.autograd.function import once_differentiable

from pyoptprog.programs.base import Program

__all__ = ["ProgramLayer"]


class ProgramLayer(torch.nn.Module):
    """The solution of `program`, for inputs of shape `(..., n_inputs)`.

    The module's parameters are the program's, with `_` for each `.` in a name. One that must stay
    positive is held as its logarithm, such as `log_p`, so no optimiser can break convexity.
    float64 inputs are solved in float64 and all others in float32, on the processor. Results have
    the input's device and type.

    Parameters
    ----------
    tol, max_iter : as in `program.solve`.
    random_state : the seed of the initial parameters. By default it comes from PyTorch's generator.
    """

    def __init__(
        self,
        program: Program,
        n_inputs: int,
        n_outputs: int,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__()
        if not isinstance(program, Program):
            raise ValueError(f"program must be a program such as TermSum, not {program!r}")
        self.program: Program = clone(program)
        self.n_inputs, self.n_outputs, self.tol, self.max_iter = n_inputs, n_outputs, tol, max_iter
        seed = int(torch.randint(2**31, ())) if random_state is None else random_state
        params = self.program.init(n_inputs, n_outputs, seed)
        self._positive = self.program._positive_names() & params.keys()
        self._attributes = {name: self._attribute(name) for name in params}
        for name, array in params.items():
            self.register_parameter(
                self._attributes[name], torch.nn.Parameter(torch.empty(array.shape))
            )
        self.load_params(params)

    def _attribute(self, name: str) -> str:
        *path, last = name.split(".")
        return "_".join([*path, f"log_{last}" if name in self._positive else last])

    def params(self) -> dict[str, torch.Tensor]:
        """The program's own parameters, as functions of the module's."""
        held = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        return held | {name: held[name].exp() for name in self._positive}

    def load_params(self, params: Mapping[str, Any]) -> None:
        """Take the program's own parameters, such as a fitted classifier's `params_`."""
        arrays = self.program._check_params(params, self.n_inputs, np.dtype(float))
        if (outputs := self.program._sizes(arrays)[1]) != self.n_outputs:
            raise ValueError(f"the params have {outputs} outputs, and the layer {self.n_outputs}")
        with torch.no_grad():
            for name, array in arrays.items():
                value = torch.tensor(array)
                if name in self._positive:
                    value = value.clamp(min=1e-300).log()
                getattr(self, self._attributes[name]).copy_(value)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[-1:] != (self.n_inputs,) or not x.is_floating_point():
            raise ValueError(
                f"the input must hold floats, with {self.n_inputs} in its last dimension: "
                f"it is {x.dtype} of shape {tuple(x.shape)}"
            )
        if x.numel() == 0:
            return x.sum(-1, keepdim=True).expand(*x.shape[:-1], self.n_outputs)
        params = self.params()
        y = _Solve.apply(self, list(params), x.reshape(-1, self.n_inputs), *params.values())
        return y.reshape(*x.shape[:-1], self.n_outputs)

    def extra_repr(self) -> str:
        return f"{self.program!r}, n_inputs={self.n_inputs}, n_outputs={self.n_outputs}"


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: ProgramLayer, names: list[str], x: torch.Tensor, *params: torch.Tensor
    ) -> torch.Tensor:
        X, *arrays = _arrays(x, *params)
        named = dict(zip(names, arrays, strict=True))
        solution = layer.program.solve(named, X, tol=layer.tol, max_iter=layer.max_iter)
        ctx.program, ctx.names, ctx.solution = layer.program, names, solution
        ctx.save_for_backward(x, *params)
        return torch.tensor(solution.y).to(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        X, *arrays, dY = _arrays(*ctx.saved_tensors, dy)
        named = dict(zip(ctx.names, arrays, strict=True))
        grads, dX = ctx.program.backward(named, X, ctx.solution, dY)
        pairs = zip([dX, *(grads[name] for name in ctx.names)], ctx.saved_tensors, strict=True)
        return None, None, *(torch.from_numpy(array).to(like) for array, like in pairs)


def _arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    """The tensors on the processor, in the precision that the first one is solved in."""
    dtype = torch.float64 if tensors[0].dtype == torch.float64 else torch.float32
    return [tensor.detach().to("cpu", dtype).numpy() for tensor in tensors]
