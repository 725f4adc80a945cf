"""The shapes of the arguments of `solve_qp`. `xp` is NumPy, PyTorch or JAX's NumPy.

Arguments are *flat* if each has one batch axis or none. Each step here is left out where it can be,
since autograd would record it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyoptprog.quadratic.limits import check_program_size
from pyoptprog.quadratic.matrices import StoredMatrix

ARGUMENTS = "P", "q", "A", "lower", "upper"

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1, "P_coordinates": 2, "A_coordinates": 2}
"""The arrays of a solve in their order, with the number of axes that each has in one program.

The last two come only if a matrix is a `StoredMatrix`. A dense one then has empty coordinates.
"""


def sample_count(arrays: Sequence[Any]) -> int:
    for array, axes in zip(arrays, AXES.values(), strict=False):
        if array.ndim > axes and array.shape[0] != 1:
            return array.shape[0]
    return 1


def program_size(arrays: Sequence[Any]) -> tuple[int, int]:
    """The numbers of variables and of constraints."""
    return arrays[1].shape[-1], arrays[3].shape[-1]


def flatten(
    xp: Any, arguments: Sequence[Any], constant: Callable[[np.ndarray], Any]
) -> tuple[list[Any], tuple[int, ...]]:
    """The arguments as flat arrays, and the batch's shape. `constant` converts a NumPy array."""
    P, q, A, lower, upper = arguments
    if q.ndim == 0 or (n := q.shape[-1]) == 0:
        raise ValueError(f"q must have an entry for each variable: its shape is {tuple(q.shape)}")
    if len(A.shape) < 2:
        raise ValueError(f"A must have a row for each constraint: its shape is {tuple(A.shape)}")
    m = A.shape[-2]
    check_program_size("the program", n, m)
    arrays = [P, q, A, *[s if s.ndim else xp.broadcast_to(s, (m,)) for s in (lower, upper)]]
    shapes = [(n, n), (n,), (m, n), (m,), (m,)]
    for name, array, shape in zip(ARGUMENTS, arrays, shapes, strict=True):
        given = tuple(array.shape)
        if given[-len(shape) :] != shape:
            raise ValueError(
                f"{name} has shape {given}, which must end in {shape}, since q has {n} variables "
                f"and A has {m} rows"
            )
    if isinstance(P, StoredMatrix) or isinstance(A, StoredMatrix):
        for k in (0, 2):
            if isinstance(matrix := arrays[k], StoredMatrix):
                check_program_size(ARGUMENTS[k], n, m, matrix.values.shape[-2])
                arrays[k] = matrix.values
                arrays.append(matrix.coordinates)
            else:
                arrays.append(constant(np.zeros((0, 0), np.int32)))
    return _with_one_batch_axis(xp, arrays)


def _with_one_batch_axis(xp: Any, arrays: list[Any]) -> tuple[list[Any], tuple[int, ...]]:
    named = zip(AXES.items(), arrays, strict=False)
    leading = {name: tuple(array.shape)[:-axes] for (name, axes), array in named}
    batch = joint_batch(leading)
    for k, own in enumerate(leading.values() if len(batch) > 1 else ()):
        shape = tuple(arrays[k].shape[len(own) :])
        if own and math.prod(own) == 1:
            arrays[k] = arrays[k].reshape(shape)
        elif own:
            whole = xp.broadcast_to(arrays[k], batch + shape)
            arrays[k] = whole.reshape((math.prod(batch), *shape))
    return arrays, batch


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
    for k, (axis, own) in enumerate(zip(axes, AXES.values(), strict=False)):
        if axis is not None:
            moved = xp.moveaxis(arrays[k], axis, 0)
            mapped[k] = moved if moved.ndim > own + 1 else moved[:, None]
    return _with_one_batch_axis(xp, mapped)
