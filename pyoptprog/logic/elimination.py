"""The order in which a query's program is minimised, one variable at a time.

The program and each step are in `julia/src/logic/elimination.jl`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from pyoptprog import runtime
from pyoptprog.logic.syntax import Atom

# The most costs that one call computes, which bounds its memory and the time of each step.
CALL_CELLS = 2**21
MAX_TABLE_CELLS = 2**26


class CostTable(NamedTuple):
    """The least cost of some eliminated variables, with an axis for each of `variables`."""

    variables: tuple[str, ...]
    costs: np.ndarray


Term = Atom | CostTable


@dataclass
class QueryProgram:
    """The program of a query, whose `given` variables are fixed at objects' numbers."""

    parameters: list[np.ndarray]
    arities: Mapping[str, int]
    given: Mapping[str, int]

    def least_costs(self, atoms: Sequence[Atom], find: str, ceiling: float) -> np.ndarray:
        """The minimum with `find` fixed at each object. One above `ceiling` may be overstated."""
        terms: list[Term] = list(atoms)
        while others := {name for term in terms for name in self._free(term)} - {find}:
            variable = min(sorted(others), key=lambda name: self._effort(name, terms))
            bucket = [term for term in terms if variable in term.variables]
            terms = [term for term in terms if variable not in term.variables]
            terms.append(self._eliminate(variable, bucket, ceiling))
        costs = self._sum(terms, {find: self._objects}, eliminate=False)
        if find in self.given:
            costs[self._objects != self.given[find]] = np.inf
        return costs

    @property
    def _objects(self) -> np.ndarray:
        return np.arange(len(self.parameters[0]))

    def _free(self, term: Term) -> set[str]:
        return set(term.variables).difference(self.given)

    def _neighbours(self, variable: str, terms: Sequence[Term]) -> list[str]:
        scopes = (self._free(term) for term in terms if variable in term.variables)
        return sorted(set().union(*scopes) - {variable})

    def _effort(self, variable: str, terms: Sequence[Term]) -> tuple[int, bool]:
        """The key that orders variables: by table size, then those with a term of their own."""
        narrowed = any(self._free(term) == {variable} for term in terms)
        return len(self._neighbours(variable, terms)), not narrowed

    def _eliminate(self, variable: str, bucket: list[Term], ceiling: float) -> CostTable:
        """Minimise the sum of `bucket`, which has every term with `variable`, over it."""
        objects, neighbours = self._objects, self._neighbours(variable, bucket)
        shape = (len(objects),) * len(neighbours)
        if len(objects) ** len(neighbours) > MAX_TABLE_CELLS:
            raise ValueError(
                f"this query ties {len(neighbours) + 1} variables together, too many for "
                f"{len(objects)} objects: give one of them, or split the query"
            )
        if not neighbours:
            return CostTable((), self._sum(bucket, {variable: objects}, eliminate=True))
        # No cost is negative, so an object that exceeds the ceiling by itself is in no answer.
        own = [term for term in bucket if self._free(term) == {variable}]
        candidates = objects[self._sum(own, {variable: objects}, eliminate=False) <= ceiling]
        costs = np.full(shape, np.inf)
        if len(candidates):
            depth = max(len(candidates), self.parameters[0].shape[1])
            for block in _blocks(shape, CALL_CELLS // depth):
                parts = {name: objects[part] for name, part in zip(neighbours, block, strict=True)}
                costs[block] = self._sum(bucket, {variable: candidates} | parts, eliminate=True)
        return CostTable(tuple(neighbours), costs)

    def _sum(
        self, terms: Sequence[Term], domains: dict[str, np.ndarray], *, eliminate: bool
    ) -> np.ndarray:
        """Add `terms` over the grid of `domains`. To `eliminate`, minimise over the first axis."""
        axis = {name: number for number, name in enumerate(domains, start=1)}
        atoms, tables = [], []
        for term in terms:
            names = term.variables
            if isinstance(term, Atom):
                axes = [0 if name in self.given else axis[name] for name in names]
                objects = [self.given.get(name, 0) for name in names]
                predicate = list(self.arities).index(term.predicate)
                atoms.append([predicate, _integers(axes), _integers(objects)])
            else:
                axes = [axis[name] for name in names]
                costs = term.costs[np.ix_(*(domains[name] for name in names))]
                tables.append([_integers(axes), costs.transpose(np.argsort(axes)).ravel("F")])
        arities = _integers(list(self.arities.values()))
        grid = list(domains.values())
        flat = runtime.call(
            "Logic.least_costs", self.parameters, arities, atoms, tables, grid, eliminate
        )
        return flat.reshape([len(domain) for domain in grid[eliminate:]], order="F")


def _blocks(shape: tuple[int, ...], cells: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cover an array of `shape`, each with one cell or more, and at most `cells`."""
    axes = []
    for length in shape:
        width = min(max(cells, 1), length)
        axes.append([slice(start, start + width) for start in range(0, length, width)])
        cells //= width
    return product(*axes)


def _integers(values: list[int]) -> np.ndarray:
    return np.array(values, dtype=np.int64)
