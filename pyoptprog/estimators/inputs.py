"""From what users pass to an estimator, a raw table included, to `Samples` and their `Regions`.

Like scikit-learn's `validate_data`, these functions take the estimator, and keep what they learn of
its columns in its attributes. Beside `n_features_in_` and `feature_names_in_`, those are:

- `table_`, the encoding of a model that takes raw tables.
- `_raw_names`, the columns of the raw table, if such a model was fitted in Python. It then takes an
  array as raw columns too. A model from the command line takes an array as encoded inputs.
- `monotonic_cst_`, the sign of each monotone column, by its name.
- `_names_of_targets`, the names that `y` had.

Tables need pandas, which takes long to import, so their modules are imported on first use.
"""

import inspect
import warnings
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_non_negative, check_X_y, validate_data

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions, check_known
from pyoptprog.constraints.rounding_errors import DOUBLE, column_eps, eps_of
from pyoptprog.data.encode.matrices import Factored, Matrix
from pyoptprog.data.monotone import column_signs
from pyoptprog.data.samples import Samples, encode_table
from pyoptprog.engines.arrays import INPUT_CHECKS, is_ready
from pyoptprog.names import check_row_order, column_names, locate, select_inputs, select_targets
from pyoptprog.training.options import SWITCH
from pyoptprog.training.training_set import TrainingSet


def read_inputs(model: Any, X: Any) -> Samples:
    """The samples that the fitted `model` is to predict."""
    if (samples := _table_samples(model, X)) is not None:
        return samples
    named = hasattr(model, "feature_names_in_")
    if not named and is_ready(X) and X.shape[1] == model.n_features_in_:
        return Samples(X, given=X)
    X = select_inputs(model, X)
    return Samples(validate_data(model, X, reset=False, **INPUT_CHECKS), given=X)


def read_training_data(
    model: Any, X: Any, y: Any, sample_weight: Any, *, reset: bool, encoding: Any = None
) -> TrainingSet:
    """Check the arguments of `fit` or `partial_fit`.

    With `reset`, `model` learns its columns, and takes any `encoding` that a checkpoint stored.
    """
    check_row_order(X=X, y=y, sample_weight=sample_weight)
    if reset:
        _learn_columns(model, X, y, encoding)
    else:
        y = select_targets(y, target_names(model))
    samples = _table_samples(model, X, training=True, digest=reset)
    if samples is None:
        X = X if reset else select_inputs(model, X)
        samples = Samples(X, given=X)
    try:
        matrix, y = _check_arrays(model, samples.X, y, reset)
    except ValueError as error:
        if column_names(samples.given):
            error.add_note("For a table with text, dates or empty cells, set encode=True.")
        raise
    weights = np.zeros(0) if sample_weight is None else check_weights(sample_weight, len(y))
    used = weights > 0 if len(weights) else np.ones(len(y), bool)
    if not used.any():
        raise ValueError("every sample weight is zero: at least one must be above zero")
    if not reset and samples.encoding is not None and samples.table is not None:
        outliers = samples.encoding.outliers(samples.table)
        used &= ~outliers
        if outliers.any():
            note = f"Rows with a number far from all the others are left out: {outliers.sum():,}"
            _warn([f"{note}, the first at row {samples.table.places[outliers.argmax()]}."])
    if y.ndim == 2 or not is_classifier(model):
        used &= ~np.isnan(y).reshape(len(y), -1).all(axis=1)
    if not len(rows := np.flatnonzero(used)):
        raise ValueError("y is NaN in every training row")
    if len(weights):
        # Dividing by the largest weight first keeps the mean from overflowing.
        weights = weights / weights.max()
        weights = weights / weights[rows].mean()
    source, weights = replace(samples, X=matrix), weights.astype(matrix.dtype)
    return TrainingSet(matrix, y, weights, rows, source, directions=_directions(model, reset))


def input_columns(model: Any) -> Columns:
    """The columns to which `monotonic_cst` refers."""
    encoding = getattr(model, "table_", None)
    names = model._raw_names or getattr(model, "feature_names_in_", ())
    if encoding and not model._raw_names:
        names = [code.name for code in encoding.columns]
    return Columns("x", len(names) or model.n_features_in_, tuple(names) or None)


