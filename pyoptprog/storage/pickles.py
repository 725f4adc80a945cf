"""Migrating the state of pickled objects. Each function here serves one `__setstate__`."""

from typing import Any

import numpy as np

from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.storage.archive import FORMAT_VERSION, Arrays, Header
from pyoptprog.storage.models import (
    migrate_to_format_6,
    model_class,
    recover_constraints,
    with_added_keys,
)
from pyoptprog.storage.moved import Record

State = dict[str, Any]

# Before format 5 an estimator was pickled as its attributes. These are their keys in a model file.
_HEADER_KEYS = {
    "settings_": "settings",
    "engine_": "engine",
    "history_": "history",
    "trials_": "trials",
    "temperature_": "temperature",
    "feature_names_in_": "feature_names",
    "_raw_names": "raw_names",
    "_names_of_targets": "target_names",
    "_several": "several_labels",
    "_vector_target": "vector_target",
}
_ARRAY_KEYS = {
    "classes_": "classes",
    "target_mean_": "target_mean",
    "target_scale_": "target_scale",
    "covariance_": "covariance",
}


def check_pickle_version(state: State) -> None:
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError("this estimator was pickled by a later release: upgrade pyoptprog")


def migrate_estimator(state: State) -> State:
    """The pickled state of a classifier or a regressor. An absent option has the class default."""
    if "format_version" in state:
        check_pickle_version(state)
    else:
        state = _migrate_attributes(state)
    if state["format_version"] < 6 and "header" in state:
        state = state | {"header": migrate_to_format_6(state["header"])}
    return state


def _migrate_attributes(state: State) -> State:
    """The state of format 5, from an earlier one."""
    attributes = dict(state)
    migrated = {"format_version": 5, "attributes": attributes}
    if "params_" not in attributes:
        return migrated

    program = attributes.pop("program_")
    on_numpy = attributes.pop("_solves_with", None) == "numpy"
    header, arrays = _take_fitted_state(attributes)
    if "target_mean" in arrays:
        _state_constraints(program, attributes["program"], header, arrays)
    return migrated | {"program": program, "header": header, "arrays": arrays, "on_numpy": on_numpy}


def _state_constraints(program: Any, given: Any, header: Header, arrays: Arrays) -> None:
    """Restate the constraints of a fitted `program` of format 1 in the targets' units."""
    last = program.layers()[-1][1]
    if last.takes_constraints and type(last.constraints) is list and last.constraints:
        original = (given or last).layers()[-1][1].constraints
        names = header["target_names"] or (header["table"] and tuple(header["table"]["targets"]))
        last.constraints = recover_constraints(last.constraints, original, arrays, names or None)


def _take_fitted_state(attributes: State) -> tuple[Header, Arrays]:
    """Move what was learned out of `attributes`, into the header and arrays of a model file."""
    header = {key: attributes.pop(name) for name, key in _HEADER_KEYS.items() if name in attributes}
    arrays = {key: attributes.pop(name, None) for name, key in _ARRAY_KEYS.items()}
    arrays = {key: array for key, array in arrays.items() if array is not None}
    training, encoding = attributes.pop("_state"), attributes.pop("table_", None)
    del attributes["n_features_in_"]

    arrays |= {"input_scales": training.input_scales, "tally": training.tally}
    params = attributes.pop("params_")
    groups = {"params": params, "first": training.first, "second": training.second}
    for group, values in groups.items():
        arrays |= {f"{group}/{name}": array for name, array in values.items()}
    header = with_added_keys({"feature_names": None, "seed": training.seed} | header)
    header["table"] = encoding and encoding.model_dump()
    return header, arrays


def migrate_constrained_regressor(state: State) -> State:
    """The pickled state of a `ConstrainedRegressor`. Before format 7 it kept no residuals."""
    if "covariance_" not in state:
        return state
    state = dict(state)
    covariance, fitted = state.pop("covariance_"), state.pop("_fitted")
    spread = np.sqrt(covariance.diagonal())
    correlation = covariance / spread / spread[:, None]
    diagonal = np.full(len(spread), np.linalg.eigvalsh(correlation)[0] / 2)
    factor = np.linalg.cholesky(correlation - np.diag(diagonal))
    arrays = {"mean": fitted.mean, "spread": spread, "diagonal": diagonal, "factor": factor}
    arrays |= {"residuals": factor[:0], "weights": spread[:0], "strength": np.zeros(())}
    described = fitted.to_json()
    header = {
        "rules": described["stated"],
        "series": fitted.compiled.targets.names,
        "inputs": described["inputs"],
        "vector_target": state.pop("_vector_target"),
    }
    return state | {"_reconciler": model_class("Reconciler").from_stored(header, arrays)}


def migrate_solution(state: State) -> State:
    """The pickled state of a `Solution`. Format 1 had no multipliers and no feasible regions."""
    state = {"multipliers": state["y"][:, :0], "_regions": None} | state
    state.pop("_of_format_1", None)
    if isinstance(state["_regions"], Record):
        state["_regions"] = _rebuild_regions(state["_regions"])
    return state


def _rebuild_regions(record: Record) -> Regions:
    fields = dict(vars(record))
    old = fields.pop("rules")
    compiled = CompiledConstraints(
        old.stated, old.targets, old.inputs, old.mean, old.scale, old.tabular, old.known
    )
    return Regions(compiled, **fields)


def migrate_theory(state: State) -> State:
    """The pickled state of a `Theory`. The first ones had no `contrast`."""
    return {"contrast": None} | state


def migrate_reduced_problem(state: State) -> State:
    """The pickled state of a `CvxpyLayer`'s problem.

    The first ones checked no declarations. Those without `cones` had dense matrices and no duals.
    """
    state = {"declarations": ()} | state
    if "cones" in state:
        return state
    maps, coordinates = list(state["maps"]), []
    for k in (0, 2):
        constant, terms = maps[k]
        stored = np.unique(
            np.concatenate([np.flatnonzero(constant), *(t[0] for t in terms.values())])
        )
        terms = {
            key: (stored.searchsorted(places), *rest) for key, (places, *rest) in terms.items()
        }
        maps[k] = constant.ravel()[stored, None], terms
        coordinates.append(np.stack(np.divmod(stored, constant.shape[1]), -1).astype(np.int32))
    outputs = [None] * len(state["places"])
    return state | {"maps": maps, "coordinates": coordinates, "cones": (), "outputs": outputs}
