"""The shapes of the arguments of `solve_qp`. `xp` is NumPy, PyTorch or JAX's NumPy."""

import math
from collections.abc import Sequence
from typing import Any

from pyoptprog.engines.quadratic import AXES
from pyoptprog.programs import limits


def flatten(xp: Any, arrays: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """The arrays with one leading axis, of length 1 if they are shared, and the batch's shape."""
    P, q, A, lower, upper = arrays
    if q.ndim == 0 or q.shape[-1] == 0:
        raise ValueError(f"q must have an entry for each variable: its shape is {tuple(q.shape)}")
    n = q.shape[-1]
    limits.check_count("the number of variables", n, 1, limits.MAX_CHOLESKY_VARIABLES)
    if A.ndim < 2:
        raise ValueError(f"A must have a row for each limit: its shape is {tuple(A.shape)}")
    m = A.shape[-2]
    sides = [xp.broadcast_to(side, (m,)) if side.ndim == 0 else side for side in (lower, upper)]
    arrays, shapes = [P, q, A, *sides], [(n, n), (n,), (m, n), (m,), (m,)]
    leading = {}
    for name, array, shape in zip(AXES, arrays, shapes, strict=True):
        if tuple(array.shape[-len(shape) :]) != shape:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, which must end in {shape}, since q has "
                f"{n} variables and A has {m} rows"
            )
        leading[name] = tuple(array.shape[: -len(shape)])
    batch = joint_batch(leading)
    rows, flat = math.prod(batch), []
    for array, shape, own in zip(arrays, shapes, leading.values(), strict=True):
        count = 1 if math.prod(own) == 1 else rows
        if count != math.prod(own):
            array = xp.broadcast_to(array, batch + shape)
        flat.append(array if array.shape == (count, *shape) else array.reshape((count, *shape)))
    return flat, batch


def joint_batch(leading: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape to which the named batch axes broadcast."""
    batch: tuple[int, ...] = ()
    for name, own in leading.items():
        if not own or own == batch:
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
    """`flatten` for flat arrays that are mapped over `axes`, which become the batch's first."""
    pairs = zip(arrays, axes, strict=True)
    return flatten(xp, [a if axis is None else xp.moveaxis(a, axis, 0) for a, axis in pairs])


def row_count(arrays: Sequence[Any]) -> int:
    """Of flat arrays."""
    return next((array.shape[0] for array in arrays if array.shape[0] != 1), 1)
