"""A table's targets: which task they set, and their values."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyoptprog.data.encode import categories
from pyoptprog.data.options import DataOptions, Task
from pyoptprog.data.read.notation import NO_NUMBER
from pyoptprog.data.read.table import Cells, Table, spell
from pyoptprog.names import column_names, listed

_MOST_NUMBERED_CLASSES = 30
_SAMPLES_PER_CLASS = 3
# Up to so many whole numbers are taken for classes with no further sign of it, as digits are.
_FEW_CLASSES = 10
_LEAST_VALUES_OF_A_COUNT = 5
_WORDS_FOR_CLASSES = {"category", "class", "cluster", "code", "id", "kind", "label", "type"}
_WORDS_FOR_COUNTS = {"count", "counts", "qty", "quantity"}
_AS_CLASSES = "; if the column holds classes, use --set data.task=classification"
_ALL_ALIKE = "; several targets must all be numbers, or all yes or no"
_ANSWERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("0", "1"), ("0.0", "1.0")]
_MEANING = {word: float(truth) for pair in _ANSWERS for truth, word in enumerate(pair)}


class Targets(NamedTuple):
    """A table's targets. `answers` is as in `TableEncoding`."""

    task: Task
    names: list[str]
    y: np.ndarray
    answers: list[list[str]]


def find_targets(
    table: Table, options: DataOptions, constrained: bool, notes: list[str]
) -> tuple[Table, Targets]:
    """The training table's rows that have a target, and the targets. This adds to `notes`."""
    columns = list(table.columns(options.target or table.names[-1:], options.missing))
    names = [cells.name for cells in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"the targets {listed(names)} name a column twice")
    declared = any(cells.name in names for cells in table.columns(options.categorical))
    task = options.task or ("classification" if declared else infer_task(columns, constrained))
    if not options.target:
        notes.append(f"The target is the last column, {names[0]!r}; --target chooses another.")
    table, y, dropped = read_targets(table, names, options.missing, task)
    notes += dropped
    answers = []
    if len(names) == 1:
        if task == "classification":
            notes += categories.lookalike_notes(columns[0])
        elif not (options.task or constrained) and _could_be_classes(y):
            notes.append(
                f"The whole numbers of {names[0]!r} are taken for a quantity: "
                "--set data.task=classification makes them classes."
            )
    elif task == "classification":
        answers = [spellings(cells) or ["0", "1"] for cells in columns]
    elif not options.task and np.isin(y[~np.isnan(y)], (0, 1)).all():
        notes.append(
            "The targets are all 0 or 1: --set data.task=classification makes them labels."
        )
    return table, Targets(task, names, y, answers)


def read_targets(
    table: Table,
    names: Sequence[str],
    missing: Sequence[str],
    task: Task,
    classes: np.ndarray | None = None,
) -> tuple[Table, np.ndarray, list[str]]:
    """The rows of `table` that have a target, those targets, and a note on the other rows.

    One target of a classification gives a vector of labels. Otherwise each target gives a column of
    numbers, with 1 for yes, 0 for no and NaN for an empty cell.
    """
    columns = list(table.columns(names, missing))
    if task == "classification" and len(columns) == 1:
        y, present = _read_labels(columns[0], classes)
    else:
        remedy = _AS_CLASSES if len(columns) == 1 else _ALL_ALIKE
        numeric = task == "regression"
        y = np.column_stack([c.numbers(remedy) if numeric else _read_answers(c) for c in columns])
        present = ~np.isnan(y).all(axis=1)
    if present.all():
        return table, y, []
    if not present.any():
        raise ValueError(f"{table.name} has no row with a value for {listed(names)}")
    note = (
        f"Rows of {table.name} without a target are left out: {(~present).sum():,}, "
        f"the first at {table.row_word} {table.places[present.argmin()]}."
    )
    return table.take(np.flatnonzero(present)), y[present], [note]


def targets_among_inputs(table: Table, y: Any) -> list[str]:
    """The columns of `table` that have both the name and the values of a target in `y`.

    The name alone says nothing, since a series that is computed from an input keeps that one's.
    """
    found = []
    for position, name in enumerate(column_names(y) or ()):
        if name in table.names and len(y) == len(table):
            target = np.asarray(y, object).reshape(len(table), -1)[:, position]
            column = table.frame.iloc[:, table.names.index(name)].to_numpy(object)
            filled = pd.notna(target) & pd.notna(column)
            if filled.any() and (target[filled] == column[filled]).all():
                found.append(name)
    return found


