"""Every family of programs, by name. Defining its class is all that registers one."""

import functools
import pkgutil
from importlib import import_module
from typing import Any

from pyoptprog import programs

_BUILT_IN: dict[str, Any] = {}
_OTHERS: dict[str, Any] = {}
"""The latest class of each name: a notebook defines one again each time its cell runs."""


def register(family: type) -> None:
    own = family.__module__.startswith(f"{programs.__name__}.")
    (_BUILT_IN if own else _OTHERS)[family.__name__] = family


@functools.cache
def built_in() -> dict[str, Any]:
    """The families that the modules of this folder define."""
    for module in pkgutil.iter_modules(programs.__path__):
        import_module(f"{programs.__name__}.{module.name}")
    return dict(sorted(_BUILT_IN.items()))


def find(kind: Any) -> Any:
    """A user's own family is found once the module that defines it has been imported."""
    known = _OTHERS | built_in()
    if not isinstance(kind, str) or kind not in known:
        raise ValueError(f"unknown kind of program {kind!r}; the kinds are {', '.join(built_in())}")
    return known[kind]
