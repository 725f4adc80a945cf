"""The shapes of the arguments of `solve_qp`. `xp` is NumPy, PyTorch or JAX's NumPy.

Arguments are *flat* if each has one batch axis or none. Each step here is left out where it can be,
since autograd would record it.
"""

import math
from collections.abc import Sequence
from typing import Any

from pyoptprog.programs.validation import MAX_CHOLESKY_VARIABLES, MAX_VALUES

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1}
"""The arguments in their order, with the number of axes that each has in one program."""


def sample_count(arrays: Sequence[Any]) -> int:
    for array, axes in zip(arrays, AXES.values(), strict=True):
        if array.ndim > axes and array.shape[0] != 1:
            return array.shape[0]
    return 1


def check_dense_size(name: str, shape: Sequence[int]) -> None:
    """Refuse a sparse argument of `shape` that is above a size cap, before it is made dense."""
    if name in ("P", "q", "A") and len(shape) > 0:
        _check_variables(name, shape[-1])
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, and is solved as a dense array: that is above the "
            f"limit of {MAX_VALUES:,} entries"
        )


def _check_variables(name: str, count: int) -> None:
    if count > MAX_CHOLESKY_VARIABLES:
        raise ValueError(
            f"{name} has {count:,} variables, above the limit of {MAX_CHOLESKY_VARIABLES:,}"
        )


def flatten(xp: Any, arrays: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """The arguments made flat, and the batch's shape."""
    P, q, A, lower, upper = arrays
    if q.ndim == 0 or (n := q.shape[-1]) == 0:
        raise ValueError(f"q must have an entry for each variable: its shape is {tuple(q.shape)}")
    _check_variables("q", n)
    if A.ndim < 2:
        raise ValueError(f"A must have a row for each constraint: its shape is {tuple(A.shape)}")
    m = A.shape[-2]
    flat = [P, q, A, *[s if s.ndim else xp.broadcast_to(s, (m,)) for s in (lower, upper)]]
    shapes = [(n, n), (n,), (m, n), (m,), (m,)]
    leading = {}
    for name, array, shape in zip(AXES, flat, shapes, strict=True):
        given = tuple(array.shape)
        if given[-len(shape) :] != shape:
            raise ValueError(
                f"{name} has shape {given}, which must end in {shape}, since q has {n} variables "
                f"and A has {m} rows"
            )
        leading[name] = given[: -len(shape)]
    batch = joint_batch(leading)
    for k, own in enumerate(leading.values() if len(batch) > 1 else ()):
        if own and math.prod(own) == 1:
            flat[k] = flat[k].reshape(shapes[k])
        elif own:
            whole = xp.broadcast_to(flat[k], batch + shapes[k])
            flat[k] = whole.reshape((math.prod(batch), *shapes[k]))
    return flat, batch


def joint_batch(leading: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape to which the named batch axes broadcast."""
    batch: tuple[int, ...] = ()
    for name, own in leading.items():
        if not own or not batch or own == batch:
            batch = batch or own
            continue
        width = max(len(own), len(batch))
        padded = [(1,) * (width - len(shape)) + shape for shape in (own, batch)]
        pairs = list(zip(*padded, strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise ValueError(
                f"{name} has the batch axes {own}, and the arguments before it have {batch}"
            )
        batch = tuple(b if a == 1 else a for a, b in pairs)
    return batch


def joined(xp: Any, arrays: Sequence[Any], axes: Sequence[int | None]) -> tuple[list[Any], Any]:
    """`flatten` under vmap: the mapped `axes` of flat arrays become the batch's first axis."""
    mapped = list(arrays)
    for k, (axis, own) in enumerate(zip(axes, AXES.values(), strict=True)):
        if axis is not None:
            moved = xp.moveaxis(arrays[k], axis, 0)
            mapped[k] = moved if moved.ndim > own + 1 else moved[:, None]
    return flatten(xp, mapped)
