"""The data of an unfinished run. Its checkpoint accepts only the very inputs that it began with."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyoptprog.data.cells import Table
from pyoptprog.data.datasets import Dataset, Rows
from pyoptprog.data.encoding import TableEncoding
from pyoptprog.data.tables import read_table
from pyoptprog.estimators.checkpoints import began_as, is_plain, stored_header
from pyoptprog.runs.config import Config
from pyoptprog.runs.loading import load

_ENCODING_VERSION = TableEncoding.model_fields["format_version"].default


def resumed(config: Config, checkpoint: Path) -> tuple[Config, Dataset]:
    """The run's config and data, by the rules of the version in which it began."""
    header = stored_header(checkpoint)
    if is_plain(header):
        config = config.model_copy(update={"format_version": 1})
    return config, _dataset(_with_task(config, header), header)


def _with_task(config: Config, header: dict[str, Any]) -> Config:
    """`config` with the task that the run began with, which need not be the one inferred now."""
    if "kind" not in header or not header.get("table"):
        return config
    task = "regression" if header["kind"] == "ProgramRegressor" else "classification"
    return config.model_copy(update={"data": config.data.model_copy(update={"task": task})})


def _dataset(config: Config, header: dict[str, Any]) -> Dataset:
    """If the run began with an earlier version of a table's encoding, it keeps that."""
    stored = header.get("table")
    # A run of format 1 left out a row that lacked any target, and goes on so.
    whole_rows = began_as(header) == 1
    if not stored or stored["format_version"] == _ENCODING_VERSION:
        return load(config, whole_rows=whole_rows)
    encoding = TableEncoding.from_json(stored)
    if encoding.format_version != 1:
        return load(config, whole_rows=whole_rows, encoding=encoding)
    # The run got past the question of the header when it began.
    options = config.data.model_copy(update={"header": config.data.header is not False})
    data = load(config.model_copy(update={"data": options}), whole_rows=True, encoding=encoding)

    def encoded(rows: Rows, source: str | None) -> Rows:
        table = _rounded(read_table(Path(source or ""), options), encoding)
        X, _ = encoding.encode(table.take(np.searchsorted(table.places, rows.places)))
        return replace(rows, X=X)

    train = encoded(data.train, options.source)
    test = data.test and encoded(data.test, options.test or options.source)
    return replace(data, train=train, test=test)


def _rounded(table: Table, encoding: TableEncoding) -> Table:
    """With version 1, pandas parsed a text file's plain numbers, but for the last column's.

    Its result can differ from the nearest float in the last digits.
    """
    frame, numeric = table.frame.copy(), {c.name for c in encoding.columns if c.kind == "number"}
    marks = str.maketrans(",.", ".,") if table.notation.decimal == "," else {}
    for name in numeric & {*table.names[:-1]} if table.row_word == "line" else ():
        with suppress(ValueError):
            frame[name] = pd.to_numeric([text.translate(marks) for text in frame[name]])
    return replace(table, frame=frame)
