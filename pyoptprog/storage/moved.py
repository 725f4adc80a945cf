"""The modules that pickles of earlier releases name, and that no longer exist.

`pickle`, `joblib` and `torch.load` all find a class by importing its module. So `pyoptprog` asks
`find_spec` for any module of its own that Python cannot find. None of this is a public import path.
"""

from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from pyoptprog.storage.models import migrate_encoding


class Record:
    """Holds the attributes of an object of a former internal class, until its owner migrates."""

    def __new__(cls, *fields: Any) -> Self:
        # A named tuple is unpickled by passing its fields. No migration reads those.
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # pydantic wraps the attributes of its models.
        vars(self).update(state.get("__dict__", state))


# For each former module, where its classes are now. Any other class of it becomes a `Record`.
MOVED = {
    "constraints.precision": {},
    "constraints.regions": {},
    "constraints.rows": {},
    "constraints.rules": {},
    "constraints.text": {"Columns": "constraints.columns"},
    "data.codes": {},
    "data.encoding": {"TableEncoding": "data.encode.encoding"},
    "estimators.training": {},
    "estimators.wrapped": {"PerTargetRegressor": "estimators.multioutput"},
    "programs.solution": {"Solution": "engines.solution", "Status": "engines.solution"},
}


def find_spec(name: str) -> ModuleSpec | None:
    """The spec of a stand-in for the module `name`, if it is one that moved."""
    classes = MOVED.get(name.removeprefix("pyoptprog."))
    return None if classes is None else ModuleSpec(name, _StandInLoader(classes))


class _StandInLoader(Loader):
    def __init__(self, classes: dict[str, str]) -> None:
        self.classes = classes

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = self.find_class

    def find_class(self, name: str) -> type:
        if not name[:1].isupper():
            raise AttributeError(name)
        if name not in self.classes:
            return Record
        found: type = getattr(import_module(f"pyoptprog.{self.classes[name]}"), name)
        return _migrating_encoding(found) if name == "TableEncoding" else found


def _migrating_encoding(present: Any) -> type:
    """A class whose instances become `present` encodings as they are unpickled."""

    def migrate(self: Any, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", present)
        self.__init__(**migrate_encoding(_as_values(state["__dict__"])))

    return type(present.__name__, (present,), {"__setstate__": migrate, "__module__": __name__})


def _as_values(value: Any) -> Any:
    """`value` with a dict in place of each record inside it."""
    if isinstance(value, Record):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _as_values(item) for key, item in value.items()}
    return [_as_values(item) for item in value] if isinstance(value, list) else value
