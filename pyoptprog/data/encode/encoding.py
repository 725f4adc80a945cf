"""A table's encoding: a code for each column that a model reads."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from pyoptprog.data import size_caps
from pyoptprog.data.encode import categories
from pyoptprog.data.encode.categories import OneHot
from pyoptprog.data.encode.code import Code, Stored
from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Block, Matrix, join_dense, join_sparse
from pyoptprog.data.encode.numeric import Ramps, Standardised, Summary
from pyoptprog.data.encode.ordered import Ordered, find_order, ranked
from pyoptprog.data.encode.targets import targets_among_inputs
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read.table import Cells, Table, as_frame
from pyoptprog.names import column_names, listed, locate

_MOST_RAMPS = 48
_SAMPLES_PER_RAMP = 16
# These count all columns. The first bounds the time for a sample, and the second a fit's memory.
_RAMPS_IN_A_SAMPLE = 512
_RAMPS_IN_A_TABLE = 2**26
_SMALL_MATRIX = 2**24


class TableEncoding(Stored):
    """What a model knows of its table: how columns become inputs, and what its targets are.

    Without `ramps`, numbers are only standardised, and the inputs train as an array does. `missing`
    lists further words for an empty cell. If there are several yes-or-no targets, `answers` has
    each one's words for no and yes.
    """

    columns: list[Annotated[Standardised | Ramps | OneHot | Ordered, Field(discriminator="kind")]]
    ramps: bool
    targets: list[str]
    missing: list[str]
    dtype: Literal["float32", "float64"]
    answers: list[list[str]]

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: np.ndarray,
        targets: Sequence[str],
        options: DataOptions,
        ramps: bool = True,
        monotone: Collection[str] = (),
    ) -> tuple[Self, list[str]]:
        """Learn an encoding from the rows at positions `rows`, with notes on what it leaves out.

        Each input of a `monotone` column moves one way as its cell rises, but for any flag.
        """
        unused = {*targets, *(cells.name for cells in table.columns(options.ignore))}
        categorical = {cells.name for cells in table.columns(options.categorical)}
        ordered = (cells.name for cells in table.columns(options.ordered))
        stated = dict(zip(ordered, options.ordered.values(), strict=True))
        codes: list[Any] = []
        summaries, orders, notes = {}, {}, []
        for cells in table.columns((n for n in table.names if n not in unused), options.missing):
            about = f"Column {cells.name!r}"
            kind = "category" if cells.name in categorical else cells.kind()
            if cells.name in stated or (cells.name in monotone and kind == "category"):
                categories.check_count(cells, table.remedies.leave_out)
                order = orders[len(codes)] = find_order(cells, stated.get(cells.name))
                cells, kind = ranked(cells, order), "number"
            if kind == "empty":
                notes.append(f"{about} is empty, and is left out.")
            elif kind == "category":
                categories.check_count(cells, table.remedies.leave_out)
                if categories.is_identifier(cells, rows, cells.name in categorical):
                    notes.append(
                        f"{about} differs in every row, or nearly: left out as an identifier."
                    )
                else:
                    codes.append(OneHot.fit(cells, rows))
                    notes += categories.lookalike_notes(cells)
            else:
                summary = Summary.of(cells, kind, rows, cells.name in monotone)
                varies = summary.standardised.scale > 0
                if ramps and len(summary.quantiles) and (varies or summary.has_empty):
                    summaries[len(codes)] = summary
                elif not varies:
                    notes.append(f"{about} is constant in the training rows, and has no effect.")
                codes.append(summary.standardised)
        if not codes:
            raise ValueError(
                f"{table.name} has no column to predict {listed(targets)} from. "
                f"{''.join(note + ' ' for note in notes[:3])}If its columns were not told apart, "
                f"{table.remedies.separate_columns}"
            )
        # The columns share the ramps, so those are fitted once all columns have been counted.
        for position, summary in summaries.items():
            share = min(_RAMPS_IN_A_SAMPLE, _RAMPS_IN_A_TABLE // len(rows)) // len(summaries)
            count = min(_MOST_RAMPS, len(rows) // _SAMPLES_PER_RAMP, share)
            codes[position] = Ramps.fit(summary, count, share >= 2 and position not in orders)
        for position, order in orders.items():
            ranks = codes[position]
            codes[position] = Ordered(name=ranks.name, categories=order, ranks=ranks)
        encoding = cls(
            columns=codes,
            ramps=ramps,
            targets=[*targets],
            missing=options.missing,
            dtype=options.dtype or "float64",
            answers=[],
        )
        return encoding, notes

    @classmethod
    def fit_beside(
        cls, table: Table, y: Any, ramps: bool, monotone: Collection[str] = ()
    ) -> tuple[Self, list[str]]:
        """`fit` to every row of a table whose targets `y` are given apart from it."""
        copied = targets_among_inputs(table, y)
        rows = np.arange(len(table))
        encoding, notes = cls.fit(table, rows, copied, DataOptions(), ramps, monotone)
        notes += [f"Column {name!r} of X is the target itself, and is left out." for name in copied]
        return encoding.model_copy(update={"targets": list(column_names(y) or ())}), notes

    @property
    def spans(self) -> list[slice]:
        """The slice of the inputs that each column has."""
        ends = accumulate((code.width for code in self.columns), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        return sum(code.width for code in self.columns)

    def pairs(self, table: Table) -> Iterator[tuple[Code, Cells]]:
        """Each code, with the column of `table` that has its name."""
        found = table.columns((code.name for code in self.columns), self.missing)
        return zip(self.columns, found, strict=True)

    def encode(
        self, table: Table, *, dense: bool = True, digest: Any = None
    ) -> tuple[Matrix, Gaps]:
        """The matrix of inputs. Unless `dense`, it is sparse or factored where that pays.

        Samples to train on have a `digest`, a hash object of `hashlib`, which is updated with the
        cells that are read.
        """
        pairs = self.pairs(table)
        gaps = Gaps()

        def blocks() -> Iterator[Block]:
            for code, cells in pairs:
                if digest is not None:
                    digest.update(code.read(cells).tobytes())
                    digest.update(repr(cells.texts if isinstance(code, OneHot) else "").encode())
                yield code.encode(cells, self.dtype, gaps)

        rows, width = len(table), self.width
        entries = sum(code.entries for code in self.columns)
        nonzeros = sum(code.nonzeros for code in self.columns)
        mostly_filled = width <= max(8 * nonzeros, 64)
        # Ramps are trained on, and many samples of them predicted, without being written out.
        is_much_work = digest is not None or rows * nonzeros > _SMALL_MATRIX
        factors_pay = is_much_work and nonzeros > 2 * entries
        dense = dense or (mostly_filled and not factors_pay)
        what = f"{table.name}, with a column for each category,"
        size_caps.check_shape(what, rows, width, stored=width if dense else entries)
        if dense:
            return join_dense(blocks(), self.spans, rows, self.dtype), gaps
        return join_sparse(blocks(), (rows, entries), self.dtype, mostly_filled), gaps

    def transform(self, frame: Any) -> np.ndarray:
        """The dense inputs for a pandas, polars or Arrow table. Unfamiliar cells are warned of."""
        X, gaps = self.encode(Table(as_frame(frame)))
        for note in gaps.surprises("the table"):
            warnings.warn(note, stacklevel=2)
        return X

    def pull(self, table: Table, dX: np.ndarray, also_read: Collection[str]) -> np.ndarray:
        """The gradients in the columns of `table`, from `dX` in the inputs, along the last axis.

        Text, an empty cell and a column that is not read have NaN. A column that has no code and is
        `also_read` by constraints has 0.
        """
        found = dict.fromkeys(also_read, np.zeros(dX.shape[:-1]))
        for (code, cells), span in zip(self.pairs(table), self.spans, strict=True):
            found[code.name] = code.pull(cells, dX[..., span])
        gradients = np.full((*dX.shape[:-1], len(table.names)), np.nan)
        gradients[..., locate(found, table.names, table.name)] = np.stack([*found.values()], -1)
        return gradients

    def rates(self, samples: int, ramp_factor: float = 1.0) -> np.ndarray:
        """The relative learning rate of each input. `ramp_factor` multiplies the rates of ramps."""
        return np.concatenate([code.rates(samples, ramp_factor) for code in self.columns])

    def directions(self, signs: Mapping[str, int]) -> np.ndarray:
        """The sign of each input's effect, for predictions with these `signs` in the columns."""
        return np.concatenate([signs.get(code.name, 0) * code.directions for code in self.columns])

    def outliers(self, table: Table) -> np.ndarray:
        """A mask of the rows of a further batch that have an outlier too large to train on.

        A batch that has drifted as a whole has none.
        """
        return np.any([code.outliers(cells) for code, cells in self.pairs(table)], axis=0)

    def without_ramps(self, table: Table) -> Self:
        """An encoding for a linear model, with the numbers standardised as they are in `table`."""
        codes = [code.without_ramps(cells) for code, cells in self.pairs(table)]
        return self.model_copy(update={"columns": codes, "ramps": False, "dtype": "float64"})

    def column_values(self, table: Table) -> np.ndarray:
        """The inputs for trees: each number as it is, and each category's position or -1."""
        columns = [
            code.encode(cells, "float64", Gaps()).indices
            if isinstance(code, OneHot)
            else code.read(cells)
            for code, cells in self.pairs(table)
        ]
        return np.column_stack(columns).astype(float)
