"""Forecasts that the user already has, moved to the nearest point that constraints allow."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from pyoptprog import storage
from pyoptprog.constraints import stated
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.stated import Constraint, Constraints, NamedConstraint
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import check_finite
from pyoptprog.estimators.inputs import bind_by_name, bind_samples, check_weights, columns_of
from pyoptprog.names import check_row_order, column_names, listed, locate, select_targets
from pyoptprog.reconciliation.covariance import largest_values
from pyoptprog.reconciliation.projection import Projector
from pyoptprog.reconciliation.residuals import Residuals
from pyoptprog.reconciliation.scenarios import Scenarios


class Reconciler(BaseEstimator):
    """Moves forecasts to the nearest point that `constraints` allow, and draws scenarios there.

    Distance is measured by the inverse covariance of past errors, so the series that are least
    certain move most, and together. With equalities alone this is MinT reconciliation.

    Forecasts and actual values are tables or arrays with a column for each series. Tables are
    matched by name, and a result has its columns in the order of the forecasts that were passed.

    Parameters
    ----------
    constraints : as in `TermSum`, such as `[hierarchy(S), Bounds(0, np.inf)]`. They name the
        series, and the columns of any `X`.
    engine : "julia" or "numpy". It takes only the rows that NumPy's quick method leaves, so Julia
        seldom starts.

    Attributes
    ----------
    covariance_ : that of the past errors, with its correlations shrunk. Reading it builds the
        square matrix, which nothing else needs.
    """

    _compiled: CompiledConstraints | None

    def __init__(self, constraints: Constraints = None, *, engine: str = "julia") -> None:
        self.constraints = constraints
        self.engine = engine

    def fit(
        self, forecasts: Any, actuals: Any, sample_weight: Any = None, *, X: Any = None
    ) -> Self:
        """Learn from past `forecasts` and the values that came. Either may have empty cells.

        `X` only shows the columns that constraints may read, so that their mistakes show at once.
        """
        check_row_order(forecasts=forecasts, actuals=actuals, sample_weight=sample_weight)
        storage.check_engine(self.engine)
        rules = copy.deepcopy(stated.listed(self.constraints))
        past = _numbers(forecasts, "forecasts")
        Y = _numbers(select_targets(actuals, column_names(forecasts), "actuals"), "actuals")
        vector = past.ndim == 1
        past, Y = past.reshape(len(past), -1), Y.reshape(len(Y), -1)
        if past.shape != Y.shape:
            raise ValueError(f"forecasts has the shape {past.shape}, and actuals has {Y.shape}")
        names = column_names(forecasts) or column_names(actuals) or _names_in(rules, Y.shape[1])
        series = Columns("y", Y.shape[1], names)
        weights = check_weights(1 if sample_weight is None else sample_weight, len(Y))
        if (empty := np.isnan(Y - past)[weights > 0].all(axis=0)).any():
            unmeasured = [*map(series.name, np.flatnonzero(empty).tolist())]
            raise ValueError(
                "no row with a weight above zero has both a forecast and an actual value of "
                f"{listed(unmeasured)}, so its error cannot be measured"
            )
        mean, inputs = np.nanmean(Y, axis=0), None if X is None else columns_of(X)
        residuals = Residuals.of(Y - past, weights, largest_values(Y))
        # Without X, nothing tells yet which names in a text are those of inputs.
        checked = rules if inputs or all(map(_is_shared, rules)) else [*filter(_is_shared, rules)]
        compiled = _compile(
            checked, series, inputs or _NO_INPUTS, mean, residuals.covariance.spread
        )
        self._keep(rules, series, inputs, mean, residuals, vector)
        self._compiled = compiled if checked is rules else None
        return self

    def _keep(
        self,
        rules: list[Constraint],
        series: Columns,
        inputs: Columns | None,
        mean: np.ndarray,
        residuals: Residuals,
        vector: bool,
    ) -> None:
        self.series_, self.residuals_ = series, residuals
        self._rules, self._inputs, self._mean, self._vector = rules, inputs, mean, vector
        self._projector = Projector(
            residuals.covariance, "numpy" if self.engine == "numpy" else "auto"
        )
        self._compiled = None

    @property
    def covariance_(self) -> np.ndarray:
        return self.residuals_.covariance.matrix()

    def predict(self, forecasts: Any, *, known: Any = None, X: Any = None) -> np.ndarray:
        """The nearest allowed point to each row of `forecasts`.

        `known` is shaped like them, or is a table of some series, and holds them fixed where it is
        not NaN. `X` has the inputs that constraints read. A row whose feasible region is empty gets
        NaN, with a warning.
        """
        values, regions, order = self._read(forecasts, known, X)
        y, failures = self._projector.project(values, regions)
        failures.warn()
        return y[:, order]

    def sample(
        self,
        forecasts: Any,
        n_samples: int = 1,
        *,
        known: Any = None,
        X: Any = None,
        random_state: Any = None,
    ) -> np.ndarray:
        """Scenarios of each row, as `(rows, n_samples, series)`. Each meets its row's constraints.

        A scenario is the forecasts plus one past row of errors, moved as in `predict`.
        """
        return self.scenarios(forecasts, known=known, X=X).draw(n_samples, random_state)

    def scenarios(self, forecasts: Any, *, known: Any = None, X: Any = None) -> Scenarios:
        """The distribution that `sample` draws from."""
        values, regions, order = self._read(forecasts, known, X)
        if not len(self.residuals_.rows):
            raise ValueError(
                "an earlier release fitted this model, and kept no errors: fit it again"
            )
        return Scenarios(values, regions, self.residuals_, self._projector, order)

    def _read(self, forecasts: Any, known: Any, X: Any) -> tuple[np.ndarray, Regions, Any]:
        """The forecasts in the fitted order, their regions, and the index that undoes it."""
        check_is_fitted(self)
        check_row_order(forecasts=forecasts, known=known, X=X)
        series, given = self.series_, column_names(forecasts)
        values = _numbers(forecasts, "forecasts")
        values = values.reshape(len(values), -1)
        places = np.arange(values.shape[1])
        if given and series.names and given != series.names and len(given) + len(series.names) > 2:
            places = np.array(locate(series.names, given, "forecasts"))
            if others := [given[place] for place in np.setdiff1d(range(len(given)), places)]:
                raise ValueError(f"forecasts has {listed(others)}, which were not fitted as series")
        if values.shape[1] != series.count:
            raise ValueError(
                f"forecasts has the shape {np.shape(forecasts)}, and needs a column for each of "
                f"the {series.count:,} series"
            )
        if not column_names(known) and np.shape(known) == values.shape:
            known = (
                known.iloc[:, places] if hasattr(known, "iloc") else np.asarray(known)[:, places]
            )
        regions = self._regions(X, len(values), known)
        if hasattr(forecasts, "iloc"):
            regions = replace(regions, places=forecasts.index.to_numpy(object))
        values = values[:, places]
        if regions.known is not None:
            values = np.where(np.isnan(values), regions.known, values)
        if len(gaps := np.argwhere(np.isnan(values))):
            row, column = gaps[0]
            label = row if regions.places is None else regions.places[row]
            raise ValueError(
                f"the forecast of {series.name(column)!r} in row {label} is empty, and it is not "
                "known either: every series needs one or the other"
            )
        return values, regions, 0 if self._vector else np.argsort(places)

    def _regions(self, X: Any, count: int, known: Any) -> Regions:
        compiled = self._compiled_for(X)
        if not compiled.reads_table:
            return bind_by_name(compiled, np.empty((count, 0)), known)
        inputs = compiled.inputs
        if X is None:
            names = listed([*map(inputs.name, compiled.columns)])
            raise ValueError(f"the constraints read the inputs {names}: pass them as X")
        if (rows := X.shape[0] if hasattr(X, "shape") else len(X)) != count:
            raise ValueError(f"X has {rows:,} rows, and the forecasts have {count:,}")
        if sparse.issparse(X):
            return bind_by_name(compiled, sparse.csr_array(X)[:, compiled.columns], known)
        by_name = bool(inputs.names and column_names(X))
        # Tables need pandas, which takes long to import.
        from pyoptprog.data.read.table import as_table

        table = as_table(
            X, None if by_name else [*map(inputs.name, range(inputs.count or 0))], by_name
        )
        return bind_samples(compiled, Samples(np.empty((count, 0)), table=table), known)

    def _compiled_for(self, X: Any) -> CompiledConstraints:
        """The rules, with the inputs that `fit` saw, or else those of `X`."""
        reads_inputs = X is not None and not all(map(_is_shared, self._rules))
        inputs = self._inputs or (columns_of(X) if reads_inputs else _NO_INPUTS)
        compiled = self._compiled
        if compiled is None or compiled.inputs != inputs:
            spread = self.residuals_.covariance.spread
            try:
                compiled = _compile(self._rules, self.series_, inputs, self._mean, spread)
            except ValueError as error:
                if inputs is _NO_INPUTS:
                    error.add_note("Pass the inputs that constraints read as X.")
                raise
            self._compiled = compiled
        return compiled

    def save(self, path: storage.StrPath) -> None:
        """Write the fitted reconciler to `path`, atomically. `pyoptprog.load` opens it."""
        check_is_fitted(self)
        storage.write(path, "Reconciler", *self._stored())

    def _stored(self) -> tuple[dict[str, Any], storage.Arrays]:
        inputs = self._inputs
        header = {
            "rules": [*map(stated.describe, self._rules)],
            "series": self.series_.names,
            "inputs": inputs and (inputs.names or inputs.count),
            "vector_target": self._vector,
        }
        return header, self.residuals_.to_arrays() | {"mean": self._mean}

    def _restore(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        residuals = Residuals.from_arrays(arrays)
        mean = check_finite("the means", arrays["mean"], np.dtype(float))
        names = tuple(header["series"] or ()) or None
        if not len(names or mean) == len(mean) == len(residuals.covariance.spread):
            raise ValueError("its residuals do not match its series")
        inputs = None if header["inputs"] is None else Columns.from_json("x", header["inputs"])
        rules = [*map(stated.build, header["rules"])]
        series, vector = Columns("y", len(mean), names), bool(header["vector_target"])
        self._keep(rules, series, inputs, mean, residuals, vector)

    @classmethod
    def from_stored(
        cls,
        header: dict[str, Any],
        arrays: storage.Arrays,
        *,
        allow_code: bool = False,
        on_numpy: bool = False,
    ) -> Self:
        """The reconciler that a model file holds. `pyoptprog.load` calls this."""
        rules = [*map(stated.build, header["rules"])]
        reconciler = cls(rules or None, engine="numpy" if on_numpy else "julia")
        reconciler._restore(header, arrays)
        return reconciler

    def __getstate__(self) -> dict[str, Any]:
        """A model file's state, so that a pickle names no inner class."""
        state = {"format_version": storage.FORMAT_VERSION, "options": self.get_params()}
        if not hasattr(self, "residuals_"):
            return state
        header, arrays = self._stored()
        return state | {"header": header, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.check_pickle_version(state)
        self.__dict__.update(state["options"])
        if "header" in state:
            self._restore(state["header"], state["arrays"])


_NO_INPUTS = Columns("x", None)


def _is_shared(rule: Constraint) -> bool:
    """Whether the rule's type shows that it reads no input."""
    return not isinstance(rule, str | stated.InputConstraint)


def _compile(
    rules: list[Constraint], series: Columns, inputs: Columns, mean: np.ndarray, spread: np.ndarray
) -> CompiledConstraints:
    compiled = CompiledConstraints(rules, series, inputs, mean, spread, tabular=True)
    compiled.check(0)
    return compiled


def _names_in(rules: list[Constraint], count: int) -> tuple[str, ...] | None:
    """Series without names of their own take those of a hierarchy that has them all."""
    named = (rule.names for rule in rules if isinstance(rule, NamedConstraint))
    return next((names for names in named if len(names) == count), None)


def _numbers(table: Any, name: str) -> np.ndarray:
    """A table, matrix or vector as float64, with NaN for an empty cell."""
    try:
        return check_array(
            table, dtype=float, ensure_2d=False, ensure_all_finite="allow-nan", input_name=name
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold only numbers, with a column for each series and any dates in its "
            f"index: {error}"
        ) from None
