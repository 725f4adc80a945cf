"""CSV and TSV files. One pass checks the shape of every row, and then pandas reads the cells."""

import csv
import math
import warnings
from collections import Counter
from collections.abc import Collection, Generator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from pyoptprog.data import layout, limits
from pyoptprog.data.cells import Table, spell
from pyoptprog.data.names import fold
from pyoptprog.data.notation import Notation
from pyoptprog.data.options import DataOptions

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"


def read_delimited(path: Path, options: DataOptions, as_text: Collection[str]) -> Table:
    """Read a file of delimited text. Columns in `as_text`, and the last, keep their spelling."""
    try:
        return _read(path, options, {fold(name) for name in as_text})
    except UnicodeError as error:
        raise ValueError(
            f"{path}, line {_undecodable_line(path, options)}: the text is not {options.encoding}. "
            "Name its encoding, as with --set data.encoding=cp1252 or --set data.encoding=utf-16"
        ) from error
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} is truncated or has an unclosed quote: {error}") from error


def _read(path: Path, options: DataOptions, as_text: set[str]) -> Table:
    separator = options.separator or _find_separator(path, options)
    head = _head(path, options, separator)
    names = layout.read_header(head, options, str(path), "line")
    body = head if options.header is False else head[1:]
    lines, skipped = _survey(path, options, separator, len(names))
    if not lines:
        raise ValueError(f"{path} has a header and no rows")

    # Semicolons are the sign of a country where 1.234 can be a thousand and more.
    doubtful = ".," if separator == ";" else ","
    notation = (
        Notation(options.decimal, "")
        if options.decimal
        else Notation.infer((cell for _, cells in body for cell in cells), doubtful)
    )

    def read(places: list[int], texts: list[int]) -> pd.DataFrame:
        with _open(path, options) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                file,
                sep=separator,
                decimal=notation.decimal,
                header=None,
                usecols=places,
                dtype=dict.fromkeys(texts, str),
                skiprows=skipped,
                nrows=len(lines),
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )

    # pandas parses plain numbers far faster, and in less memory, than it keeps them as text.
    places = list(range(len(names)))
    plain = {
        place
        for place in places[:-1]
        if fold(names[place]) not in as_text and _plain_numbers(body, place, notation)
    }
    frame = read(places, [place for place in places if place not in plain])
    if mixed := [place for place in sorted(plain) if not _finite_numbers(frame[place])]:
        frame[mixed] = read(mixed, mixed)
    if len(frame) != len(lines):
        raise ValueError(f"{path} has quotes that leave it unclear where its rows end")
    if notation.doubtful:
        texts = frame.select_dtypes(exclude="number")
        cells = (spell(cell) for place in texts for cell in texts[place].dropna().unique())
        notation = Notation.infer(cells, doubtful)
    frame.columns, frame.index = pd.Index(names), pd.Index(lines)
    return Table(frame, str(path), "line", notation)


def _open(path: Path, options: DataOptions) -> TextIO:
    return path.open(encoding="utf-8-sig" if options.encoding == "utf-8" else options.encoding)


def _records(
    path: Path, options: DataOptions, separator: str
) -> Generator[tuple[int, list[str] | None], None, None]:
    """The line on which each record starts, and its cells, or None if it is blank or skipped."""
    with _open(path, options) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                wanted = line > options.skip_rows and any(map(str.strip, cells))
                yield line, cells if wanted else None
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{path}, line {line}: is a quote left open? {error}") from error


def _head(path: Path, options: DataOptions, separator: str) -> list[layout.Row]:
    with closing(_records(path, options, separator)) as records:
        rows = ((line, [spell(cell) for cell in cells]) for line, cells in records if cells)
        return list(islice(rows, layout.HEAD_ROWS))


def _find_separator(path: Path, options: DataOptions) -> str:
    """The separator that splits the most lines into the same number of cells."""
    with _open(path, options) as file:
        head = "".join(islice(filter(str.strip, islice(file, options.skip_rows, None)), 20))
    # Quoted text may hold any separator, and every second piece is inside quotes.
    lines = "".join(head.split('"')[::2]).removesuffix("\n").split("\n")

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(lines) else 0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else "\t" if path.suffix.lower() == ".tsv" else ","


def _survey(
    path: Path, options: DataOptions, separator: str, width: int
) -> tuple[list[int], set[int]]:
    """The line of each row of data, and the records that hold none.

    pandas would fill a short row without a word, and can drop the end of a long one.
    """
    lines: list[int] = []
    skipped = set()
    misfit = None
    in_header = options.header is not False
    for record, (line, cells) in enumerate(_records(path, options, separator)):
        if cells is None or in_header:
            skipped.add(record)
            in_header = in_header and cells is None
            continue
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            misfit = misfit or (len(lines), line, len(cells))
        lines.append(line)
        if len(lines) % 2**12 == 1:
            limits.check_shape(f"{path}, up to line {line},", len(lines), width)
    del lines[max(len(lines) - (options.skip_footer or 0), 0) :]
    if misfit and misfit[0] < len(lines):
        row, line, count = misfit
        footer = len(lines) - row + (options.skip_footer or 0)
        hint = f", or leave out a footer with --set data.skip_footer={footer}"
        raise ValueError(
            f"{path}, line {line}: the row has {count} cells and the table has {width} columns. "
            f"Check its quotes and its separators ({separator!r}){hint if footer < 10 else ''}"
        )
    return lines, skipped


def _plain_numbers(body: list[layout.Row], place: int, notation: Notation) -> bool:
    cells = [cells[place] for _, cells in body if place < len(cells) and cells[place]]
    return not any(math.isnan(notation.number(cell)) or notation.in_doubt(cell) for cell in cells)


def _finite_numbers(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf" and not np.isinf(values).any()


def _undecodable_line(path: Path, options: DataOptions) -> int:
    with path.open(encoding=options.encoding, errors="replace") as file:
        try:
            return next((line for line, text in enumerate(file, 1) if "\ufffd" in text), 1)
        except UnicodeError:  # UTF-16 without its byte-order mark
            return 1
