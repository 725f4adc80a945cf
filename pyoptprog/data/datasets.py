"""What the command line's DATA stands for: rows to train on, to test on, or to predict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pyoptprog.data import categories, copies, idx, targets
from pyoptprog.data.cells import Table
from pyoptprog.data.codes import OneHot
from pyoptprog.data.encoding import TableEncoding
from pyoptprog.data.matrices import Encoded, Matrix
from pyoptprog.data.options import DataOptions, Task
from pyoptprog.data.tables import read_table
from pyoptprog.names import listed

_FOR_IMAGES = {"source", "test", "test_fraction", "dtype", "task"}
_ROWS_IN_EXCERPT = 20_000


@dataclass(frozen=True)
class Rows:
    """Inputs and their targets. `places` are the rows' lines in their file, or image numbers.

    The raw `table` is there only if it was asked for. A copy of the `sampled` rows of it always is,
    as the `excerpt`.
    """

    X: Matrix
    y: np.ndarray
    places: np.ndarray
    table: Table | None = None
    excerpt: Table | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def sampled(self) -> np.ndarray:
        """The positions of a bounded number of evenly spaced rows."""
        return np.arange(0, len(self), -(-len(self) // _ROWS_IN_EXCERPT))

    def take(self, rows: np.ndarray) -> "Rows":
        whole = len(rows) == len(self)
        return self if whole else Rows(self.X[rows], self.y[rows], self.places[rows])


@dataclass(frozen=True)
class Dataset:
    """Rows to train and to test on. A table has an `encoding`, and images an `image_shape`."""

    task: Task
    targets: list[str]
    train: Rows
    test: Rows | None
    encoding: TableEncoding | None = None
    image_shape: tuple[int, ...] | None = None
    row_word: str = "image"
    notes: list[str] = field(default_factory=list)

    @property
    def ramped(self) -> bool:
        return self.encoding is not None and not self.encoding.plain

    @property
    def outputs(self) -> int:
        """The number of classes, or else of targets."""
        return len(pd.unique(y)) if (y := self.train.y).ndim == 1 else y.shape[1]

    def inputs(self, rows: Rows) -> Any:
        """What an estimator takes for `rows`."""
        return rows.X if self.encoding is None else Encoded(rows.X, self.encoding, rows.table)


def load_dataset(
    options: DataOptions,
    seed: int,
    *,
    constrained: bool = False,
    whole_rows: bool = False,
    plain: bool = False,
    splits_copies: bool = False,
    encoding: TableEncoding | None = None,
) -> Dataset:
    """Read `options.source`. Without test data, hold out rows that `seed` chooses.

    If the targets are `constrained`, numbers are never inferred to be classes, and rows keep their
    table for the constraints to read. The other options repeat the runs of earlier formats. With
    `whole_rows`, a row that lacks any target is left out. `plain` is for `TableEncoding.fit`. With
    that or `splits_copies`, rows with equal inputs need not be held out together. A given
    `encoding` is used in place of a new one.
    """
    if options.source is None:
        raise ValueError("name the data: mnist, a folder of IDX files, or a table")
    together = not (plain or splits_copies)
    if holds_images(options.source):
        data = _load_images(options.source, options, seed, together)
    else:
        fit = partial(_fit_encoding, options, plain, encoding)
        data = _load_table(options.source, options, seed, constrained, whole_rows, fit, together)
    # Arrow would keep the memory of the file's text, on top of what training takes.
    pa.default_memory_pool().release_unused()
    if data.task == "classification" and data.outputs < 2:
        raise ValueError(
            f"{listed(data.targets)} of {options.source} has the one class "
            f"{str(data.train.y[0])!r}, and classification needs two"
        )
    return data


def holds_images(source: str) -> bool:
    """Whether `source` names IDX files, and not a table."""
    path = _path(source)
    if not path.exists():
        raise FileNotFoundError(
            f"{source} does not exist: give mnist, a folder of IDX files, or a table"
        )
    return path.is_dir() or idx.is_idx(path)


def files_to_test(source: str) -> dict[str, Path]:
    """The IDX files to predict or to test on: a folder's test files, if it has any."""
    path = _path(source)
    if not path.is_dir():
        return {"images": path}
    found = idx.find_files(path)
    return found.get("test") or found["train"]


