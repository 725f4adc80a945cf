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
_AS_CLASSES = "; if the column holds classes, use --set data.task=classification"
_ANSWERS = [("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("0", "1"), ("0.0", "1.0")]
_MEANING = {word: float(truth) for pair in _ANSWERS for truth, word in enumerate(pair)}


def infer_task(targets: Sequence[Cells]) -> Task:
    """Words are classes, and so are a few whole numbers that repeat. The rest is regression.

    Several targets are labels if all say yes or no, and some do so in words.
    """
    if len(targets) > 1:
        worded = any(cells.kind() == "category" for cells in targets)
        return "classification" if worded and all(map(spellings, targets)) else "regression"
    if targets[0].kind() != "number":
        return "classification"
    numbers = targets[0].numbers(_AS_CLASSES)
    numbers = numbers[~np.isnan(numbers)]
    most = max(2, min(_MOST_NUMBERED_CLASSES, len(numbers) // _ROWS_PER_CLASS))
    whole = (numbers == numbers.round()).all()
    return "classification" if whole and len(np.unique(numbers)) <= most else "regression"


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
