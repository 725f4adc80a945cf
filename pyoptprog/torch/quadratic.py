"""`solve_qp` for tensors, through the operator `pyoptprog::solve_qp`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from pyoptprog.engines.julia.states import quadratic_state_width
from pyoptprog.programs.passes import Arrays
from pyoptprog.quadratic import batches, limits
from pyoptprog.quadratic.matrices import StoredMatrix, stored_matrix
from pyoptprog.quadratic.passes import QuadraticPasses, check_smoothing
from pyoptprog.quadratic.solving import as_argument, as_floats
from pyoptprog.torch import tensors, threads
from pyoptprog.torch.autograd import Call, Solve, Tensors, define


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
    That of a sparse tensor is on its pattern.
    `y` has the widest type of those tensors, and that one's device. A sample that is infeasible
    or unbounded is NaN, and adds nothing to any gradient.

    With `return_status`, the result is `(y, status)`, with the number of each sample's `Status`.
    """
    tensors.refuse_tracing()
    given = P, q, A, lower, upper
    arrays = [_as_argument(*pair) for pair in zip(batches.ARGUMENTS, given, strict=True)]
    eps = [given_eps(*pair) for pair in zip(given, arrays, strict=True)]
    y, status = solve_converted(arrays, smoothing, eps, given)
    return (y, status) if return_status else y


def solve_converted(
    arrays: Sequence[Any],
    smoothing: float,
    eps: Sequence[float],
    given: Sequence[Any],
    cones: tuple[int, ...] = (),
    duals: bool = False,
) -> tuple[Tensor, Tensor]:
    """`y` and the statuses, for `arrays` that come from the `given` values, of types with `eps`."""
    flat, batch = batches.flatten(torch, arrays, torch.from_numpy)
    device, dtype = _result_form(given)
    fields = check_smoothing(smoothing), tuple(eps), tensors.eps_of(dtype), batch, cones, duals
    y, status = _solve(fields, *flat)
    if len(batch) != 1:
        y, status = y.reshape(*batch, y.shape[1]), status.reshape(batch)
    if dtype == y.dtype and device == y.device:
        return y, status
    return tensors.from_processor(y, device, dtype), status.to(device)


def given_eps(value: Any, converted: Any) -> float:
    return tensors.eps_of(value.dtype if isinstance(value, Tensor) else converted.dtype)


def _as_argument(name: str, value: Any) -> Tensor | StoredMatrix:
    """`as_tensor`, but a sparse `P` or `A` stays sparse."""
    if isinstance(value, Tensor) and value.layout == torch.strided:
        return as_tensor(name, value)
    if issparse(value) and isinstance(found := as_argument(name, value), StoredMatrix):
        return found.converted(lambda array: torch.from_numpy(array.copy()))
    if not (
        isinstance(value, Tensor)
        and batches.AXES[name] == 2
        and value.ndim >= 2
        and not value.dense_dim()
    ):
        return as_tensor(name, value)
    # PyTorch cannot reverse the conversion of a batch of CSR matrices, but it keeps their order.
    is_csr = value.layout == torch.sparse_csr
    entries = (value.detach() if is_csr else value).to_sparse_coo().coalesce()
    values = as_tensor(name, value.values().flatten() if is_csr else entries.values())
    return stored_matrix(torch, entries.indices().cpu().unbind(), values, value.shape)


def as_tensor(name: str, value: Any) -> Tensor:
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
        limits.check_dense_size(name, value.shape)
        value = value.to_dense()
    return tensors.to_processor(value, torch.float32 if narrow else torch.float64)


def _result_form(given: Sequence[Any]) -> tuple[torch.device, torch.dtype]:
    """The device and the type of the widest floating tensor among `given`."""
    floats = [value for value in given if isinstance(value, Tensor) and value.is_floating_point()]
    if not floats:
        return torch.device("cpu"), torch.float64
    like = floats[0]
    for value in floats:
        like = value if value.element_size() > like.element_size() else like
    half = like.element_size() < 4
    return like.device, tensors.result_type(like, torch.float32) if half else like.dtype


class _QuadraticCall(QuadraticPasses, Call):
    """From flat arguments, to `y` in float64, the statuses and the state."""

    name = "solve_qp"
    schema = "float smoothing, float[] argument_eps, float result_eps, SymInt[] batch"
    schema += ", int[] cones, bool duals"
    returned = 2

    def solve(self, inputs: Arrays) -> Arrays:
        found = self.forward(inputs, threads.lent())
        return found["y"], found["status"], found["state"]

    def empty_results(self, inputs: Tensors) -> list[Tensor]:
        A, samples = inputs[2], batches.sample_count(inputs)
        n, m = batches.program_size(inputs)
        widths = self.result_width(inputs), quadratic_state_width(n, m, self.smoothing)
        y, state = (A.new_empty(samples, width, dtype=torch.float64) for width in widths)
        return [y, A.new_empty(samples, dtype=torch.int64), state]

    def pullback(self, saved: Arrays, dY: np.ndarray, wanted: Sequence[bool]) -> Arrays:
        return self.backward(saved, dY, wanted, threads.lent())

    def vmap(self, count: int, axes: Sequence[int | None], inputs: Tensors) -> Tensors:
        flat, batch = batches.joined(torch, inputs, axes)
        results = Solve.apply(replace(self, batch=(batch[0], *self.batch)), *flat)
        return [result.unflatten(0, batch) for result in results]


_solve = define(_QuadraticCall)
