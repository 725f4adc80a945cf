"""Reading the option `monotonic_cst`, which gives columns a sign by name or by position."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from pyoptprog.constraints.columns import Columns


def column_signs(monotonic_cst: Any, columns: Columns) -> dict[str, int]:
    """1 or -1 for the name of each monotone one of the `columns`, in their order."""
    if monotonic_cst is None:
        return {}
    if hasattr(monotonic_cst, "items"):
        pairs = [(_position(key, columns), sign) for key, sign in monotonic_cst.items()]
    elif np.ndim(monotonic_cst) != 1:
        raise ValueError(
            "monotonic_cst must be a dict of signs such as {'age': -1}, or a list with one for "
            f"each column, not {monotonic_cst!r}"
        )
    elif len(monotonic_cst) != columns.count:
        raise ValueError(
            f"monotonic_cst has {len(monotonic_cst)} signs, and must have one for each of the "
            f"{columns.count} inputs: {columns}"
        )
    else:
        pairs = list(enumerate(monotonic_cst))
    signs: dict[int, int] = {}
    for position, sign in pairs:
        name = columns.name(position)
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst for {name!r} must be 1, -1 or 0, not {sign!r}")
        if position in signs:
            raise ValueError(f"monotonic_cst names the column {name!r} twice")
        if sign and len(columns.find_exact(name)) > 1:
            raise ValueError(f"monotonic_cst cannot tell the columns {name!r} apart: rename one")
        signs[position] = int(float(sign))
    return {columns.name(position): sign for position, sign in sorted(signs.items()) if sign}


def _position(key: Any, columns: Columns) -> int:
    """The column that has this name. A whole number that is no column's name is a position."""
    numbered = f"{columns.prefix}{key}" if isinstance(key, Integral) else str(key)
    found = columns.find_exact(str(key)) or columns.find_folded(str(key))
    found = found or columns.find_numbered(numbered)
    if not found:
        raise ValueError(f"monotonic_cst names {key!r}, which is not among the inputs: {columns}")
    if len(found) > 1:
        raise ValueError(f"monotonic_cst cannot tell the columns {key!r} apart: rename one")
    return found[0]
