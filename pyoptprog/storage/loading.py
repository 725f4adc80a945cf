"""`pyoptprog.load`: from a model file to an object of the class that saved it."""

from importlib import import_module
from typing import Any

from pyoptprog.files import StrPath
from pyoptprog.storage.archive import damaged
from pyoptprog.storage.models import INVALID_CONTENT, read

_MODULES = {
    "PolicyClassifier": "estimators.policy",
    "ProgramClassifier": "estimators.classifier",
    "ProgramRegressor": "estimators.regressor",
    "Theory": "logic",
}


class UntrustedCodeError(ValueError):
    """The file holds Julia source, and the caller has not agreed to run it."""


class UnsupportedError(ValueError):
    """The model is sound, but the NumPy engine cannot do what is asked."""


def load(path: StrPath, *, allow_code: bool = False, engine: str = "julia") -> Any:
    """Open a model written by its `save` method.

    A model with a `FluxProgram` holds Julia source that runs when the model is used. Such a
    file opens only with `allow_code=True`: pass that only for files that you trust.

    With `engine="numpy"` the model predicts and solves without Julia, and cannot train or give
    derivatives. A model that this engine does not cover is refused here.
    """
    if engine not in ("julia", "numpy"):
        raise ValueError(f"engine must be 'julia' or 'numpy', not {engine!r}")
    header, arrays = read(path)
    try:
        kind = header["kind"]
        if kind not in _MODULES:
            raise ValueError(f"this release has no model of the kind {kind!r}")
        if engine == "numpy" and kind not in ("ProgramClassifier", "ProgramRegressor"):
            raise UnsupportedError(f"only Julia runs a {kind}: load it without the NumPy engine")
        model_class = getattr(import_module(f"pyoptprog.{_MODULES[kind]}"), kind)
        options = {"on_numpy": True} if engine == "numpy" else {}
        return model_class.from_stored(header, arrays, allow_code=allow_code, **options)
    except (UnsupportedError, UntrustedCodeError):
        raise
    except INVALID_CONTENT as error:
        raise damaged(path, error) from error
