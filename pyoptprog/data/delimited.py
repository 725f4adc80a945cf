"""The rows of a text file, as cells of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from pyoptprog.data.layout import Row
from pyoptprog.data.options import DataOptions

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"


def read_rows(path: Path, options: DataOptions, separator: str) -> Iterator[Row]:
    """Each row, with the line on which it starts. A space stands for any run of spaces and tabs."""
    lines = _lines(path, options)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Only an open quote keeps the added blank line from being the last row.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
    line = following = options.skip_rows + 1
    try:
        for cells in reader:
            line, following = following, options.skip_rows + reader.line_num + 1
            yield line, cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {following}: is a quote left open? {error}") from error
    if cells:
        raise ValueError(f"{path}, line {line}: the file is truncated or has an unclosed quote")


def find_separator(path: Path, options: DataOptions) -> str:
    """The separator that splits the most lines into the same number of cells."""
    head = "".join(islice(filter(str.strip, _lines(path, options)), 20))
    # Quoted text may hold any separator, and every second piece is inside quotes.
    lines = "q".join(head.split('"')[::2]).removesuffix("\n").split("\n")

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(lines) else 0

    best, suffix = max(_SEPARATORS, key=agreement), path.suffix.lower()
    words = [line.split() for line in lines]
    # Names have spaces too, so spaces separate only where they align columns or have no rival.
    aligned = 2 * sum(bool(re.search(r"[^\s,;|]  +[^\s,;|]", line)) for line in lines) > len(lines)
    numeric = 2 * sum(word[-1].isdigit() for word in chain(*words)) > sum(map(len, words))
    unrivalled = not agreement(best) and (numeric or suffix not in (".csv", ".tsv"))
    if (aligned or unrivalled) and {len(cells) for cells in words} == {max(len(words[0]), 2)}:
        return " "
    return best if agreement(best) else "\t" if suffix == ".tsv" else ","


def _lines(path: Path, options: DataOptions) -> Iterator[str]:
    encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    try:
        with path.open(encoding=encoding) as file:
            yield from islice(file, options.skip_rows, None)
    except UnicodeError as error:
        line = 1
        with path.open(encoding=encoding, errors="replace") as file, suppress(UnicodeError):
            line = next((line for line, text in enumerate(file, 1) if "\ufffd" in text), 1)
        raise ValueError(
            f"{path}, line {line}: the text is not {options.encoding}. "
            "Name its encoding, as with --set data.encoding=cp1252 or --set data.encoding=utf-16"
        ) from error
