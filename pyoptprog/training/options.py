"""The schema of the training options: each one's name, type, range and default.

The estimators' constructors take these options, and a config's `[training]` section is made from
this schema. `defaults.py` chooses the values that depend on the data.
"""

import math
from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from pyoptprog.programs import validation

Options = dict[str, Any]
"""A value for each name in `OPTIONS`. None leaves a number to be chosen from the data."""

Settings = dict[str, Any]
"""The values of `SETTINGS` with which a model trains, once the defaults have been chosen."""


class Option(NamedTuple):
    """An option's type and default. A number may also be None, and has pydantic's `bounds`.

    An option of several types is checked by the code that reads it.
    """

    type: Any
    default: Any = None
    bounds: Mapping[str, Any] = {}

    def check(self, name: str, value: Any) -> None:
        if isinstance(self.type, UnionType):
            return
        if self.type is bool:
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}")
        elif choices := get_args(self.type):
            if not (isinstance(value, bool | np.bool_) and value in choices):
                validation.check_choice(name, value, choices)
        elif value is not None and self.type is int:
            validation.check_count(name, value, self.bounds["ge"], 10**9)
        elif value is not None:
            below = self.bounds.get("lt", math.inf)
            validation.check_number(name, value, zero="ge" in self.bounds, below=below)
            if value < (least := self.bounds.get("ge", 0)):
                raise ValueError(f"{name} must be at least {least}, not {value!r}")


_COUNT = Option(int, bounds={"ge": 1})
_POSITIVE = Option(float, bounds={"gt": 0})
_SHARE = Option(float, bounds={"ge": 0, "lt": 1})
SWITCH = Option(bool, True)
_LOSS_NAMES = Literal["squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"]

SETTINGS: dict[str, Option] = {
    "epochs": _COUNT,
    "batch_size": _COUNT,
    "learning_rate": _POSITIVE,
    "schedule": Option(Literal["cosine", "constant"], "cosine"),
    "optimizer": Option(Literal["adam", "line_search"], "adam"),
    "weight_decay": Option(float, bounds={"ge": 0}),
    "dropout": _SHARE,
    "label_smoothing": _SHARE,
    "validation_fraction": _SHARE._replace(default=0.0),
    "patience": _COUNT,
    "tol": _POSITIVE,
}
"""The options that steer the epochs. A fitted estimator reports them as `settings_`."""

OPTIONS: dict[str, Option] = SETTINGS | {
    "loss": Option(_LOSS_NAMES, "squared_error"),
    "power": Option(float, bounds={"ge": 1}),
    "quantile": Option(float | list[float]),
    "scale_rows": Option(Literal["auto", True, False], "auto"),
    "monotonic_cst": Option(dict[str, int] | list[int]),
    "engine": Option(Literal["auto", "native", "flux"], "auto"),
    "calibrate": SWITCH,
    "ramps": SWITCH,
    "trials": SWITCH,
    "group_copies": SWITCH,
}


def check_options(given: Mapping[str, Any]) -> Options:
    """Every option's checked value in `given`, or else its default. Other keys are ignored."""
    options = {name: given.get(name, option.default) for name, option in OPTIONS.items()}
    for name, option in OPTIONS.items():
        option.check(name, options[name])
    if options["patience"] and not options["validation_fraction"]:
        raise ValueError("patience watches the validation loss: set validation_fraction above 0")
    if options["optimizer"] == "line_search" and (options["weight_decay"] or options["dropout"]):
        raise ValueError("weight_decay and dropout need optimizer='adam'")
    return options


def without_none(options: Mapping[str, Any]) -> Options:
    """The options that have been given a value."""
    return {name: value for name, value in options.items() if value is not None}
