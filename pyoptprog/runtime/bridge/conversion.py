"""The Python objects that OptProgBridge needs to convert values and exceptions, and to stop."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyoptprog.runtime.errors import JuliaError, SetupError


class Shared(np.ndarray):
    """The one type of array that Julia reads directly, so that every other passes `simplify`."""


_PLAIN_FORMS: list[tuple[Any, Any]] = [
    (np.bool_, bool),
    (int | np.integer, int),
    (float | np.floating, float),
    (str, str.__str__),
    (list | tuple, list),
    (Mapping, dict),
]


def simplify(value: object) -> object:
    """Turn an array, a NumPy scalar or an instance of a subclass into a type that Julia reads.

    An array is never copied, since Julia may write to it.
    """
    if isinstance(value, np.ndarray):
        dtype = value.dtype
        if dtype.byteorder in "<>" and dtype.isnative:
            # File readers state the native byte order explicitly, which Julia would refuse.
            dtype = dtype.newbyteorder("=")
        return np.ndarray.view(value, dtype, Shared)
    for kind, plain in _PLAIN_FORMS:
        if isinstance(value, kind):
            return plain(value)
    raise TypeError(f"a {type(value).__name__} cannot be passed to Julia")


refusal: str | None = None
"""If set, the reason why the call in progress must end."""


def look_up() -> None:
    """Julia polls this during a call, so that signal handlers run. An exception ends the call."""
    if refusal:
        raise SetupError(refusal)


OBJECTS = {
    "none": None,
    **{kind.__name__: kind for kind in (bool, int, float, str, list, tuple, dict)},
    "ndarray": Shared,
    "empty": np.empty,
    "simplify": simplify,
    "look_up": look_up,
    "value_error": ValueError,
    "memory_error": MemoryError,
    "julia_error": JuliaError,
}
