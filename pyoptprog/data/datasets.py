"""The training and test samples of a run, from the files that its config names."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pyoptprog.constraints.columns import Columns
from pyoptprog.data.encode import targets
from pyoptprog.data.encode.encoding import TableEncoding
from pyoptprog.data.encode.matrices import Matrix
from pyoptprog.data.monotone import column_signs
from pyoptprog.data.options import DataOptions, Task
from pyoptprog.data.read import idx
from pyoptprog.data.read.files import read_table
from pyoptprog.data.read.table import Table
from pyoptprog.data.samples import Samples, encode_table
from pyoptprog.data.splits import hold_out, originals_in_columns, originals_in_matrix
from pyoptprog.names import listed

_OPTIONS_FOR_IMAGES = {"source", "test", "test_fraction", "dtype", "task"}
_ROWS_IN_EXCERPT = 20_000


@dataclass(frozen=True)
class Subset:
    """The training or the test samples. `places` are their lines in the file, or image numbers.

    The raw `table` is kept only for constraints. Reports use its `excerpt`, a copy of the rows at
    the positions `sampled`. `digest` is as in `Samples`.
    """

    X: Matrix
    y: np.ndarray
    places: np.ndarray
    table: Table | None = None
    excerpt: Table | None = None
    digest: str | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def sampled(self) -> np.ndarray:
        """The positions of a bounded number of evenly spaced samples."""
        return _evenly_spaced(len(self))

    def take(self, rows: np.ndarray | slice) -> "Subset":
        """The samples at these rising positions. A proper subset has no raw cells."""
        whole = len(self.y[rows]) == len(self)
        return self if whole else Subset(self.X[rows], self.y[rows], self.places[rows])


@dataclass(frozen=True)
class Dataset:
    """Samples to train and to test on. A table has an `encoding`, and images an `image_shape`.

    `monotone` has the sign of each of a table's monotone columns.
    """

    task: Task
    targets: list[str]
    train: Subset
    test: Subset | None
    encoding: TableEncoding | None = None
    image_shape: tuple[int, ...] | None = None
    row_word: str = "image"
    notes: list[str] = field(default_factory=list)
    monotone: dict[str, int] = field(default_factory=dict)

    @property
    def parts(self) -> dict[str, Subset]:
        """The samples under "train" and, if there are any, those under "test"."""
        return {"train": self.train} | ({"test": self.test} if self.test else {})

    @property
    def outputs(self) -> int:
        """The number of classes, or else of targets."""
        y = self.train.y
        return len(pd.unique(y)) if y.ndim == 1 else y.shape[1]

    def inputs(self, subset: Subset) -> Any:
        """What to pass to an estimator as `X`."""
        if self.encoding is None:
            return subset.X
        return Samples(subset.X, self.encoding, subset.table, digest=subset.digest)


def load_dataset(
    options: DataOptions,
    seed: int,
    *,
    constrained: bool = False,
    ramps: bool = True,
    group_copies: bool = True,
    monotonic_cst: Any = None,
) -> Dataset:
    """Read `options.source`. Without test data, hold out samples that `seed` chooses.

    If the targets are `constrained`, numbers are never inferred to be classes, and the raw table is
    kept for the constraints to read. `ramps` is as in `TableEncoding`. With `group_copies`, samples
    with equal inputs are held out together. The positions in `monotonic_cst` count a table's
    columns without the targets and those that are ignored.
    """
    if options.source is None:
        raise ValueError("name the data: mnist, a folder of IDX files, or a table")
    if idx.holds_images(options.source):
        data = _image_dataset(options.source, options, seed, group_copies)
    else:
        data = _table_dataset(
            options.source, options, seed, constrained, ramps, group_copies, monotonic_cst
        )
    # Arrow would keep the memory of the file's text, on top of what training takes.
    pa.default_memory_pool().release_unused()
    if data.task == "classification" and data.outputs < 2:
        raise ValueError(
            f"{listed(data.targets)} of {options.source} has the one class "
            f"{str(data.train.y[0])!r}, and classification needs two"
        )
    return data


def _load_images(files: dict[str, Path], dtype: str | None) -> tuple[Subset, tuple[int, ...]]:
    """Labelled images, each flattened to a row, and the shape of one image."""
    images, labels = idx.read_labelled(files)
    X = images.reshape(len(images), -1).astype(dtype or "float32", copy=False)
    return Subset(X, labels, np.arange(len(X))), images.shape[1:]


def _image_dataset(source: str, options: DataOptions, seed: int, group_copies: bool) -> Dataset:
    changed = options.model_dump(exclude_defaults=True).keys() - _OPTIONS_FOR_IMAGES
    if changed or options.task == "regression":
        key = min(changed, default="task")
        raise ValueError(f"data.{key} is for tables, and {source} holds images to classify")
    found = idx.find_files(idx.source_path(source))
    if "train" not in found:
        raise ValueError(f"{source} has test files only, and none to train on")
    train, shape = _load_images(found["train"], options.dtype)
    test_files = idx.files_to_test(options.test) if options.test else found.get("test")
    if test_files:
        test, test_shape = _load_images(test_files, options.dtype)
        if test_shape != shape:
            raise ValueError(
                f"{test_files['images']} has images of shape {test_shape}, "
                f"and the training images have {shape}"
            )
    else:
        originals = originals_in_matrix(train.X) if group_copies else None
        kept, held = hold_out(train.y, "classification", options.test_fraction, seed, originals)
        train, test = train.take(kept), train.take(held)
    return Dataset("classification", ["label"], train, test or None, image_shape=shape)


def _table_dataset(
    source: str,
    options: DataOptions,
    seed: int,
    constrained: bool,
    ramps: bool,
    group_copies: bool,
    monotonic_cst: Any,
) -> Dataset:
    table = read_table(Path(source), options)
    notes = list(table.notes)
    table, found = targets.find_targets(table, options, constrained, notes)
    task, names, y, answers = found
    unused = {*names, *(cells.name for cells in table.columns(options.ignore))}
    inputs = tuple(name for name in table.names if name not in unused)
    monotone = column_signs(monotonic_cst, Columns("x", len(inputs), inputs))

    kept, held = hold_out(y, task, 0 if options.test else options.test_fraction, seed)
    encoding, left_out = TableEncoding.fit(table, kept, names, options, ramps, monotone)
    if group_copies and len(held):
        # Only an encoding says which columns are inputs: copies may differ in an identifier.
        columns = (code.read(cells) for code, cells in encoding.pairs(table))
        originals = originals_in_columns(columns, len(table))
        if (originals != np.arange(len(table))).any():
            kept, held = hold_out(y, task, options.test_fraction, seed, originals)
            encoding, left_out = TableEncoding.fit(table, kept, names, options, ramps, monotone)
    encoding = encoding.model_copy(update={"answers": answers})
    notes += left_out

    def subset(part: Table, y: np.ndarray, role: str) -> Subset:
        samples = encode_table(encoding, part, digest=role == "training")
        notes.extend(samples.gaps.notes(f"the {role} rows"))
        excerpt = part.take(_evenly_spaced(len(part))).copy()
        raw = part if constrained else None
        return Subset(samples.X, y, part.places, raw, excerpt, samples.digest)

    train = subset(table.take(kept), y[kept], "training")
    test = subset(table.take(held), y[held], "test") if len(held) else None
    if options.test:
        other = read_table(Path(options.test), options)
        classes = pd.unique(y) if y.ndim == 1 else None
        other, other_y, dropped = targets.read_targets(other, names, options.missing, task, classes)
        notes += dropped
        test = subset(other, other_y, "test")
    # A column that is left out has no effect, and so none against its sign.
    monotone = {
        code.name: monotone[code.name] for code in encoding.columns if code.name in monotone
    }
    return Dataset(task, names, train, test, encoding, None, table.row_word, notes, monotone)


def _evenly_spaced(count: int) -> np.ndarray:
    return np.arange(0, count, math.ceil(count / _ROWS_IN_EXCERPT))
