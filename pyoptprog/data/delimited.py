"""The cells of a text file, as text."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pyoptprog.data import limits
from pyoptprog.data.layout import Grid
from pyoptprog.data.notation import resemble_numbers
from pyoptprog.data.options import DataOptions

# In order of preference: commas also occur inside numbers and names.
_SEPARATORS = "\t;|,"
_QUOTED = rb'"[^"]*(?:""[^"]*)*"'


def read_grid(path: Path, options: DataOptions) -> Grid:
    """Every row below `skip_rows`. A space as the separator stands for runs of spaces and tabs."""
    try:
        text = path.read_text(options.encoding).encode().removeprefix("\ufeff".encode())
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if hasattr(error, "object") else 1
        raise ValueError(
            f"{path}, line {line}: the text is not {options.encoding}. "
            "Name its encoding, as with --set data.encoding=cp1252 or --set data.encoding=utf-16"
        ) from error
    # Only an open quote keeps the added blank line from being the last row.
    text = b"".join([*text.split(b"\n", options.skip_rows)[options.skip_rows :], b"\n\n"])
    # Quoted text may hold any separator, and every second piece is inside quotes.
    head = "q".join(text[: 2**22].decode(errors="ignore").split('"')[::2])
    lines = [line for line in head.split("\n") if line.strip()][:20] or [""]
    separator = options.separator or _find_separator(lines, path.suffix.lower())
    if separator == " ":
        text = re.sub(rb"[ \t]*(%b|\S+)[ \t]*" % _QUOTED, rb"\1 ", text).replace(b" \n", b"\n")
    elif b' "' in text:
        # Arrow sees a quote only at the very start of a cell.
        text = re.sub(rb"(?m)(^|\x%02x) *(%b)" % (ord(separator), _QUOTED), rb"\1\2", text)
    width = len(lines[len(lines) // 2].split(separator.strip(" ") or None)) or 1
    limits.check_shape(str(path), text.count(b"\n") - 3, width)
    try:
        cells, lengths = _split(text, separator, width)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} has a row without an end: is a quote left open?") from error
    heights = np.ones(len(cells), int)
    if len(cells) != text.count(b"\n"):
        heights += sum(np.asarray(pc.count_substring(c, "\n").fill_null(0)) for c in cells.columns)
    starts = options.skip_rows + 1 + heights.cumsum() - heights
    if heights[-1] > 1:
        raise ValueError(f"{path}, line {starts[-1]}: the file is truncated or has an open quote")
    return Grid(cells.columns, starts, lengths, separator)


def _split(text: bytes, separator: str, width: int) -> tuple[pa.Table, np.ndarray]:
    """The rows in order, and how many cells each has. Most have `width`."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text + "\n"
        return "skip"

    lines = {"newlines_in_values": True, "ignore_empty_lines": False}
    parse = csv.ParseOptions(delimiter=separator, invalid_row_handler=set_aside, **lines)

    def read(rows: bytes, count: int) -> pa.Table:
        types = dict.fromkeys(map(str, range(count)), pa.string())
        # Only a single thread knows the number of a row.
        plan = csv.ReadOptions(column_names=list(types), use_threads=False, block_size=2**24)
        return csv.read_csv(pa.py_buffer(rows), plan, parse, csv.ConvertOptions(column_types=types))

    # Arrow reads rows of one length. Titles, footers and stray separators give others.
    parts = [read(text, width)]
    parts += [read("".join(rows.values()).encode(), count) for count, rows in others.items()]
    lengths = np.concatenate([np.full(len(part), part.num_columns) for part in parts])
    aside = np.array([number for rows in others.values() for number in rows], int)
    order = np.argsort(np.r_[np.delete(np.arange(len(lengths)), aside), aside])
    cells = pa.concat_tables(parts, promote_options="default")
    return cells.take(order) if others else cells, lengths[order]


def _find_separator(lines: list[str], suffix: str) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values()) if 2 * counts.total() >= len(lines) else 0

    best, widths = max(_SEPARATORS, key=agreement), [len(line.split()) for line in lines]
    # Names have spaces too, so spaces separate only where they align columns or have no rival.
    aligned = np.mean([bool(re.search(r"[^\s,;|]  +[^\s,;|]", line)) for line in lines]) > 0.5
    numeric = 2 * sum(resemble_numbers(" ".join(lines).split())) > sum(widths)
    unrivalled = not agreement(best) and (numeric or suffix not in (".csv", ".tsv"))
    if min(widths[0], np.median(widths)) > 1 and (unrivalled or aligned and not np.ptp(widths)):
        return " "
    return best if agreement(best) else "\t" if suffix == ".tsv" else ","
