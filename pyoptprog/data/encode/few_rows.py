"""Encoding a few rows quickly: all the columns at once, and none through pandas.

Only plain cells are taken here: numbers within their training range, and categories as training
spelled them. A column that has any other cell is left to its own code, which also reports it.
"""

from typing import Any

import numpy as np

from pyoptprog.data.encode.categories import OneHot
from pyoptprog.data.encode.encoding import TableEncoding
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.numeric import Ramps, first_input
from pyoptprog.data.read.table import Table, spell
from pyoptprog.names import locate

_MOST_VALUES = 2**17


class FewRowsEncoder:
    """What an `encoding` does to plain cells, laid out as arrays over all its columns."""

    def __init__(self, encoding: TableEncoding) -> None:
        self.encoding = encoding
        codes: list[Any] = encoding.columns
        self._names = tuple(code.name for code in codes)
        self._spans = spans = encoding.spans
        self._categories = {
            place: {
                text: spans[place].start + at for at, text in enumerate(code.categories) if text
            }
            for place, code in enumerate(codes)
            if isinstance(code, OneHot)
        }
        numbers = [
            (place, code, code.extent)
            for place, code in enumerate(codes)
            if isinstance(code, Ramps) and code.kind == "number ramps" and code.extent
        ]
        self._numbers = np.array([place for place, _, _ in numbers], int)
        # Each row of these tables has an input's place among all, its number's, and its constants.
        firsts, lines, ramps = [], [], []
        for number, (place, code, extent) in enumerate(numbers):
            start = spans[place].start
            firsts.append((start, number, code.middle, code.scale, extent.low, extent.high))
            if line := code.line:
                lines.append((start + 1, number, line.mean, line.scale, line.low, line.high))
            for at, mean in enumerate(code.means):
                low, high = code.knots[at : at + 2]
                ramps.append((start + 1 + bool(line) + at, number, low, high - low, mean))
        self._firsts, self._lines = _by_field(firsts, 6), _by_field(lines, 6)
        self._ramps = _by_field(ramps, 5)

    def takes(self, table: Table) -> bool:
        is_small = table.is_short and len(table) * self._spans[-1].stop <= _MOST_VALUES
        return is_small and not self.encoding.missing

    def encode(self, table: Table) -> tuple[np.ndarray, Gaps]:
        """The dense inputs of a table that this `takes`, which only rounding can change."""
        encoding = self.encoding
        positions = np.array(locate(self._names, table.names, table.name))
        X = np.zeros((len(table), self._spans[-1].stop))
        is_done = np.zeros(len(positions), bool)
        is_done[self._numbers] = self._write_numbers(
            X, table.plain_numbers(positions[self._numbers])
        )
        for place, inputs in self._categories.items():
            cells = table.cells[:, positions[place]]
            found = [inputs.get(spell(cell)) if type(cell) in _SPELLED else None for cell in cells]
            if None not in found:
                X[np.arange(len(X)), np.array(found)] = is_done[place] = True

        X, gaps = X.astype(encoding.dtype, copy=False), Gaps()
        for place in np.flatnonzero(~is_done).tolist():
            (column,) = table.columns([self._names[place]])
            X[:, self._spans[place]] = 0
            block = encoding.columns[place].encode(column, encoding.dtype, gaps)
            block.write(X[:, self._spans[place]])
        return X, gaps

    def _write_numbers(self, X: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns which columns of `values` are plain. The inputs of the others mean nothing."""
        places, _, middle, scale, least, most = self._firsts
        is_plain = np.all((least <= values) & (values <= most), axis=0)
        values = np.where(is_plain, values, least)
        X[:, places] = first_input(values, middle, scale)
        places, numbers, mean, scale, low, high = self._lines
        X[:, places] = (np.minimum(np.maximum(values[:, numbers], low), high) - mean) / scale
        places, numbers, low, width, mean = self._ramps
        X[:, places] = np.minimum(np.maximum(values[:, numbers] - low, 0), width) / width - mean
        return is_plain


# A cell of another type may be empty, or be spelled in a way that its whole column decides.
_SPELLED = (str, int, bool)


def _by_field(rows: list[Any], count: int) -> list[np.ndarray]:
    """The columns of a table of `rows`, whose first two are indices."""
    fields = np.array(rows, float).reshape(-1, count).T
    return [*fields[:2].astype(int), *fields[2:].copy()]
