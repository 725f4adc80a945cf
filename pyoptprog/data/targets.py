"""A table's targets: which task they set, and their values."""

import re
from collections.abc import Sequence

import numpy as np

from pyoptprog.data import categories
from pyoptprog.data.cells import Cells, spell
from pyoptprog.data.notation import NO_NUMBER
from pyoptprog.data.options import Task

_MOST_NUMBERED_CLASSES = 30
_ROWS_PER_CLASS = 3
# Up to so many whole numbers are taken for classes with no further sign of it, as digits are.
_FEW_CLASSES = 10
_LEAST_VALUES_OF_A_COUNT = 5
_WORDS_FOR_CLASSES = {"category", "class", "cluster", "code", "id", "kind", "label", "type"}
_WORDS_FOR_COUNTS = {"count", "counts", "qty", "quantity"}
_AS_CLASSES = "; if the column holds classes, use --set data.task=classification"
_ANSWERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("0", "1"), ("0.0", "1.0")]
_MEANING = {word: float(truth) for pair in _ANSWERS for truth, word in enumerate(pair)}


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


def could_be_classes(numbers: np.ndarray) -> bool:
    """Whether a target has only a few whole numbers, which repeat."""
    numbers = numbers[~np.isnan(numbers)]
    most = max(2, min(_MOST_NUMBERED_CLASSES, len(numbers) // _ROWS_PER_CLASS))
    return bool((numbers == numbers.round()).all()) and len(np.unique(numbers)) <= most


def _holds_codes(cells: Cells) -> bool:
    """Whether a column's numbers name classes, and do not count or measure something."""
    numbers = cells.numbers(_AS_CLASSES)
    if not could_be_classes(numbers):
        return False
    values, rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= 2 or any(re.fullmatch(r"0[0-9]+", text) for text in cells.words[1]):
        return True
    heading = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", cells.name)}
    if heading & _WORDS_FOR_COUNTS:
        return False
    if heading & _WORDS_FOR_CLASSES or _are_scattered(values):
        return True
    return len(values) <= _FEW_CLASSES and not _tail_off(rows)


def _are_scattered(values: np.ndarray) -> bool:
    """Whether sorted values are like postcodes: of one length, far apart, and on no common step."""
    lengths = {len(f"{value:.0f}") for value in values}
    if values[0] < 100 or values[-1] >= 2**53 or len(lengths) > 1:
        return False
    steps = np.diff(values).astype(np.int64)
    return bool(steps.mean() > 2 and np.gcd.reduce(steps) == 1)


def _tail_off(rows: np.ndarray) -> bool:
    """Whether the `rows` of rising values have one peak and then a thin tail, as a count's have."""
    if len(rows) < _LEAST_VALUES_OF_A_COUNT or 5 * rows[-1] > rows.max():
        return False
    towards_peak = np.where(np.arange(len(rows) - 1) < rows.argmax(), 1, -1)
    # A step the wrong way may be chance, up to two standard deviations of a Poisson difference.
    chance = 2 * np.sqrt(rows[:-1] + rows[1:])
    return bool((towards_peak * np.diff(rows) >= -chance).all())


def read_values(targets: Sequence[Cells]) -> tuple[np.ndarray, np.ndarray]:
    """Regression targets, with a column each, and whether each row has any of them."""
    remedy = (
        _AS_CLASSES
        if len(targets) == 1
        else "; several targets must all be numbers, or all yes or no"
    )
    values = np.column_stack([cells.numbers(remedy) for cells in targets])
    return values, ~np.isnan(values).all(axis=1)


def read_labels(
    targets: Sequence[Cells], classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Class labels as they are spelled, and whether each row has one.

    Labels that match one of `classes` take its spelling. Several targets give a column each, of 1
    for yes, 0 for no and NaN for an empty cell.
    """
    if len(targets) > 1:
        answers = np.column_stack([*map(_read_answers, targets)])
        return answers, ~np.isnan(answers).all(axis=1)
    (cells,) = targets
    categories.check_count(cells, "choose another --target, or --set data.task=regression")
    codes, texts = cells.words
    if cells.kind() == "number":
        texts = ["" if text.lower() in NO_NUMBER else text for text in texts]
    if classes is not None:
        known = [spell(label) for label in classes.tolist()]
        places = categories.match(texts, known, cells.table.notation)
        texts = [text if at < 0 else known[at] for text, at in zip(texts, places, strict=True)]
    present = np.array([bool(text) for text in texts])[codes]
    # Whole numbers stay numbers, so that they sort as such and compare with a DataFrame's.
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}|", text) for text in texts):
        return np.array([int(text or 0) for text in texts])[codes], present
    return np.array(texts, object)[codes], present


def spellings(cells: Cells) -> list[str] | None:
    """How the column first spells no and yes, or None if it says anything else."""
    texts = [text for text in cells.words[1] if text.lower() not in NO_NUMBER]
    if not texts or not all(text.lower() in _MEANING for text in texts):
        return None
    usual = next(pair for pair in _ANSWERS if texts[0].lower() in pair)
    return [next((t for t in texts if _MEANING[t.lower()] == k), usual[k]) for k in (0, 1)]


def _read_answers(cells: Cells) -> np.ndarray:
    codes, texts = cells.words
    words = [text.lower() for text in texts]
    if (
        wrong := np.array([word not in _MEANING and word not in NO_NUMBER for word in words])
    ).any():
        cells.refuse(
            wrong[codes],
            "is not yes, no, true, false, 1 or 0, which several targets of a classification must "
            "be: train a model for each",
        )
    return np.array([_MEANING.get(word, np.nan) for word in words])[codes]
