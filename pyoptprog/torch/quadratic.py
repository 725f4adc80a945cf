"""`solve_qp` for tensors, through the operators `pyoptprog::solve_qp` and `pullback_qp`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pyoptprog.quadratic import batches, passes
from pyoptprog.quadratic.batches import sample_count
from pyoptprog.quadratic.framework import Framework
from pyoptprog.quadratic.passes import Options, state_width
from pyoptprog.quadratic.solving import as_floats
from pyoptprog.torch import declarations, threads
from pyoptprog.torch.autograd import Call, DirectSolve, Solve, Tensors
from pyoptprog.torch.tensors import (
    as_arrays,
    eps_of,
    from_processor,
    is_plain,
    refuse_tracing,
    result_type,
    to_processor,
)


def solve_qp(
    P: Any,
    q: Any,
    A: Any,
    lower: Any,
    upper: Any,
    *,
    smoothing: float = 0.0,
    return_status: bool = False,
) -> Any:
    """The minimiser `y` of `y'P y / 2 + q'y` subject to `lower <= A y <= upper`.

    The arguments are those of `pyoptprog.solve_qp`, and each tensor among them gets a gradient.
    `y` has the widest type of those tensors, and that one's device. A sample that is infeasible
    or unbounded is NaN, and adds nothing to any gradient.

    With `return_status`, the result is `(y, status)`, with the number of each sample's `Status`.
    """
    refuse_tracing()
    y, status = TORCH.solve_qp((P, q, A, lower, upper), smoothing)
    return (y, status) if return_status else y


def _solve_flat(
    arrays: Tensors, batch: tuple, smoothing: float, eps: Sequence[float], like: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    device, dtype = _result_form(like)
    y, status = _solve(smoothing, (*eps, eps_of(dtype)), batch, *arrays)
    if len(batch) != 1:
        y, status = y.reshape(*batch, y.shape[1]), status.reshape(batch)
    if dtype == y.dtype and device == y.device:
        return y, status
    return from_processor(y, device, dtype), status.to(device)


def _given_eps(value: Any, converted: Tensor) -> float:
    return eps_of(value.dtype if isinstance(value, Tensor) else converted.dtype)


def _as_tensor(name: str, value: Any) -> Tensor:
    """`value` on the processor, in float64 or a narrower float type that NumPy has."""
    if isinstance(value, (int, float)):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    if not isinstance(value, Tensor):
        return torch.from_numpy(as_floats(name, value).copy())
    dense = value.layout == torch.strided
    if dense and value.is_cpu and value.dtype in (torch.float64, torch.float32):
        return value
    if value.is_complex():
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    narrow = value.is_floating_point() and value.dtype != torch.float64
    if not dense:
        batches.check_dense_size(name, value.shape)
        value = value.to_dense()
    return to_processor(value, torch.float32 if narrow else torch.float64)


def _add_at(array: Tensor, places: Tensor, terms: Tensor) -> Tensor:
    return array.index_add(-1, places, terms)


TORCH = Framework(
    torch, _as_tensor, _given_eps, torch.from_numpy, _add_at, declarations.checked, _solve_flat
)


def _result_form(given: Sequence[Any]) -> tuple[torch.device, torch.dtype]:
    """The device and the type of the widest floating tensor among `given`."""
    floats = [value for value in given if isinstance(value, Tensor) and value.is_floating_point()]
    if not floats:
        return torch.device("cpu"), torch.float64
    like = floats[0]
    for value in floats:
        like = value if value.element_size() > like.element_size() else like
    return like.device, like.dtype if like.element_size() >= 4 else result_type(like, torch.float32)


# `arrays` are flat. `eps` has that of each one's type as it was given, and then that of the result.
# The results are `y` in float64, the statuses and the state.
torch.library.define(
    "pyoptprog::solve_qp",
    "(Tensor[] arrays, float smoothing, float[] eps, SymInt[] batch) -> Tensor[]",
)
torch.library.define(
    "pyoptprog::pullback_qp",
    "(Tensor[] arrays, float smoothing, float[] eps, Tensor state, Tensor dy, bool[] wanted) "
    "-> Tensor[]",
)


def _options(smoothing: float, eps: Sequence[float]) -> Options:
    return Options(smoothing, tuple(eps[:-1]), eps[-1])


def _forward(
    arrays: Tensors, smoothing: float, eps: Sequence[float], batch: Sequence[int]
) -> list[Tensor]:
    found = passes.forward(as_arrays(arrays), batch, _options(smoothing, eps), threads.lent())
    results = found["y"], found["status"], found["state"]
    return [torch.from_numpy(array) for array in results]


@torch.library.register_fake("pyoptprog::solve_qp")
def _forward_shapes(
    arrays: list[Tensor], smoothing: float, eps: list[float], batch: list[int]
) -> list[Tensor]:
    A, samples = arrays[2], sample_count(arrays)
    m, n = A.shape[-2:]
    y = A.new_empty(samples, n, dtype=torch.float64)
    state = A.new_empty(samples, state_width(n, m, smoothing), dtype=torch.float64)
    return [y, A.new_empty(samples, dtype=torch.int64), state]


def _backward(
    arrays: Tensors,
    smoothing: float,
    eps: Sequence[float],
    state: Tensor,
    dy: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor]:
    saved = as_arrays(arrays), state.numpy(), dy.numpy()
    gradients = passes.backward(*saved, wanted, _options(smoothing, eps), threads.lent())
    return list(map(torch.from_numpy, gradients))


@torch.library.register_fake("pyoptprog::pullback_qp")
def _backward_shapes(arrays: Tensors, *others: Any) -> list[Tensor]:
    return [array.new_empty(array.shape) for array in itertools.compress(arrays, others[-1])]


torch.library.impl("pyoptprog::solve_qp", "cpu", _forward)
torch.library.impl("pyoptprog::pullback_qp", "cpu", _backward)


@dataclass
class _QuadraticCall(Call):
    smoothing: float
    eps: tuple[float, ...]
    batch: tuple[int, ...]
    returned = 2

    def solve(self, inputs: Tensors, direct: bool) -> Tensors:
        function = _forward if direct else torch.ops.pyoptprog.solve_qp
        return function(inputs, self.smoothing, self.eps, self.batch)

    def pullback(
        self, inputs: Tensors, saved: Tensors, dy: Tensor, wanted: Sequence[bool], direct: bool
    ) -> Tensors:
        function = _backward if direct else torch.ops.pyoptprog.pullback_qp
        return function(inputs, self.smoothing, self.eps, saved[0], dy, wanted)

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        flat, batch = batches.joined(torch, inputs, axes)
        results = Solve.apply(replace(self, batch=(batch[0], *self.batch)), *flat)
        return [result.unflatten(0, batch) for result in results]


# The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
@torch.compiler.allow_in_graph
def _solve(
    smoothing: float, eps: tuple[float, ...], batch: tuple[int, ...], *arrays: Tensor
) -> tuple[Tensor, ...]:
    function = DirectSolve if is_plain(arrays) else Solve
    return function.apply(_QuadraticCall(smoothing, tuple(eps), tuple(batch)), *arrays)[:2]
