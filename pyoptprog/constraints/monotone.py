"""Which constraints keep a monotone model so: those whose bounds never move against its order."""

from collections.abc import Mapping

import numpy as np

from pyoptprog.constraints.audit import label_of
from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import CompiledConstraints
from pyoptprog.constraints.intervals import refuse_joined


def check_order(compiled: CompiledConstraints, signs: Mapping[str, int]) -> None:
    """Refuse rules under which a target could move against the `signs` of the named inputs."""
    refuse_joined(compiled, "so one could fall as another rises: monotonic_cst cannot hold")
    rows, matrix = compiled.simple, compiled.matrix
    weights = matrix.data[matrix.indptr[rows]]
    has_varying_weight = np.isin(rows, compiled.varying_rows)
    for place, column in enumerate(compiled.columns):
        name = compiled.inputs.name(column)
        if name not in signs:
            continue
        slopes = _slopes(compiled, place)
        moves = np.vstack([slopes.lower[:, rows], slopes.upper[:, rows]]) * signs[name] / weights
        # A coefficient that varies may have either sign.
        unknown = np.isnan(moves).any(axis=0) | (has_varying_weight & (moves != 0).any(axis=0))
        unknown |= np.isin(rows, compiled.varying_rows[slopes.coefficients[0] != 0])
        if (wrong := unknown | (moves < 0).any(axis=0)).any():
            first = wrong.argmax()
            verb = "may move" if unknown[first] else "moves"
            raise ValueError(
                f"as {name!r} rises, the constraint {label_of(compiled, rows[first])!r} {verb} "
                "against monotonic_cst. A bound may read that column only times a constant, and "
                "must then move as the prediction does"
            )


def _slopes(compiled: CompiledConstraints, place: int) -> SampleBounds:
    """The derivative of each bound and coefficient in one of the inputs, or NaN if that varies."""
    lower, upper = np.zeros((2, 1, len(compiled)))
    slopes = SampleBounds(lower, upper, np.zeros((1, len(compiled.varying))))
    for part in compiled.parts:
        for own_place in np.flatnonzero(part.inputs == place):
            part.block.fill_slopes(part.view(slopes), int(own_place))
    return slopes
