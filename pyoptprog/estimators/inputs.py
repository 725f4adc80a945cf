"""From what users pass to an estimator, a raw table included, to the program's inputs."""

import copy
import warnings
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_non_negative, check_X_y, validate_data

from pyoptprog.constraints.precision import column_eps
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.text import Columns
from pyoptprog.data.matrices import Encoded, Factored, expanded
from pyoptprog.engines.arrays import INPUT_CHECKS, Inputs, check_inputs, is_ready
from pyoptprog.names import check_row_order, column_names, select_inputs, select_targets

# From `_fit_encoding` to the caller of `fit`.
_FRAMES_TO_USER = 7


class Data(NamedTuple):
    """Checked training data. `weights` have mean 1, or are empty, and only `rows` carry any.

    `inputs` are the columns that constraints may name: those of `source`'s raw table, if any.
    `input_eps` is that of the type of each column of `X`, as the user passed it.
    `splits_copies` is for a stored run whose held-out rows were chosen without regard to copies.
    """

    X: Inputs
    y: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    inputs: Columns
    source: Encoded | None
    input_eps: np.ndarray
    regions: Regions | None = None
    splits_copies: bool = False

    @property
    def ramped(self) -> bool:
        """Whether the inputs are a table's, in the encoding that trials are made for."""
        return self.source is not None and not self.source.encoding.plain

    def take(self, rows: np.ndarray, dtype: Any = None) -> "Data":
        """Only these rows, in the precision `dtype`."""
        X = self.X[rows].astype(dtype or self.X.dtype, copy=False)
        weights = (self.weights[rows] if len(self.weights) else self.weights).astype(X.dtype)
        source, regions = self.source and self.source[rows], self.regions and self.regions[rows]
        taken = self._replace(X=X, y=self.y[rows], weights=weights, rows=np.arange(len(rows)))
        return taken._replace(source=source, regions=regions)


class Reader(BaseEstimator):
    """The part of an estimator that knows its columns.

    `table_` is the encoding of a model that takes raw tables. If it was fitted in Python, then
    `_raw_names` are the columns that it had, and an array is raw too. If not, an array is encoded.
    """

    encode: bool = False
    table_: Any
    _raw_names: list[str] | None = None
    _names_of_targets: tuple[str, ...] | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.allow_nan = takes.string = takes.categorical = bool(self.encode)
        takes.sparse = not self.encode
        return tags

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    @property
    def _target_names(self) -> tuple[str, ...] | None:
        encoding = getattr(self, "table_", None)
        return self._names_of_targets or encoding and tuple(encoding.targets) or None

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, stored_table: Any = None
    ) -> Data:
        """With `reset`, this learns the columns. A checkpoint's `stored_table` is then kept."""
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        if reset:
            self._raw_names, self._names_of_targets = None, column_names(y)
            self._fit_encoding(X, y, stored_table)
        else:
            y = select_targets(y, self._target_names)
        source = X if isinstance(X := self._encoded(X), Encoded) else None
        given = X
        try:
            X, y = self._check_arrays(X if source is None else expanded(source.X), y, reset)
        except ValueError as error:
            if source is None and column_names(X):
                error.add_note("For a table with text, dates or empty cells, set encode=True.")
            raise
        weights = np.zeros(0) if sample_weight is None else check_weights(sample_weight, len(y))
        used = weights > 0 if len(weights) else np.ones(len(y), bool)
        if not used.any():
            raise ValueError("every sample weight is zero: at least one must be above zero")
        if not reset and source is not None and source.table is not None:
            used &= ~_wild_rows(source)
        if y.ndim == 2 or not is_classifier(self):
            used &= ~np.isnan(y).reshape(len(y), -1).all(axis=1)
        if not len(rows := np.flatnonzero(used)):
            raise ValueError("y is NaN in every training row")
        if len(weights):
            weights = weights / weights.max()
            weights = weights / weights[rows].mean()
        inputs, eps = self._input_columns(X, source), column_eps(select_inputs(self, given))
        return Data(X, y, weights.astype(X.dtype), rows, inputs, source, eps)

    def _input_columns(self, X: Inputs, source: Encoded | None) -> Columns:
        if source is None or source.table is None:
            names = getattr(self, "feature_names_in_", None)
            return Columns("x", X.shape[1], None if names is None else tuple(names))
        others = (name for name in source.table.names if name not in (self._target_names or ()))
        names = tuple(self._raw_names or others)
        return Columns("x", len(names), names)

    def _check_arrays(self, X: Any, y: Any, reset: bool) -> tuple[Inputs, np.ndarray]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if not self._raw_names:
            X = X if reset else select_inputs(self, X)
            validate_data(self, X, reset=reset, skip_check_array=True)
        y = y.toarray() if sparse.issparse(y) else y
        several = has_columns(y)
        if is_classifier(self) and not several:
            return check_X_y(X, y, estimator=self, **INPUT_CHECKS)
        X = check_array(X, input_name="X", estimator=self, **INPUT_CHECKS)
        try:
            y = float_targets(y, allow_nan=several or self.encode)
        except ValueError as error:
            if is_classifier(self):
                error.add_note("Several labels are an indicator matrix, of 0 and 1.")
            raise
        check_consistent_length(X, y)
        return X, y

    def _fit_encoding(self, X: Any, y: Any, stored_table: Any) -> None:
        if not isinstance(self.encode, bool | np.bool_):
            raise ValueError(f"encode must be True or False, not {self.encode!r}")
        if isinstance(X, Encoded):
            self.table_ = X.encoding
        elif self.encode:
            # Reading tables needs pandas, which takes long to import.
            from pyoptprog.data.encoding import TableEncoding, raw_table
            from pyoptprog.data.options import DataOptions

            table = raw_table(X, names := column_names(X))
            self._raw_names, self.n_features_in_ = table.names, len(table.names)
            if names:
                self.feature_names_in_ = np.array(names, object)
            if stored_table is not None:
                self.table_ = TableEncoding.from_json(stored_table)
                return
            copied = _targets_among_inputs(table, y)
            encoding, notes = TableEncoding.fit(table, np.arange(len(table)), copied, DataOptions())
            targets = list(self._names_of_targets or ())
            self.table_ = encoding.model_copy(update={"targets": targets})
            for name in copied:
                notes.append(f"Column {name!r} of X is the target itself, and is left out.")
            for note in notes:
                warnings.warn(note, stacklevel=_FRAMES_TO_USER)

    def _encoded(self, X: Any) -> Any:
        """`Encoded` for a raw table, and anything else as it is."""
        encoding = getattr(self, "table_", None)
        if encoding is None or isinstance(X, Encoded):
            return X
        if not (self._raw_names or hasattr(X, "columns")):
            return X
        from pyoptprog.data.encoding import raw_table

        named = not self._raw_names or (hasattr(self, "feature_names_in_") and column_names(X))
        table = raw_table(X, None if named else self._raw_names, by_name=bool(named))
        return Encoded(encoding.inputs(table, dense=False), encoding, table)

    def _inputs(self, X: Any) -> Inputs:
        self._require_fit()
        X = self._encoded(X)
        if isinstance(X, Encoded):
            return check_inputs(expanded(X.X))
        named = hasattr(self, "feature_names_in_")
        if not named and is_ready(X) and X.shape[1] == self.n_features_in_:
            return X
        return validate_data(self, select_inputs(self, X), reset=False, **INPUT_CHECKS)

    def _describe_columns(self) -> dict[str, Any]:
        encoding = getattr(self, "table_", None)
        return {
            "feature_names": getattr(self, "feature_names_in_", None),
            "raw_names": self._raw_names,
            "target_names": self._names_of_targets,
            "table": encoding and encoding.to_json(),
        }

    def _restore_columns(self, header: dict[str, Any], inputs: int) -> None:
        self._raw_names = header.get("raw_names")
        self._names_of_targets = tuple(header.get("target_names") or ()) or None
        self.n_features_in_ = len(self._raw_names) if self._raw_names else inputs
        if header["feature_names"] is not None:
            self.feature_names_in_ = np.array(header["feature_names"], object)
        if header["table"] is not None:
            from pyoptprog.data.encoding import TableEncoding

            self.table_ = TableEncoding.from_json(header["table"])


