"""`pyoptprog reconcile`: files of forecasts, with a column for each series."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import Bounds

from pyoptprog import storage
from pyoptprog.constraints import stated
from pyoptprog.constraints.hierarchy import hierarchy
from pyoptprog.constraints.stated import Constraint, NamedConstraint
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read.table import Cells, Table
from pyoptprog.estimators.reconciler import Reconciler
from pyoptprog.names import fold, listed, locate
from pyoptprog.runs.predict import Columns, Quantiles, as_frame, read

_log = logging.getLogger(__name__)


def open_reconciler(path: Path, engine: str) -> Reconciler:
    model = storage.load(path, engine=engine)
    if not isinstance(model, Reconciler):
        raise ValueError(f"{path} holds a {type(model).__name__}, and no Reconciler")
    return model


def read_rules(
    summing: Path | None, texts: Sequence[str], nonnegative: bool, options: DataOptions
) -> list[Constraint]:
    """The constraints of the command line. The `summing` matrix has names in its first column."""
    rules: list[Constraint] = []
    if summing:
        # Its headings may be numbers, and a last row of sums is a series like any other.
        table = _read(summing, options.model_copy(update={"header": True, "skip_footer": 0}))
        first, *bottom = table.names
        entries = table.numbers(bottom, refuse_empty="is empty: write 0 where a series has no part")
        rules.append(hierarchy(pd.DataFrame(entries, _texts(_column(table, first)), bottom)))
    return [*rules, *texts, *([Bounds(0, np.inf)] if nonnegative else [])]


def fit(
    past: Path,
    actuals: Path,
    rules: list[Constraint],
    series: Sequence[str],
    options: DataOptions,
    engine: str,
) -> Reconciler:
    """The reconciler of the `series`, those of a hierarchy, or else all the columns of numbers."""
    tables = _read(past, options), _read(actuals, options)
    named = [name for rule in rules if isinstance(rule, NamedConstraint) for name in rule.names]
    names = list({fold(name): name for name in [*named, *series]}.values())
    names = names or _shared_numbers(*tables, options)
    forecasts, values = (table.numbers(names, options.missing) for table in tables)
    values = _paired(values, tables[1], tables[0], names)
    return Reconciler(rules, engine=engine).fit(pd.DataFrame(forecasts, columns=names), values)


def reconcile(
    reconciler: Reconciler,
    source: Path,
    known: Path | None,
    quantiles: Quantiles,
    options: DataOptions,
) -> pd.DataFrame:
    """The table of `source` with its series reconciled, followed by any quantiles of those."""
    table = _read(source, options)
    if reconciler.series_.names is None:
        raise ValueError("this reconciler's series have no names: fit it to tables")
    names = list(reconciler.series_.names)
    headings = [table.names[place] for place in locate(names, table.names, table.name)]
    forecasts = pd.DataFrame(table.numbers(names, options.missing), table.places, names)
    fixed = _known(_read(known, options), table, names, options) if known else None
    arguments = {"known": fixed, "X": _inputs(reconciler, table, names, options)}
    values = reconciler.predict(forecasts, **arguments)
    if fixed is not None:
        values = np.where(np.isnan(fixed), values, fixed)
    found = dict(zip(headings, values.T, strict=True))
    columns: Columns = [
        (cells.name, found[cells.name] if cells.name in found else cells.values.to_numpy())
        for cells in table.columns(table.names)
    ]
    if quantiles.levels:
        columns += quantiles.columns(reconciler.scenarios(forecasts, **arguments), headings)
    return as_frame(columns)


def _read(path: Path, options: DataOptions) -> Table:
    """pandas and R write the dates or names of the rows in a first column without a heading."""
    return read(path, options, "index")


def _inputs(
    reconciler: Reconciler, table: Table, series: list[str], options: DataOptions
) -> pd.DataFrame | None:
    """The table's other columns that the text of some rule may name."""
    rules = fold(
        " ".join(rule for rule in stated.listed(reconciler.constraints) if isinstance(rule, str))
    )
    taken = {*map(fold, series)}
    has_pattern = "'" in rules or '"' in rules
    others = [name for name in table.names if fold(name) not in taken]
    named = [name for name in others if has_pattern or fold(name) in rules]
    names = [name for name in named if _is_numeric(_column(table, name, options))]
    return (
        pd.DataFrame(table.numbers(names, options.missing), table.places, names) if names else None
    )


