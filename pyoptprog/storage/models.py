"""Reading model files and checkpoints, and migrating their headers to the present format."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

from pyoptprog.constraints import stated
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.fitted import Fitted
from pyoptprog.constraints.parser import AmbiguousLineError, separate
from pyoptprog.files import StrPath
from pyoptprog.storage import archive
from pyoptprog.storage.archive import FORMAT_VERSION, Arrays, Header

INVALID_CONTENT = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
"""What using a header or an array can raise, if the file is whole but holds something else."""

# The keys that an estimator's header has gained, with the values that describe a model before.
_ADDED_TO_HEADER = {"raw_names": None, "target_names": None, "trials": (), "temperature": 1.0}

# The fields that each kind of column has gained, with the values that leave its inputs unchanged.
_ADDED_TO_RAMPS = {"order": None, "extent": None, "has_trends": False}
_ADDED_TO_COLUMN: dict[str, dict[str, Any]] = {
    "number": {"order": None},
    "date": {"order": None},
    "number ramps": _ADDED_TO_RAMPS,
    "date ramps": _ADDED_TO_RAMPS,
    "category": {},
}
_MODULES = {
    "PolicyClassifier": "estimators.policy",
    "ProgramClassifier": "estimators.classifier",
    "ProgramRegressor": "estimators.regressor",
    "Reconciler": "estimators.reconciler",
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
    check_engine(engine)
    header, arrays = read(path)
    try:
        kind = header["kind"]
        if kind not in _MODULES:
            raise ValueError(f"this release has no model of the kind {kind!r}")
        if engine == "numpy" and kind not in (
            "ProgramClassifier",
            "ProgramRegressor",
            "Reconciler",
        ):
            raise UnsupportedError(f"only Julia runs a {kind}: load it without the NumPy engine")
        options = {"on_numpy": True} if engine == "numpy" else {}
        return model_class(kind).from_stored(header, arrays, allow_code=allow_code, **options)
    except (UnsupportedError, UntrustedCodeError):
        raise
    except INVALID_CONTENT as error:
        raise archive.damaged(path, error) from error


def check_engine(engine: str) -> None:
    if engine not in ("julia", "numpy"):
        raise ValueError(f"engine must be 'julia' or 'numpy', not {engine!r}")


def model_class(kind: str) -> Any:
    """The class that opens a model of this `kind`."""
    return getattr(import_module(f"pyoptprog.{_MODULES[kind]}"), kind)


def read(path: StrPath) -> tuple[Header, Arrays]:
    """Return the header and the arrays of a model file, in the present format."""
    header, arrays = archive.read(path)
    try:
        if header["format_version"] < 5 and header["kind"] != "Theory":
            header = _migrate_to_format_5(header, arrays)
        if header["format_version"] < 6 and header["kind"] != "Theory":
            header = migrate_to_format_6(header)
        if header["format_version"] < 7 and header.get("constraints"):
            # No target was learned as a share.
            header["constraints"] |= {"groups": [], "size_ranges": []}
    except INVALID_CONTENT as error:
        raise archive.damaged(path, error) from error
    return header | {"format_version": FORMAT_VERSION}, arrays


def read_checkpoint(path: StrPath) -> tuple[Header, Arrays]:
    """Like `read`, for a file that must hold the state of training. Without one, both are empty."""
    if not os.path.exists(path):
        return {}, {}
    header, arrays = read(path)
    if "identity" not in header:
        raise ValueError(f"{path} is not a checkpoint: give another path")
    return header, arrays


def _migrate_to_format_5(header: Header, arrays: Arrays) -> Header:
    header = with_added_keys(header)
    if header["table"] is not None:
        header["table"] = migrate_encoding(header["table"])
    for holder in header, header["options"]:
        if holder.get("program") is not None:
            holder["program"] = _join_ambiguous_lines(holder["program"])
    if header["kind"] == "ProgramRegressor" and "constraints" not in header:
        header["constraints"] = _describe_stated_constraints(header, arrays)
    if "identity" in header:
        _migrate_checkpoint(header)
    return header


def migrate_to_format_6(header: Header) -> Header:
    """Before it, no model was monotone, and every regressor had the squared error."""
    options: Header = {"loss_options": {}} if "vector_target" in header else {}
    return header | options | {"monotonic_cst": {}}


def with_added_keys(header: Header) -> Header:
    """An estimator's header from before format 5, with every key that it has since gained."""
    header = _ADDED_TO_HEADER | header
    of_labels = "BinaryCrossEntropy" if header.pop("several_labels", False) else "CrossEntropy"
    return header | {"loss": "SquaredError" if "vector_target" in header else of_labels}


def migrate_encoding(table: Header) -> Header:
    """A table's encoding, which had a version of its own up to format 4. Version 3 added ramps."""
    table = {"answers": []} | table
    table["ramps"] = table.pop("format_version") >= 3
    table["columns"] = [_ADDED_TO_COLUMN[column["kind"]] | column for column in table["columns"]]
    return table


def _migrate_checkpoint(header: Header) -> None:
    """State the rules by which the run held samples out, and what its digest covers."""
    began_as = header.pop("began_as", header["format_version"])
    header["hold_out"] = {
        "calibrate": began_as >= 3 and header["options"].get("calibrate", True),
        "group_copies": not header.pop("splits_copies", True),
    }
    header["digests_table"] = False


def _join_ambiguous_lines(described: Any) -> Any:
    """Put each ambiguous constraint text of a program's description on one line.

    Up to format 3 a line break was read as a space, and the model was trained under that reading.
    """
    if isinstance(described, list):
        return [_join_ambiguous_lines(item) for item in described]
    if isinstance(described, dict):
        nested = described.keys() & {"programs", "constraints"}
        return described | {key: _join_ambiguous_lines(described[key]) for key in nested}
    if isinstance(described, str):
        try:
            separate(described)
        except AmbiguousLineError:
            return " ".join(described.splitlines())
    return described


def _describe_stated_constraints(header: Header, arrays: Arrays) -> Header | None:
    """The header's "constraints" for a regressor of format 1."""
    standardised = _last_constraints(header["program"])
    if not standardised:
        return None
    original = _last_constraints(header["options"]["program"] or header["program"])
    return recover_constraints(standardised, original, arrays).to_json()


def _last_constraints(program: Header) -> list[stated.Constraint]:
    while "programs" in program:
        program = program["programs"][-1]
    described = program.get("constraints", [])
    if not isinstance(described, list):
        described = [described]
    return [stated.build(each) for each in described]


def recover_constraints(
    standardised: list[Any], original: Any, arrays: Arrays, names: tuple[str, ...] | None = None
) -> Fitted:
    """A regressor's constraints in the targets' units. Format 1 kept only the `standardised` ones.

    The `original` constraints of its options are exact, so they are used unless the user changed
    them after the fit.
    """
    mean, scale = arrays["target_mean"], arrays["target_scale"]
    targets = Columns("y", len(mean), names)
    with suppress(ValueError):
        fitted = Fitted.of(original, targets, Columns("x", None), mean, scale, False)
        if [*map(stated.describe, fitted)] == [*map(stated.describe, standardised)]:
            return fitted
    return Fitted.from_standardised(standardised, targets, mean, scale)