def float_targets(y: Any, allow_nan: bool = True) -> np.ndarray:
    """The targets as a dense array of float64, with NaN for an empty cell."""
    return check_array(
        y.toarray() if sparse.issparse(y) else y,
        dtype=float,
        ensure_2d=False,
        ensure_all_finite="allow-nan" if allow_nan else True,
        input_name="y",
    )


def _targets_among_inputs(table: Any, y: Any) -> list[str]:
    """The columns of `table` that have a target's name and its values.

    The name alone says nothing, since a series that is computed from an input keeps that one's.
    """
    import pandas as pd

    names = column_names(y) or ()
    found = []
    for place, name in enumerate(names):
        if name in table.names and len(y) == len(table):
            target = np.asarray(y, object).reshape(len(table), -1)[:, place]
            column = table.frame.iloc[:, table.names.index(name)].to_numpy(object)
            filled = pd.notna(target) & pd.notna(column)
            if filled.any() and (target[filled] == column[filled]).all():
                found.append(name)
    return found


def _wild_rows(source: Encoded) -> np.ndarray:
    """The rows that `partial_fit` must leave out, with a warning if there are any."""
    wild: np.ndarray = source.encoding.wild_rows(source.table)
    if wild.any():
        warnings.warn(
            f"Rows with a number far from all the others are left out: {wild.sum():,}, "
            f"the first at row {source.table.places[wild.argmax()]}.",
            stacklevel=6,
        )
    return wild


def has_columns(y: Any) -> bool:
    """Whether there are several targets."""
    return len(shape := getattr(y, "shape", None) or np.asarray(y).shape) == 2 and shape[1] > 1


def fold(model: Any, X: Any) -> tuple[Any, Any]:
    """A model and inputs with the same outputs, and only one factor if the program allows it."""
    if not (isinstance(X, Encoded) and isinstance(X.X, Factored)):
        return model, X
    prefix, first = model.program_.layers()[0]
    if not first.native:
        return model, X
    # A native program sees its inputs only as B x, so the second factor can go into B.
    folded, B = copy.copy(model), model.params_[f"{prefix}B"]
    folded.params_ = model.params_ | {f"{prefix}B": (X.X.basis @ B.T).T}
    return folded, replace(X, X=X.X.entries)


def check_weights(given: Any, rows: int) -> np.ndarray:
    """A weight for each row. One number stands for all of them."""
    given = np.full(rows, given) if isinstance(given, Number) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, and X needs {(rows,)}")
    check_non_negative(weights, "`sample_weight`")
    return weights
