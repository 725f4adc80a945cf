"""The schema of the training options: each one's name, type, range and default.

The estimators' constructors take these options, and a config's `[training]` section is made from
this schema. `defaults.py` chooses the values that depend on the data.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from pyoptprog.programs import validation

Options = dict[str, Any]
"""A value for each name in `OPTIONS`. None leaves a number to be chosen from the data."""

Settings = dict[str, Any]
"""The values of `SETTINGS` with which a model trains, once the defaults have been chosen."""


class Option(NamedTuple):
    """`check(name, value)` raises ValueError for a bad value. A number may also be None.

    `bounds` states a number's range again for configs, by pydantic's keywords.
    """

    type: Any
    default: Any
    check: Callable[[str, Any], None]
    bounds: Mapping[str, float] = {}


def _check_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def _choice(*words: str) -> Option:
    """One of the `words`, of which the first is the default."""
    return Option(Literal[words], words[0], partial(validation.check_choice, choices=words))


_COUNT = Option(int, None, partial(validation.check_count, least=1, most=10**9), {"ge": 1})
_POSITIVE = Option(float, None, validation.check_number, {"gt": 0})
_NOT_NEGATIVE = Option(float, None, partial(validation.check_number, zero=True), {"ge": 0})
_SHARE = Option(
    float, None, partial(validation.check_number, zero=True, below=1), {"ge": 0, "lt": 1}
)
_SWITCH = Option(bool, True, _check_switch)

SETTINGS: dict[str, Option] = {
    "epochs": _COUNT,
    "batch_size": _COUNT,
    "learning_rate": _POSITIVE,
    "schedule": _choice("cosine", "constant"),
    "optimizer": _choice("adam", "line_search"),
    "weight_decay": _NOT_NEGATIVE,
    "dropout": _SHARE,
    "label_smoothing": _SHARE,
    "validation_fraction": _SHARE._replace(default=0.0),
    "patience": _COUNT,
    "tol": _POSITIVE,
}
"""The options that steer the epochs. A fitted estimator reports them as `settings_`."""

OPTIONS: dict[str, Option] = SETTINGS | {
    "engine": _choice("auto", "native", "flux"),
    "calibrate": _SWITCH,
    "ramps": _SWITCH,
    "trials": _SWITCH,
    "group_copies": _SWITCH,
}


def check_options(given: Mapping[str, Any]) -> Options:
    """Every option's checked value in `given`, or else its default. Other keys are ignored."""
    options = {name: given.get(name, option.default) for name, option in OPTIONS.items()}
    for name, option in OPTIONS.items():
        if options[name] is not None or option.type not in (int, float):
            option.check(name, options[name])
    if options["patience"] and not options["validation_fraction"]:
        raise ValueError("patience watches the validation loss: set validation_fraction above 0")
    if options["optimizer"] == "line_search" and (options["weight_decay"] or options["dropout"]):
        raise ValueError("weight_decay and dropout need optimizer='adam'")
    return options


def without_none(options: Mapping[str, Any]) -> Options:
    """The options that have been given a value."""
    return {name: value for name, value in options.items() if value is not None}