def infer_task(targets: Sequence[Cells], constrained: bool = False) -> Task:
    """Words are classes, and so are numbers that look like codes. The rest is regression.

    Several targets are labels if all say yes or no, and some do so in words. Numbers that are
    `constrained` are always quantities.
    """
    if len(targets) > 1:
        worded = any(cells.kind() == "category" for cells in targets)
        return "classification" if worded and all(map(spellings, targets)) else "regression"
    if targets[0].kind() != "number":
        return "classification"
    return "classification" if not constrained and _holds_codes(targets[0]) else "regression"


def _could_be_classes(numbers: np.ndarray) -> bool:
    """Whether a target has only a few whole numbers, which repeat."""
    numbers = numbers[~np.isnan(numbers)]
    most = max(2, min(_MOST_NUMBERED_CLASSES, len(numbers) // _SAMPLES_PER_CLASS))
    return bool((numbers == numbers.round()).all()) and len(np.unique(numbers)) <= most


def _holds_codes(cells: Cells) -> bool:
    """Whether a column's numbers name classes, and do not count or measure something."""
    numbers = cells.numbers(_AS_CLASSES)
    if not _could_be_classes(numbers):
        return False
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2 or any(re.fullmatch(r"0[0-9]+", text) for text in cells.texts):
        return True
    heading = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", cells.name)}
    if heading & _WORDS_FOR_COUNTS:
        return False
    if heading & _WORDS_FOR_CLASSES or _are_scattered(values):
        return True
    return len(values) <= _FEW_CLASSES and not _tail_off(counts)


def _are_scattered(values: np.ndarray) -> bool:
    """Whether sorted values are like postcodes: of one length, far apart, and on no common step."""
    lengths = {len(f"{value:.0f}") for value in values}
    if values[0] < 100 or values[-1] >= 2**53 or len(lengths) > 1:
        return False
    steps = np.diff(values).astype(np.int64)
    return bool(steps.mean() > 2 and np.gcd.reduce(steps) == 1)


def _tail_off(counts: np.ndarray) -> bool:
    """Whether the frequencies of rising values have one peak and a thin tail, as a count's have."""
    if len(counts) < _LEAST_VALUES_OF_A_COUNT or 5 * counts[-1] > counts.max():
        return False
    towards_peak = np.where(np.arange(len(counts) - 1) < counts.argmax(), 1, -1)
    # A step the wrong way may be chance, up to two standard deviations of a Poisson difference.
    chance = 2 * np.sqrt(counts[:-1] + counts[1:])
    return bool((towards_peak * np.diff(counts) >= -chance).all())


def _read_labels(cells: Cells, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, spelled as any of `classes` that it matches, and whether it has one."""
    categories.check_count(cells, "choose another --target, or --set data.task=regression")
    indices, texts = cells.words
    if cells.kind() == "number":
        texts = ["" if text.lower() in NO_NUMBER else text for text in texts]
    if classes is not None:
        known = [spell(label) for label in classes.tolist()]
        found = categories.match(texts, known, cells.table.notation)
        texts = [text if at < 0 else known[at] for text, at in zip(texts, found, strict=True)]
    present = np.array([bool(text) for text in texts])[indices]
    # Whole numbers stay numbers, so that they sort as such and compare with a DataFrame's.
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}|", text) for text in texts):
        return np.array([int(text or 0) for text in texts])[indices], present
    return np.array(texts, object)[indices], present


def spellings(cells: Cells) -> list[str] | None:
    """How the column first spells no and yes, or None if it says anything else."""
    texts = [text for text in cells.texts if text.lower() not in NO_NUMBER]
    if not texts or not all(text.lower() in _MEANING for text in texts):
        return None
    usual = next(pair for pair in _ANSWERS if texts[0].lower() in pair)
    return [next((t for t in texts if _MEANING[t.lower()] == k), usual[k]) for k in (0, 1)]


def _read_answers(cells: Cells) -> np.ndarray:
    indices, texts = cells.words
    words = [text.lower() for text in texts]
    wrong = np.array([word not in _MEANING and word not in NO_NUMBER for word in words])
    cells.refuse(
        wrong[indices],
        "is not yes, no, true, false, 1 or 0, which several targets of a classification must be: "
        "train a model for each",
    )
    return np.array([_MEANING.get(word, np.nan) for word in words])[indices]
