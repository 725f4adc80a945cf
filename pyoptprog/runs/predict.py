"""`pyoptprog predict` and `pyoptprog evaluate`: a saved model on other data."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pyoptprog import storage
from pyoptprog.data.encode.targets import read_targets
from pyoptprog.data.options import DataOptions, Task
from pyoptprog.data.read import idx
from pyoptprog.data.read.files import read_table
from pyoptprog.data.read.table import Table
from pyoptprog.data.samples import encode_table
from pyoptprog.estimators import outputs
from pyoptprog.estimators.inputs import target_names
from pyoptprog.estimators.reconciler import Reconciler
from pyoptprog.names import fold, listed, pair_names
from pyoptprog.reconciliation.scenarios import Scenarios

Columns = list[tuple[str, np.ndarray]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quantiles:
    """The `levels` that a command is to write, of `count` scenarios drawn with this `seed`."""

    levels: Sequence[float] = ()
    count: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if wrong := [level for level in self.levels if not 0 < level < 1]:
            raise ValueError(
                f"a quantile lies between 0 and 1, as 0.9 does, and {wrong[0]:g} does not"
            )

    def columns(self, scenarios: Scenarios, names: Sequence[str]) -> Columns:
        """A column for each level of each of the targets that have these `names`."""
        levels = sorted(set(self.levels))
        with warnings.catch_warnings():
            # The predictions have told of those rows already.
            warnings.filterwarnings("ignore", ".* are infeasible")
            found = scenarios.quantiles(levels, self.count, self.seed)
        found = found.reshape(len(found), len(levels), len(names))
        return [
            (_quantile_name(name, level), found[:, k, place])
            for place, name in enumerate(names)
            for k, level in enumerate(levels)
        ]


def open_model(path: Path, allow_code: bool, engine: str = "julia") -> Any:
    """A saved classifier or regressor, from its file or from the folder of its run."""
    if path.is_dir():
        path /= "model.npz"
    try:
        model = storage.load(path, allow_code=allow_code, engine=engine)
    except storage.UntrustedCodeError:
        raise ValueError(
            f"{path} holds Julia source, which runs when the model is used: "
            "pass --allow-code if you trust the file"
        ) from None
    if isinstance(model, Reconciler):
        raise ValueError(f"{path} holds a Reconciler: use `reconcile FORECASTS --model {path}`")
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which does not predict rows")
    return model


def predict(
    model: Any, source: str, options: DataOptions, known: bool, quantiles: Quantiles
) -> pd.DataFrame:
    """A row for each sample: its prediction, probabilities or quantiles, and convergence.

    With `known`, the cells that the table has in its target columns are held fixed, and are
    written back even for a sample that has no prediction.
    """
    names = _targets(model, options) if options.target or _encoding(model) else []
    fixed = None
    if known and (is_classifier(model) or idx.holds_images(source)):
        raise ValueError("--known holds the targets of a regression on a table")
    if quantiles.levels and is_classifier(model):
        raise ValueError("--quantile is for a regression, and this model is a classifier")
    if idx.holds_images(source):
        images = idx.read_images(idx.files_to_test(source)["images"])
        X = _image_inputs(model, images, source)
    else:
        table = read(Path(source), options)
        X = _table_inputs(model, table, options)
        if known:
            fixed = _known(table, _targets_to_read(model, options), _missing(model, options))
    result = outputs.compute(model, X, "rows", fixed)
    if is_classifier(model) and not model.loss_.several_labels:
        columns = [((names or ["label"])[0], model.classes_[result.values.argmax(axis=1)])]
        columns += _probability_columns(model.classes_, result.values)
    else:
        values = result.values if fixed is None else np.where(np.isnan(fixed), result.values, fixed)
        columns = _target_columns(model, names, values)
    if quantiles.levels:
        with warnings.catch_warnings(action="ignore"):
            # The predictions have given these warnings already.
            scenarios = model.scenarios(X, known=fixed)
        columns += quantiles.columns(scenarios, [name for name, _ in columns])
    return as_frame([*columns, ("converged", result.converged)])


def as_frame(columns: Columns) -> pd.DataFrame:
    """The columns as a table. A name that comes again gets an underscore."""
    table: dict[str, np.ndarray] = {}
    for name, values in columns:
        while name in table:
            name += "_"
        table[name] = values
    return pd.DataFrame(table)


def _target_columns(model: Any, names: list[str], values: np.ndarray) -> Columns:
    """A column for each target or quantile. A label has its spelling and a probability."""
    count = values.shape[1]
    if not is_classifier(model) and model.loss_.is_list:
        target = names[0] if len(names) == 1 else "prediction"
        names = [_quantile_name(target, level) for level in model.loss_.quantile]
    elif len(names) != count:
        names = [f"prediction_{place + 1}" for place in range(count)]
    if not is_classifier(model):
        return list(zip(names, values.T, strict=True))
    words = np.array(getattr(_encoding(model), "answers", None) or [[0, 1]] * count, object)
    answers = np.where(values > 0.5, words[:, 1], words[:, 0])
    return [*zip(names, answers.T, strict=True), *_probability_columns(names, values)]


def _quantile_name(target: str, level: float) -> str:
    return f"{target}_quantile_{level}"


def _probability_columns(names: Iterable[Any], values: np.ndarray) -> Columns:
    return [(f"probability_{name}", column) for name, column in zip(names, values.T, strict=True)]


def evaluate(model: Any, source: str, options: DataOptions) -> dict[str, Any]:
    """The figures of `outputs.score` for the samples of `source`."""
    task: Task = "classification" if is_classifier(model) else "regression"
    names = _targets_to_read(model, options)
    if idx.holds_images(source):
        images, labels = idx.read_labelled(idx.files_to_test(source))
        X = _image_inputs(model, images, source)
        names = ["label"]
        y = labels if task == "classification" else labels[:, None]
    else:
        table = read(Path(source), options)
        if not names:
            raise ValueError("the model does not know its target: use --set data.target=COLUMN")
        classes = getattr(model, "classes_", None)
        table, y, notes = read_targets(table, names, _missing(model, options), task, classes)
        _log_notes(notes)
        X = _table_inputs(model, table, options)
    result = outputs.compute(model, X, "rows")
    count = result.points.shape[1] if task == "regression" or model.loss_.several_labels else 1
    if len(names) != count:
        raise ValueError(f"the model has {count} targets, not {listed(names)}")
    _log_notes(outputs.unseen_notes(model, y))
    return outputs.score(result, y, names)


def _encoding(model: Any) -> Any:
    return getattr(model, "table_", None)


def _missing(model: Any, options: DataOptions) -> list[str]:
    return [*options.missing, *(model.table_.missing if _encoding(model) else [])]


def _known(table: Table, names: list[str], missing: list[str]) -> np.ndarray:
    """The known value of each target, or NaN. A target without a column is never known."""
    if not names:
        raise ValueError("the model does not know its targets: use --set data.target=COLUMN")
    present = {*map(fold, table.names)}
    places = [place for place, name in enumerate(names) if fold(name) in present]
    if not places:
        raise ValueError(f"--known reads the targets, and {table.name} has none of {listed(names)}")
    known = np.full((len(table), len(names)), np.nan)
    known[:, places] = table.numbers([names[place] for place in places], missing)
    return known


def _targets(model: Any, options: DataOptions) -> list[str]:
    """What the file calls each of the model's targets, in the model's order, if that is known."""
    own = list(target_names(model) or ())
    if not (own and options.target):
        return own or options.target
    if len(options.target) != len(own):
        raise ValueError(
            f"data.target names {listed(options.target)}, and must name one column for each of "
            f"the model's targets, {listed(own)}"
        )
    return pair_names(options.target, own)


def _targets_to_read(model: Any, options: DataOptions) -> list[str]:
    """The targets' columns. It is an error if the model takes one of them as an input."""
    names = _targets(model, options)
    if encoding := _encoding(model):
        inputs = [column.name for column in encoding.columns]
    else:
        inputs = getattr(model, "feature_names_in_", [])
    if shared := [name for name in names if name in inputs]:
        raise ValueError(
            f"the model reads {listed(shared)} as an input, so the target must be another column: "
            "name it with --set data.target=COLUMN"
        )
    return names


