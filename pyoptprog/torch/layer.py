"""The module that holds a program's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.base import clone

from pyoptprog.engines.julia.states import state_widths
from pyoptprog.engines.solution import Solution
from pyoptprog.programs.base import Program
from pyoptprog.programs.passes import Arrays, Passes, check_program, options_key
from pyoptprog.torch import operators, tensors, threads
from pyoptprog.torch.tensors import eps_of, from_processor, to_processor


class ProgramLayer(torch.nn.Module):
    """The solution of `program`, for inputs of shape `(..., n_inputs)`.

    The module's parameters are the program's, with `_` for each `.` in a name. One that must stay
    positive is held as its logarithm, such as `log_p`, so no optimiser can break convexity.
    float64 inputs are solved in float64 and all others in float32, on the processor. Results have
    the input's device and type, but under autocast they keep the precision of the solve.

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
        check_program(program)
        self.program: Program = clone(program)
        self.n_inputs, self.n_outputs = n_inputs, n_outputs
        self.tol, self.max_iter = tol, max_iter
        if random_state is None:
            random_state = int(torch.randint(2**31, (), device="cpu"))
        params = self.program.init(n_inputs, n_outputs, random_state)
        self._positive = self.program.positive_names() & params.keys()
        self._attributes = {name: self._attribute(name) for name in params}
        for name, array in params.items():
            parameter = torch.nn.Parameter(torch.empty(array.shape))
            self.register_parameter(self._attributes[name], parameter)
        self.load_params(params)
        self._connect()

    def _connect(self) -> None:
        """Make what the operator needs, which is neither stored nor shared with a copy."""
        self._handle = operators.new_handle(self._passes)
        self._last: tuple[bytes, Passes] | None = None
        self._measured = b""
        self._measure()

    def _measure(self) -> None:
        """Keep the states' widths for a compiler to read, by `known` and then as in `Passes`."""
        if (key := options_key(self.program)) == self._measured:
            return
        self._widths = []
        for known in False, self.program.layers()[-1][1].takes_constraints:
            layers = self.program.engine_layers(self._tensors(), known=known)
            self._widths.append([state_widths(layers), state_widths(layers, with_offsets=True)])
        self._measured = key

    def _tensors(self) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in self._attributes.items()}

    def _passes(self, arrays: Arrays) -> Passes:
        """The passes for `arrays`, made anew if an option, a shape or the precision has changed."""
        shapes, dtype = [array.shape for array in arrays[1:]], arrays[0].dtype
        known = arrays[0].shape[1] > self.n_inputs
        key = options_key(self.program, self.tol, self.max_iter, known, shapes, dtype.char)
        last = self._last
        if last is None or last[0] != key:
            params = dict(zip(self._attributes, arrays[1:], strict=True))
            passes = Passes(
                self.program, params, self.n_inputs, dtype, self.tol, self.max_iter, known
            )
            passes.engine.openmp = threads.lent
            self._measure()
            self._last = last = key, passes
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        made = ("_handle", "_widths", "_measured", "_last")
        return {name: value for name, value in super().__getstate__().items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect()

    @property
    @torch.compiler.disable
    def solution(self) -> Solution | None:
        """The last call's solution, in NumPy arrays, with the leading axes joined into one."""
        return operators.link(self._handle).solution

    def _attribute(self, name: str) -> str:
        """The module's name for one of the program's parameters."""
        *path, last = name.split(".")
        return "_".join([*path, f"log_{last}" if name in self._positive else last])

    def params(self) -> dict[str, torch.Tensor]:
        """The program's own parameters, as functions of the module's."""
        held = self._tensors()
        return held | {name: held[name].exp() for name in self._positive}

    def load_params(self, params: Mapping[str, Any]) -> None:
        """Take the program's own parameters, such as a fitted classifier's `params_`."""
        arrays = self.program.check_params(params, self.n_inputs, np.dtype(float))
        if (outputs := self.program.sizes(arrays)[1]) != self.n_outputs:
            raise ValueError(f"the params have {outputs} outputs, and the layer {self.n_outputs}")
        with torch.no_grad():
            for name, array in arrays.items():
                value = torch.tensor(array, device="cpu")
                if name in self._positive:
                    value = value.clamp(min=1e-300).log()
                parameter = getattr(self, self._attributes[name])
                parameter.copy_(from_processor(value, parameter.device, parameter.dtype))

    def forward(self, x: torch.Tensor, known: torch.Tensor | None = None) -> torch.Tensor:
        """`known` is shaped like the outputs, and holds them fixed where it is not NaN."""
        tensors.refuse_tracing()
        if x.shape[-1:] != (self.n_inputs,) or not x.is_floating_point():
            raise ValueError(
                f"the input must hold floats, with {self.n_inputs} in its last dimension: "
                f"it is {x.dtype} of shape {tuple(x.shape)}"
            )
        if known is not None and known.shape != (shape := (*x.shape[:-1], self.n_outputs)):
            raise ValueError(f"known has shape {tuple(known.shape)}, and the outputs have {shape}")
        if x.numel() == 0:
            return x.sum(-1, keepdim=True).expand(*x.shape[:-1], self.n_outputs)
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        given = x if x.dim() == 2 else x.reshape(-1, self.n_inputs), *self.params().values()
        arrays = [a if a.is_cpu and a.dtype == dtype else to_processor(a, dtype) for a in given]
        if known is not None:
            fixed = to_processor(known, dtype).reshape(-1, self.n_outputs)
            arrays[0] = torch.cat([arrays[0], fixed], dim=1)
        if not torch.compiler.is_compiling():
            self._measure()
        widths = self._widths[known is not None][torch.is_grad_enabled()]
        returned = dtype if x.dtype == dtype else tensors.result_type(x, dtype)
        known_eps = eps_of(dtype if known is None else known.dtype)
        eps = eps_of(x.dtype), max(known_eps, eps_of(dtype)), eps_of(returned)
        (y,) = operators.solve((self.n_outputs, tuple(widths), eps), self._handle, *arrays)
        if not x.is_cpu or returned != dtype:
            y = from_processor(y, x.device, returned)
        return y if x.dim() == 2 else y.reshape(*x.shape[:-1], self.n_outputs)

    def extra_repr(self) -> str:
        return f"{self.program!r}, n_inputs={self.n_inputs}, n_outputs={self.n_outputs}"