def image_rows(files: dict[str, Path], dtype: str | None = None) -> tuple[Rows, tuple[int, ...]]:
    """Labelled images as rows, and the shape of one image."""
    images, labels = idx.read_labelled(files)
    X = images.reshape(len(images), -1).astype(dtype or "float32", copy=False)
    return Rows(X, labels, np.arange(len(X))), images.shape[1:]


def read_targets(
    table: Table,
    names: Sequence[str],
    missing: Sequence[str],
    task: Task,
    classes: np.ndarray | None = None,
    whole_rows: bool = False,
) -> tuple[Table, np.ndarray, list[str]]:
    """The rows of `table` that have a target, those targets, and a note on the other rows."""
    columns = list(table.columns(names, missing))
    y, present = (
        targets.read_values(columns)
        if task == "regression"
        else targets.read_labels(columns, classes)
    )
    if whole_rows and task == "regression":
        present = ~np.isnan(y).any(axis=1)
    if present.all():
        return table, y, []
    if not present.any():
        raise ValueError(f"{table.name} has no row with a value for {listed(names)}")
    note = (
        f"Rows of {table.name} without a target are left out: {(~present).sum():,}, "
        f"the first at {table.row_word} {table.places[present.argmin()]}."
    )
    return table.take(np.flatnonzero(present)), y[present], [note]