def read(path: Path, options: DataOptions, index_name: str = "") -> Table:
    """The table of a file, whose notes go to the log."""
    table = read_table(path, options, index_name)
    _log_notes(table.notes)
    return table


def _image_inputs(model: Any, images: np.ndarray, source: str) -> np.ndarray:
    X = images.reshape(len(images), -1)
    if _encoding(model):
        raise ValueError(f"the model was trained on a table, and {source} holds images")
    return _matrix_inputs(model, X, f"each image of {source} has {X.shape[1]:,} pixels")


def _table_inputs(model: Any, table: Table, options: DataOptions) -> Any:
    if encoding := _encoding(model):
        encoding = encoding.model_copy(update={"missing": _missing(model, options)})
        samples = encode_table(encoding, table)
        _log_notes(samples.gaps.notes(table.name))
        return samples
    # A model fitted in Python takes its columns as they are: by name, or else in order.
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        unused = {cells.name for cells in table.columns([*options.target, *options.ignore])}
        names = [name for name in table.names if name not in unused]
    problem = "is empty, and a model fitted in Python has nothing to fill it with"
    X = table.numbers(names, refuse_empty=problem)
    return _matrix_inputs(model, X, f"{table.name} has {len(names):,} columns of inputs")


def _matrix_inputs(model: Any, X: np.ndarray, found: str) -> np.ndarray:
    if X.shape[1] != model.n_features_in_:
        raise ValueError(f"the model takes {model.n_features_in_:,} inputs, and {found}")
    # Constraints may read the inputs, so a regressor's are not rounded to its precision.
    exact = model.program_.layers()[-1][1].takes_constraints and not is_classifier(model)
    return X if exact else X.astype(next(iter(model.params_.values())).dtype, copy=False)


def _log_notes(notes: Iterable[str]) -> None:
    for note in notes:
        _log.info("%s", note)
