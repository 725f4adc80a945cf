"""The rows of a file of delimited text. Tables and files of facts are both read here."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

Row = tuple[int, list[str]]
"""A row's number in its file, and its cells as text without stray spaces."""


def read_lines(path: Path, encoding: str, remedy: str) -> Iterator[str]:
    """The lines of a text file. If it is not in this `encoding`, the error ends with `remedy`."""
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield from file
    except UnicodeError as error:
        readable = path.read_bytes().decode(encoding, "replace").partition("\ufffd")[0]
        line = readable.count("\n") + 1
        raise ValueError(f"{path}, line {line}: the text is not {encoding}{remedy}") from error


def split_lines(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    """The rows in the `lines` of `path`. A space as the separator means runs of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    # Only an open quote keeps the added blank line from being a row of its own.
    reader = csv.reader(chain(lines, "\n"), delimiter=separator, skipinitialspace=True)
    line = following = 1
    try:
        for cells in reader:
            line, following = following, reader.line_num + 1
            yield line, list(map(str.strip, cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {following}: is a quote left open? {error}") from error
    if cells:
        problem = "the file is truncated, or a quoted cell has an unclosed quotation mark"
        raise ValueError(f"{path}, line {line}: {problem}")