def columns_of(X: Any) -> Columns:
    """The columns of any `X` as it is passed. One that is no table or matrix has none."""
    if names := column_names(X):
        return Columns("x", len(names), names)
    shape = getattr(X, "shape", None) or np.asarray(X, object).shape
    return Columns("x", shape[1] if len(shape) == 2 else 0)


def _directions(model: Any, reset: bool) -> np.ndarray | None:
    """The sign of each of the program's inputs, if any is monotone. `reset` learns the columns'."""
    columns = input_columns(model)
    signs = column_signs(model.monotonic_cst, columns)
    if reset:
        model.monotonic_cst_ = signs
    elif signs != model.monotonic_cst_:
        raise ValueError(
            f"monotonic_cst is now {signs}, and the model was fitted with {model.monotonic_cst_}: "
            "partial_fit cannot change it, so call fit"
        )
    if not signs:
        return None
    if encoding := getattr(model, "table_", None):
        return encoding.directions(signs)
    return np.array([signs.get(columns.name(k), 0.0) for k in range(model.n_features_in_)])


def input_names(model: Any, samples: Samples) -> tuple[str, ...] | None:
    """The names of the inputs that constraints may read: the raw columns, if there is a table."""
    if samples.table is None:
        return tuple(getattr(model, "feature_names_in_", ())) or None
    targets = target_names(model) or ()
    return tuple(model._raw_names or (n for n in samples.table.names if n not in targets))


def target_names(model: Any) -> tuple[str, ...] | None:
    """The names of the model's targets, if it knows them."""
    encoding = getattr(model, "table_", None)
    return model._names_of_targets or tuple(encoding.targets if encoding else ()) or None


def describe_columns(model: Any) -> dict[str, Any]:
    """What a model file's header stores of the columns."""
    encoding = getattr(model, "table_", None)
    return {
        "feature_names": getattr(model, "feature_names_in_", None),
        "raw_names": model._raw_names,
        "monotonic_cst": model.monotonic_cst_,
        "target_names": model._names_of_targets,
        "table": encoding and encoding.model_dump(),
    }


def restore_columns(model: Any, header: dict[str, Any], width: int) -> None:
    """Set the attributes that `describe_columns` stored. The program has `width` inputs."""
    model._raw_names = header["raw_names"]
    model.monotonic_cst_ = dict(header["monotonic_cst"])
    model._names_of_targets = tuple(header["target_names"] or ()) or None
    model.n_features_in_ = len(model._raw_names) if model._raw_names else width
    if header["feature_names"] is not None:
        model.feature_names_in_ = np.array(header["feature_names"], object)
    if header["table"] is not None:
        from pyoptprog.data.encode.encoding import TableEncoding

        model.table_ = TableEncoding.model_validate(header["table"])


def float_targets(y: Any, allow_nan: bool = True) -> np.ndarray:
    """The targets as a dense array of float64, with NaN for an empty cell."""
    y = y.toarray() if sparse.issparse(y) else y
    finite = "allow-nan" if allow_nan else True
    return check_array(y, dtype=float, ensure_2d=False, ensure_all_finite=finite, input_name="y")


def has_columns(y: Any) -> bool:
    """Whether there are several targets."""
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def check_weights(given: Any, count: int) -> np.ndarray:
    """A weight for each of `count` samples. One number stands for all of them."""
    given = np.full(count, given) if isinstance(given, Number) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, and X needs {(count,)}")
    check_non_negative(weights, "`sample_weight`")
    return weights


def bind_samples(compiled: CompiledConstraints, samples: Samples, known: Any = None) -> Regions:
    """The feasible region of each of the `samples`, with the outputs that are `known`."""
    samples = samples.original or samples
    eps: Any = DOUBLE
    if compiled.reads_table:
        inputs, dtypes = samples.raw_numbers([*map(compiled.inputs.name, compiled.columns)])
        eps = [*map(eps_of, dtypes)]
    elif len(compiled.columns):
        inputs, eps = samples.matrix(), column_eps(samples.given)
    else:
        inputs = np.empty((samples.shape[0], 0))
    regions = bind_by_name(compiled, inputs, known, eps)
    if samples.table is None:
        return regions
    return replace(regions, places=samples.table.places, row_word=samples.table.row_word)