def _known(known: Table, table: Table, names: list[str], options: DataOptions) -> np.ndarray:
    """The known value of each series in each row of `table`, or NaN."""
    keys = _key_columns(known, table, names)
    given = [name for name in known.names if not (keys and name == keys[0].name)]
    places = locate(given, names, f"{known.name} can hold only series, and the list of series")
    values = np.full((len(known), len(names)), np.nan)
    values[:, places] = known.numbers(given, options.missing)
    if keys:
        own, wanted = _labels(keys)
        keys[0].refuse(~own.isin(wanted), f"is in no row of {table.name}")
    return _paired(values, known, table, names)


def _paired(values: np.ndarray, source: Table, target: Table, names: list[str]) -> np.ndarray:
    """The `values` of the rows of `source`, for each row of `target`. They are NaN without one."""
    if not (keys := _key_columns(source, target, names)):
        if len(source) != len(target):
            raise ValueError(
                f"{source.name} has {len(source):,} rows, and {target.name} has {len(target):,}: "
                "begin both with a column of dates, by which to pair them"
            )
        return values
    own, wanted = _labels(keys)
    keys[0].refuse(own.duplicated(), "is in an earlier row too")
    places = own.get_indexer(wanted)
    if (places < 0).all():
        raise ValueError(f"{source.name} and {target.name} share no value of {keys[1].name!r}")
    return np.where(places[:, None] < 0, np.nan, values[places])


def _key_columns(source: Table, target: Table, names: list[str]) -> list[Cells]:
    """Each table's column by which their rows are paired, or none.

    That of `target` is its first, unless that is a series. That of `source` has the same heading,
    or is its first if both hold dates.
    """
    key = _column(target, target.names[0])
    if fold(key.name) in map(fold, names):
        return []
    if fold(key.name) in map(fold, source.names):
        return [_column(source, key.name), key]
    first = _column(source, source.names[0])
    return [first, key] if first.kind() == key.kind() == "date" else []


def _labels(keys: list[Cells]) -> list[pd.Index]:
    """The cells of both columns. Dates that are written differently count as days."""
    texts = [pd.Index(_texts(cells)) for cells in keys]
    if not texts[0].isin(texts[1]).any() and all(cells.kind() == "date" for cells in keys):
        return [pd.Index(cells.days()) for cells in keys]
    return texts


def _shared_numbers(past: Table, actuals: Table, options: DataOptions) -> list[str]:
    there = {*map(fold, actuals.names)}
    shared = [name for name in past.names if fold(name) in there]
    names = [name for name in shared if _is_numeric(_column(past, name, options))]
    if not names:
        raise ValueError(f"{past.name} and {actuals.name} share no column of numbers")
    if names[0] == past.names[0] and _counts_up(_column(past, names[0], options).numbers()):
        raise ValueError(
            f"the first column, {names[0]!r}, could be a series or the rows' period: name each "
            "series with --series"
        )
    _log.info("The series are %s.", listed(names))
    return names


def _counts_up(numbers: np.ndarray) -> bool:
    return bool((numbers % 1 == 0).all() and (np.diff(numbers) >= 0).all())


def _is_numeric(cells: Cells) -> bool:
    return cells.kind() in ("number", "empty")


def _column(table: Table, name: str, options: DataOptions | None = None) -> Cells:
    return next(table.columns([name], options.missing if options else ()))


def _texts(cells: Cells) -> np.ndarray:
    indices, texts = cells.words
    return np.array(texts, object)[indices]
