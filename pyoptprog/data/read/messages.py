"""The parts of error messages that the readers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

NAME_ENCODING = (
    ". Name its encoding, as with --set data.encoding=cp1252 or --set data.encoding=utf-16"
)


class Remedies(NamedTuple):
    """What a message tells the user to do about a cell or a column, as imperative clauses."""

    count_as_empty: str
    read_as_text: str
    leave_out: str
    name_decimal_mark: str
    convert_dates: str
    separate_columns: str
    state_order: str


FOR_FILES = Remedies(
    count_as_empty="count it as empty with --set data.missing=WORD",
    read_as_text="list it in data.categorical",
    leave_out="list it in data.ignore",
    name_decimal_mark=(
        "name the file's decimal mark with --set data.decimal=. or --set data.decimal=,"
    ),
    convert_dates="write the dates like 2024-01-31",
    separate_columns="name their separator with --set data.separator=CHARACTER",
    state_order='list them from the lowest up, as in data.ordered.size = ["small", "large"]',
)

IN_PYTHON = Remedies(
    count_as_empty="replace it with None",
    read_as_text='convert it with .astype("category")',
    leave_out="drop it from X",
    name_decimal_mark="convert the column to numbers, as pandas.read_csv does with decimal= or "
    "thousands=",
    convert_dates="convert the column with pandas.to_datetime(column, format=...)",
    separate_columns="read the file again with its separator",
    state_order="convert it with .astype(pandas.CategoricalDtype([...], ordered=True))",
)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a library raises: damage surfaces as a dozen exception types."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind} file: {error}") from error