def bind_by_name(
    compiled: CompiledConstraints, inputs: Any, known: Any, input_eps: Any = DOUBLE
) -> Regions:
    """`compiled.bind`, where `known` may be a table that names some of the targets."""
    if known is None:
        return compiled.bind(inputs, None, input_eps)
    values = _arranged(known, inputs.shape[0], compiled.targets)
    return compiled.bind(inputs, values, input_eps, column_eps(known).max(initial=0))


def _arranged(known: Any, count: int, targets: Columns) -> Any:
    """`known` with a column for each target, in their order, if both have names."""
    names, outputs = column_names(known), targets.count or 0
    if hasattr(type(known), "to_pandas"):
        known = known.to_pandas()
    if hasattr(known, "iloc"):
        known = known.astype(object).where(known.notna(), np.nan)
    if not names or not (targets.names or all(map(targets.find_numbered, names))):
        return known
    # Targets without names of their own are y0, y1 and so on, as in constraints.
    target_names = [*map(targets.name, range(outputs))]
    places = locate(names, target_names, "known can hold only targets, and the list of targets")
    values = np.full((count, outputs), np.nan)
    values[:, places] = check_known(known, (count, len(names)))
    return values


def _table_samples(
    model: Any, X: Any, training: bool = False, digest: bool = False
) -> Samples | None:
    """The samples of `X`, or None if it is a matrix that needs no encoding."""
    if isinstance(X, Samples):
        return X
    encoding = getattr(model, "table_", None)
    if encoding is None or not (model._raw_names or hasattr(X, "columns")):
        return None
    from pyoptprog.data.read.table import as_table

    both_named = hasattr(model, "feature_names_in_") and bool(column_names(X))
    table = as_table(X, model._raw_names, by_name=both_named or not model._raw_names)
    if not training and (quick := _few_rows_encoder(model)).takes(table):
        X, gaps = quick.encode(table)
        samples = Samples(X, encoding, table, gaps)
    else:
        samples = encode_table(encoding, table, digest)
    _warn(samples.gaps.surprises("the table"))
    return samples


def _few_rows_encoder(model: Any) -> Any:
    """That of the model's encoding, which never changes. It is made when first needed."""
    from pyoptprog.data.encode.few_rows import FewRowsEncoder

    kept = model.model_.few_rows_encoder
    if kept is None or kept.encoding is not model.table_:
        kept = model.model_.few_rows_encoder = FewRowsEncoder(model.table_)
    return kept


def _learn_columns(model: Any, X: Any, y: Any, stored_encoding: Any) -> None:
    SWITCH.check("encode", model.encode)
    model._raw_names = None
    model._names_of_targets = column_names(y)
    if isinstance(X, Samples):
        model.table_ = X.encoding
    elif model.encode:
        from pyoptprog.data.encode.encoding import TableEncoding
        from pyoptprog.data.read.table import as_table

        names = column_names(X)
        table = as_table(X, names)
        model._raw_names = table.names
        model.n_features_in_ = len(table.names)
        if names:
            model.feature_names_in_ = np.array(names, object)
        if stored_encoding:
            model.table_ = TableEncoding.model_validate(stored_encoding)
        else:
            monotone = column_signs(model.monotonic_cst, input_columns(model))
            model.table_, notes = TableEncoding.fit_beside(table, y, model.ramps, monotone)
            _warn(notes)


def _check_arrays(model: Any, X: Any, y: Any, reset: bool) -> tuple[Matrix, np.ndarray]:
    if isinstance(X, Factored):
        # The encoding has checked the values, so an empty matrix can stand for them.
        return X, _check_arrays(model, sparse.csr_array(X.shape), y, reset)[1]
    if y is None:
        name = type(model).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None")
    if not model._raw_names:
        validate_data(model, X, reset=reset, skip_check_array=True)
    y = y.toarray() if sparse.issparse(y) else y
    several = has_columns(y)
    if is_classifier(model) and not several:
        return check_X_y(X, y, estimator=model, **INPUT_CHECKS)
    X = check_array(X, input_name="X", estimator=model, **INPUT_CHECKS)
    try:
        y = float_targets(y, allow_nan=several or model.encode)
    except ValueError as error:
        if is_classifier(model):
            error.add_note("Several labels are an indicator matrix, of 0 and 1.")
        raise
    check_consistent_length(X, y)
    return X, y


def _warn(notes: list[str]) -> None:
    """Warn of each note, at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("pyoptprog."):
        frame, level = frame.f_back, level + 1
    for note in notes:
        warnings.warn(note, stacklevel=level)
