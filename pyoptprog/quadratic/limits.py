"""The limits on the size of a stated program. They are checked from shapes, before allocating."""

import math
from collections.abc import Sequence

from pyoptprog.programs.validation import MAX_VALUES
from pyoptprog.runtime.sources import DEFAULTS

_LIMITS = DEFAULTS["quadratic"]
MAX_VARIABLES: int = _LIMITS["max_variables"]
MAX_CONSTRAINTS: int = _LIMITS["max_constraints"]
MAX_ENTRIES: int = _LIMITS["max_entries"]
MAX_DENSE_VARIABLES: int = _LIMITS["max_dense_variables"]


def check_program_size(name: str, variables: int, constraints: int = 0, entries: int = 0) -> None:
    """Refuse the argument or problem `name` if it is above a limit."""
    for count, limit, what in (
        (variables, MAX_VARIABLES, "variables"),
        (constraints, MAX_CONSTRAINTS, "constraints"),
        (entries, MAX_ENTRIES, "stored entries"),
    ):
        if count > limit:
            raise ValueError(f"{name} has {count:,} {what}, above the limit of {limit:,}")


def check_dense_program(reason: str, variables: int, constraints: int) -> None:
    """Refuse a program that is too large for the dense algebra that `reason` needs."""
    if variables > MAX_DENSE_VARIABLES or variables * constraints > MAX_VALUES:
        raise ValueError(
            f"{reason} needs dense algebra, and {variables:,} variables with {constraints:,} "
            f"constraints are above its limit of {MAX_DENSE_VARIABLES:,} variables and "
            f"{MAX_VALUES:,} for their product"
        )


def check_dense_size(name: str, shape: Sequence[int]) -> None:
    """Refuse a sparse value that has to be made dense, if its `shape` is too large for that."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, and is used as a dense array: that is above the "
            f"limit of {MAX_VALUES:,} entries"
        )


def check_batch_size(samples: int, variables: int, constraints: int) -> None:
    if samples * (variables + constraints) > MAX_VALUES:
        raise ValueError(
            f"{samples:,} samples of {variables:,} variables and {constraints:,} constraints are "
            f"above the limit of {MAX_VALUES:,} values for one call: solve them in smaller batches"
        )