def hold_out(
    y: np.ndarray, task: Task, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of training rows and of test rows. Every class keeps a training row."""
    order = np.random.default_rng(seed).permutation(len(y))
    by_class = task == "classification" and y.ndim == 1
    groups = pd.factorize(y[order])[0] if by_class else np.zeros(len(y), np.intp)
    sizes = np.bincount(groups)
    quotas = np.minimum(np.round(fraction * sizes), sizes - 1)
    held = pd.Series(groups).groupby(groups).cumcount().to_numpy() < quotas[groups]
    return np.sort(order[~held]), np.sort(order[held])


def _hold_out_with_copies(
    y: np.ndarray, task: Task, fraction: float, seed: int, originals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`hold_out` among the `originals` of the rows, each of which takes its copies along."""
    distinct = np.unique(originals)
    held = np.isin(originals, distinct[hold_out(y[distinct], task, fraction, seed)[1]])
    if task == "classification" and y.ndim == 1:
        # A copy may be of another class than its original, and the only row of that class.
        classes = pd.factorize(y)[0]
        untrained = ~np.isin(classes, classes[~held])
        held &= ~np.isin(originals, originals[untrained])
    return np.flatnonzero(~held), np.flatnonzero(held)


def _fit_encoding(
    options: DataOptions,
    plain: bool,
    given: TableEncoding | None,
    table: Table,
    rows: np.ndarray,
    names: Sequence[str],
) -> tuple[TableEncoding, list[str]]:
    """The encoding of the training `rows` for the targets `names`, with its notes."""
    if given is not None:
        return given, ["The run keeps the columns and scales with which it began."]
    return TableEncoding.fit(table, rows, names, options, plain)


def _originals(table: Table, encoding: TableEncoding) -> np.ndarray:
    """For each row, the first with equal cells in the columns that `encoding` reads."""
    columns = (
        cells.words[0] if isinstance(code, OneHot) else code.read(cells)
        for code, cells in encoding.pairs(table)
    )
    return copies.originals_in_columns(columns, len(table))


def _path(source: str) -> Path:
    return idx.MNIST if source == "mnist" else Path(source)


def _load_images(source: str, options: DataOptions, seed: int, together: bool) -> Dataset:
    changed = options.model_dump(exclude_defaults=True).keys() - _FOR_IMAGES
    if changed or options.task == "regression":
        key = min(changed, default="task")
        raise ValueError(f"data.{key} is for tables, and {source} holds images to classify")
    path = _path(source)
    found = idx.find_files(path) if path.is_dir() else {"train": {"images": path}}
    if "train" not in found:
        raise ValueError(f"{source} has test files only, and none to train on")
    train, shape = image_rows(found["train"], options.dtype)
    test = None
    if files := files_to_test(options.test) if options.test else found.get("test"):
        test, test_shape = image_rows(files, options.dtype)
        if test_shape != shape:
            raise ValueError(
                f"{files['images']} has images of shape {test_shape}, "
                f"and the training images have {shape}"
            )
    else:
        originals = copies.originals_in_matrix(train.X) if together else np.arange(len(train))
        kept, held = _hold_out_with_copies(
            train.y, "classification", options.test_fraction, seed, originals
        )
        train, test = train.take(kept), train.take(held) or None
    return Dataset("classification", ["label"], train, test, image_shape=shape)


def _load_table(
    source: str,
    options: DataOptions,
    seed: int,
    constrained: bool,
    whole_rows: bool,
    fit_encoding: Callable[..., tuple[TableEncoding, list[str]]],
    together: bool,
) -> Dataset:
    table = read_table(Path(source), options)
    columns = list(table.columns(options.target or table.names[-1:], options.missing))
    names = [cells.name for cells in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"the targets {listed(names)} name a column twice")
    declared = {cells.name for cells in table.columns(options.categorical)}
    task = options.task or (
        "classification" if declared & {*names} else targets.infer_task(columns, constrained)
    )
    notes = list(table.notes)
    if not options.target:
        notes.append(f"The target is the last column, {names[0]!r}; --target chooses another.")
    table, y, dropped = read_targets(table, names, options.missing, task, None, whole_rows)
    notes += dropped
    answers = []
    if len(names) == 1:
        if task == "classification":
            notes += categories.lookalike_notes(columns[0])
        elif not (options.task or constrained) and targets.could_be_classes(y):
            notes.append(
                f"The whole numbers of {names[0]!r} are taken for a quantity: "
                "--set data.task=classification makes them classes."
            )
    elif task == "classification":
        answers = [targets.spellings(cells) or ["0", "1"] for cells in columns]
    elif not options.task and np.isin(y[~np.isnan(y)], (0, 1)).all():
        notes.append(
            "The targets are all 0 or 1: --set data.task=classification makes them labels."
        )
    del columns

    kept, held = hold_out(y, task, 0 if options.test else options.test_fraction, seed)
    encoding, left_out = fit_encoding(table, kept, names)
    if together and len(held):
        # Only an encoding says which columns are inputs: copies may differ in an identifier.
        originals = _originals(table, encoding)
        if (originals != np.arange(len(table))).any():
            kept, held = _hold_out_with_copies(y, task, options.test_fraction, seed, originals)
            encoding, left_out = fit_encoding(table, kept, names)
    encoding = encoding.model_copy(update={"answers": answers})
    notes += left_out

    def encoded(part: Table, part_targets: np.ndarray, name: str) -> Rows:
        X, gaps = encoding.encode(part, dense=False)
        notes.extend(gaps.notes(name))
        rows = Rows(X, part_targets, part.places, part if constrained else None)
        return replace(rows, excerpt=part.take(rows.sampled).copy())

    train = encoded(table.take(kept), y[kept], "the training rows")
    test = encoded(table.take(held), y[held], "the test rows") if len(held) else None
    if options.test:
        other = read_table(Path(options.test), options)
        classes = pd.unique(y) if y.ndim == 1 else None
        other, other_y, dropped = read_targets(other, names, options.missing, task, classes)
        notes += dropped
        test = encoded(other, other_y, "the test rows")
    return Dataset(task, names, train, test, encoding, row_word=table.row_word, notes=notes)
