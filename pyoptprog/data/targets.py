"""A table's targets: which task they set, and their values."""

import re
from collections.abc import Sequence

import numpy as np

from pyoptprog.data import categories
from pyoptprog.data.cells import Cells, spell
from pyoptprog.data.notation import NO_NUMBER
from pyoptprog.data.options import Task
from pyoptprog.names import listed

_MOST_NUMBERED_CLASSES = 30
_ROWS_PER_CLASS = 3
_AS_CLASSES = "; if the column holds classes, use --set data.task=classification"


def infer_task(targets: Sequence[Cells]) -> Task:
    """Words are classes, and so are a few whole numbers that repeat. The rest is regression."""
    if len(targets) > 1:
        return "regression"
    if targets[0].kind() != "number":
        return "classification"
    numbers = targets[0].numbers(_AS_CLASSES)
    numbers = numbers[~np.isnan(numbers)]
    most = max(2, min(_MOST_NUMBERED_CLASSES, len(numbers) // _ROWS_PER_CLASS))
    whole = (numbers == numbers.round()).all()
    return "classification" if whole and len(np.unique(numbers)) <= most else "regression"


def read_values(targets: Sequence[Cells]) -> tuple[np.ndarray, np.ndarray]:
    """Regression targets, with a column each, and whether each row has any of them."""
    remedy = _AS_CLASSES if len(targets) == 1 else "; several targets must all be numbers"
    values = np.column_stack([cells.numbers(remedy) for cells in targets])
    return values, ~np.isnan(values).all(axis=1)


def read_labels(
    targets: Sequence[Cells], classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Class labels as they are spelled, and whether each row has one.

    Labels that match one of `classes` take its spelling.
    """
    if len(targets) > 1:
        raise ValueError(
            f"classification takes one target, not {listed([cells.name for cells in targets])}: "
            "train a model for each"
        )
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
