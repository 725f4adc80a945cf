"""The cells of a text file, as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import median

from pyoptprog.data import layout
from pyoptprog.data.cells import Table
from pyoptprog.data.notation import resemble_numbers
from pyoptprog.data.options import DataOptions

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"


def read_delimited(path: Path, options: DataOptions) -> Table:
    """Read a file of delimited text. A space as the separator means runs of spaces and tabs."""
    try:
        separator = options.separator or _find_separator(path, options)
        return layout.arrange(_rows(path, options, separator), options, str(path), separator)
    except UnicodeError as error:
        good = path.read_bytes().decode(options.encoding, "replace").partition("\ufffd")[0]
        line = good.count("\n") + 1
        raise ValueError(
            f"{path}, line {line}: the text is not {options.encoding}. "
            "Name its encoding, as with --set data.encoding=cp1252 or --set data.encoding=utf-16"
        ) from error


def _lines(path: Path, options: DataOptions) -> Iterator[str]:
    with path.open(encoding="utf-8-sig" if options.encoding == "utf-8" else options.encoding) as f:
        yield from f


def _rows(path: Path, options: DataOptions, separator: str) -> Iterator[layout.Row]:
    lines = _lines(path, options)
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
        raise ValueError(f"{path}, line {line}: the file is truncated or has an open quote")


def _find_separator(path: Path, options: DataOptions) -> str:
    """The separator that splits the most lines into the same number of cells."""
    head = islice(filter(str.strip, islice(_lines(path, options), options.skip_rows, None)), 20)
    # Quoted text may hold any separator, and every second piece is inside quotes.
    lines = "_".join("".join(head).split('"')[::2]).removesuffix("\n").split("\n")

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(lines) else 0

    best, suffix = max(_SEPARATORS, key=agreement), path.suffix.lower()
    # Names have spaces too, so spaces separate only where they align columns or have no rival.
    widths = [len(line.split()) for line in lines]
    padded = sum(bool(re.search(r"[^\s,;|]  +[^\s,;|]", line)) for line in lines)
    aligned = 2 * padded > len(lines) and len(set(widths)) == 1
    numeric = 2 * sum(resemble_numbers(" ".join(lines).split())) > sum(widths)
    unrivalled = not agreement(best) and (numeric or suffix not in (".csv", ".tsv"))
    if min(widths[0], median(widths)) > 1 and (aligned or unrivalled):
        return " "
    return best if agreement(best) else "\t" if suffix == ".tsv" else ","
