"""`solve_qp` for tensors, through the operators `pyoptprog::solve_qp` and `pullback_qp`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyoptprog.engines.quadratic import AXES, Options, row_count, state_width
from pyoptprog.quadratic import batches, passes
from pyoptprog.quadratic.solving import as_floats
from pyoptprog.torch import threads
from pyoptprog.torch.rules import (
    Pullback,
    Wanted,
    as_arrays,
    eps_of,
    from_processor,
    in_places,
    is_plain,
    is_vectorized,
    keep_signatures,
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
    `y` has the widest type of those tensors, and that one's device. A row that is infeasible
    or unbounded is NaN, and adds nothing to any gradient.

    With `return_status`, the result is `(y, status)`, with the number of each row's `Status`.
    """
    refuse_tracing()
    given = P, q, A, lower, upper
    tensors = [as_tensor(*pair) for pair in zip(AXES, given, strict=True)]
    eps = [given_eps(*pair) for pair in zip(given, tensors, strict=True)]
    y, status = solve_tensors(tensors, smoothing, eps, given)
    return (y, status) if return_status else y


def solve_tensors(
    tensors: Sequence[Tensor], smoothing: float, eps: Sequence[float], like: Sequence[Any]
) -> tuple[Tensor, Tensor]:
    """`y` and the statuses, for converted arguments that were given in types with this `eps`.

    `y` has the widest type of the floating tensors among `like`, and that one's device.
    """
    arrays, batch = batches.flatten(torch, tensors)
    device, dtype = _result_form(like)
    y, status = _solve(passes.check_smoothing(smoothing), (*eps, eps_of(dtype)), batch, *arrays)
    if len(batch) != 1:
        y, status = y.reshape(*batch, y.shape[1]), status.reshape(batch)
    if dtype == y.dtype and device == y.device:
        return y, status
    return from_processor(y, device, dtype), status.to(device)


def given_eps(value: Any, converted: Tensor) -> float:
    """The `eps` of the type in which the caller gave `value`."""
    return eps_of(value.dtype if isinstance(value, Tensor) else converted.dtype)


def as_tensor(name: str, value: Any) -> Tensor:
    """`value` on the processor, in float64 or a narrower float type that NumPy has."""
    if isinstance(value, (int, float)):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    if not isinstance(value, Tensor):
        return torch.from_numpy(as_floats(name, value).copy())
    if (
        value.dtype in (torch.float64, torch.float32)
        and value.is_cpu
        and value.layout == torch.strided
    ):
        return value
    if value.is_complex():
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    narrow = value.is_floating_point() and value.dtype != torch.float64
    if value.layout != torch.strided:
        batches.check_dense_size(name, value.shape)
        value = value.to_dense()
    return to_processor(value, torch.float32 if narrow else torch.float64)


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
    arrays: Sequence[Tensor], smoothing: float, eps: Sequence[float], batch: Sequence[int]
) -> list[Tensor]:
    found = passes.forward(as_arrays(arrays), batch, _options(smoothing, eps), threads.lent())
    results = found["y"], found["status"], found["state"]
    return [torch.from_numpy(array) for array in results]


@torch.library.register_fake("pyoptprog::solve_qp")
def _forward_shapes(
    arrays: list[Tensor], smoothing: float, eps: list[float], batch: list[int]
) -> list[Tensor]:
    A, rows = arrays[2], row_count(arrays)
    m, n = A.shape[-2:]
    y, state = (
        A.new_empty(rows, k, dtype=torch.float64) for k in (n, state_width(n, m, smoothing))
    )
    return [y, A.new_empty(rows, dtype=torch.int64), state]


def _backward(
    arrays: Sequence[Tensor],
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
def _backward_shapes(
    arrays: list[Tensor],
    smoothing: float,
    eps: list[float],
    state: Tensor,
    dy: Tensor,
    wanted: list[bool],
) -> list[Tensor]:
    return [array.new_empty(array.shape) for array in itertools.compress(arrays, wanted)]


torch.library.impl("pyoptprog::solve_qp", "cpu", _forward)
torch.library.impl("pyoptprog::pullback_qp", "cpu", _backward)


@dataclass
class _Call:
    smoothing: float
    eps: tuple[float, ...]
    batch: tuple[int, ...]


class _DirectSolve(torch.autograd.Function):
    """`_Solve` without the dispatcher, which would take as long as a batch of small programs."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Tensor) -> tuple[Tensor, ...]:
        y, status, state = _forward(arrays, call.smoothing, call.eps, call.batch)
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(state, *arrays)
        return y, status

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, status: None) -> tuple[Tensor | None, ...]:
        if dy is None or torch.is_grad_enabled() or not is_plain([dy]) or is_vectorized(dy):
            return _Solve.backward(ctx, dy)
        (state, *arrays), wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        return in_places(
            ctx, _backward(arrays, ctx.call.smoothing, ctx.call.eps, state, dy, wanted)
        )


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.ops.pyoptprog.solve_qp(arrays, call.smoothing, call.eps, call.batch))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.call = inputs[0]
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[2], *inputs[1:])

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *others: None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return (None,) * len(ctx.needs_input_grad)
        (state, *arrays), wanted = ctx.saved_tensors, Wanted(ctx.needs_input_grad[1:])
        return in_places(ctx, _Pullback.gradients(wanted, dy, ctx.call, state, *arrays))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *arrays: Tensor) -> Any:
        flat, batch = batches.joined(torch, arrays, axes[1:])
        results = _Solve.apply(_Call(call.smoothing, call.eps, (batch[0], *call.batch)), *flat)
        return tuple(result.unflatten(0, batch) for result in results), 0


class _Pullback(Pullback):
    @staticmethod
    def forward(
        wanted: Wanted, dy: Tensor, call: _Call, state: Tensor, *arrays: Tensor
    ) -> tuple[Tensor, ...]:
        return tuple(
            torch.ops.pyoptprog.pullback_qp(
                arrays, call.smoothing, call.eps, state, dy, wanted.flags
            )
        )


keep_signatures(_Solve, _Pullback)


# The compiler's front end refuses a rule for vmap, so it leaves this to the back end to trace.
@torch.compiler.allow_in_graph
def _solve(
    smoothing: float, eps: tuple[float, ...], batch: tuple[int, ...], *arrays: Tensor
) -> tuple[Tensor, ...]:
    function = _DirectSolve if is_plain(arrays) else _Solve
    return function.apply(_Call(smoothing, tuple(eps), tuple(batch)), *arrays)[:2]
