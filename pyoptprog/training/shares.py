"""Starting the fit of a regressor that may learn its targets as shares of a total or a cap."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.row_scale import Group
from pyoptprog.programs.base import Program
from pyoptprog.training import trials
from pyoptprog.training.losses import as_matrix
from pyoptprog.training.options import Options
from pyoptprog.training.share_evidence import choose_groups
from pyoptprog.training.trainer import Trainer
from pyoptprog.training.training_set import TrainingSet

# A share's unit is at least this part of the spread of its target's values.
_LEAST_SPREAD = 1e-3


def groups_for(
    data: TrainingSet,
    program: Program,
    options: Options,
    resumed: Any,
    start: Callable[[list[Group]], Trainer],
) -> list[Group]:
    """The groups that the `options` ask for, or those with which a `resumed` run began."""
    wanted, rules = options["scale_rows"], program.layers()[-1][1].constraints
    stored = resumed and resumed.get("constraints")
    if stored and isinstance(rules, Fitted) and _has_same_rules(resumed, rules):
        return [Group(*group) for group in stored["groups"]]

    def trial_error(groups: list[Group]) -> float:
        # The real fit gives the same warnings.
        with warnings.catch_warnings(action="ignore"):
            return start(groups).trial_error()

    groups, forced = [], wanted != "auto"
    # A share that is monotone need not make its target so.
    if wanted and data.regions is not None and data.directions is None:
        rows = data.rows
        tries = options["trials"] and options["optimizer"] == "adam"
        trial = trial_error if tries and len(rows) >= trials.LEAST_SAMPLES else None
        groups = choose_groups(data.regions[rows], as_matrix(data.y)[rows], forced, trial)
    if wanted and forced and not groups:
        raise ValueError(
            "scale_rows=True needs a total or a cap that reads inputs and keeps its sign, as in "
            "'y0 + y1 == x0'. It takes the squared or the absolute error, and no monotonic_cst"
        )
    return groups


def _has_same_rules(resumed: Any, rules: Fitted) -> bool:
    """If not, the checkpoint is refused later, with the reason."""
    groups = [Group(*group) for group in resumed["constraints"]["groups"]]
    fits = all(
        max(group.targets) < len(rules.mean) and group.constraint < len(rules.compiled)
        for group in groups
    )
    return fits and resumed["constraints"]["stated"] == rules.to_json()["stated"]


def start(
    data: TrainingSet,
    program: Program,
    loss: Any,
    options: Options,
    seed: int,
    new_loss: Callable[[np.ndarray, np.ndarray], Any],
    groups: list[Group],
) -> Trainer:
    """`Trainer.start`, once the data, the program and the loss are restated for the `groups`."""
    if groups:
        program = copy.deepcopy(program)
        last = program.layers()[-1][1]
        rules = last.constraints
        assert isinstance(rules, Fitted)
        data = _with_rules(data, rules.in_own_units(groups, loss.mean, loss.scale)).in_own_units()
        plain, loss = loss, new_loss(data.y, data.weights)
        is_constant = np.nanstd(as_matrix(data.y) / plain.scale, axis=0) < _LEAST_SPREAD
        loss.scale = np.where(is_constant, _LEAST_SPREAD * plain.scale, loss.scale)
        last.constraints = rules.in_own_units(groups, loss.mean, loss.scale)
        data = _with_rules(data, last.constraints)
    return Trainer.start(data, program, loss, options, seed)


def _with_rules(data: TrainingSet, rules: Fitted) -> TrainingSet:
    assert data.regions is not None
    return replace(data, regions=replace(data.regions, compiled=rules.compiled))
