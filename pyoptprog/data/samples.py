"""The inputs of some samples, in the one form that estimators and constraints read."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pyoptprog.data.encode.gaps import Gaps
from pyoptprog.data.encode.matrices import Matrix, expanded
from pyoptprog.engines.arrays import Inputs, check_inputs
from pyoptprog.names import locate

# These need pandas, which takes long to import. A model of arrays does without it.
if TYPE_CHECKING:
    from pyoptprog.data.encode.encoding import TableEncoding
    from pyoptprog.data.read.table import Table


@dataclass(frozen=True)
class Samples:
    """The matrix `X`, with a row for each sample, and where it came from.

    A table's samples have the `encoding` that made `X`, and the `gaps` that it met. They keep the
    raw `table` if constraints may read it, and a `digest` of its cells if they are to train on.
    Other samples have the matrix as it was `given`, whose types tell its rounding error. Samples
    that stand in for others of an unseen size keep the `original` ones, which constraints read.
    """

    X: Matrix
    encoding: "TableEncoding | None" = None
    table: "Table | None" = None
    gaps: Gaps = field(default_factory=Gaps)
    digest: str | None = None
    given: Any = None
    original: "Samples | None" = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def ramps(self) -> bool:
        """Whether `X` encodes a table with ramps."""
        return self.encoding is not None and self.encoding.ramps

    def __getitem__(self, rows: slice | np.ndarray) -> "Samples":
        table = None if self.table is None else self.table.take(rows)
        taken = replace(self, X=self.X[rows], table=table, gaps=Gaps(), digest=None)
        return replace(taken, original=self.original[rows]) if self.original else taken

    def matrix(self) -> Inputs:
        """`X` as an engine takes it. A matrix that was given has been checked already."""
        return self.X if self.encoding is None else check_inputs(expanded(self.X))

    def raw_numbers(self, names: list[str]) -> tuple[np.ndarray, list[Any]]:
        """The table's columns of these names as a matrix of numbers, and their original types."""
        if self.table is None:
            raise ValueError("the constraints read raw columns: pass the table, not its encoding")
        numbers = self.table.numbers(names, self.encoding.missing if self.encoding else ())
        return numbers, [self.table.dtypes[at] for at in locate(names, self.table.names)]


def encode_table(encoding: "TableEncoding", table: "Table", digest: bool = False) -> Samples:
    """The samples of `table`. With `digest`, the cells that are read are also hashed."""
    hashed = hashlib.sha256() if digest else None
    X, gaps = encoding.encode(table, dense=False, digest=hashed)
    return Samples(X, encoding, table, gaps, hashed.hexdigest() if hashed else None)
