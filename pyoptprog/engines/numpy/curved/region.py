"""Each sample's constraints of degree two: their values, tangents and curvature at a point."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.rounding_errors import BoundErrors
from pyoptprog.engines.numpy.feasibility import Normalised, normalised
from pyoptprog.engines.numpy.newton import EPS

NEARLY_FEASIBLE = 1e-6
"""A constraint that is missed by this share of its terms is left to its tangent."""


class Values(NamedTuple):
    """The constraints' values `c` at some points, their rounding `errors` and their Jacobian."""

    c: np.ndarray
    errors: np.ndarray
    jacobian: np.ndarray


class _Terms:
    """Term `k` of constraint `rows[k]` is its coefficient times `u[first[k]] * u[second[k]]`.

    `u` is `y + origin`, followed by a 1 that serves as the second factor of a linear term.
    """

    def __init__(self, compiled: CompiledConstraints, variables: int) -> None:
        matrix, outputs = compiled.matrix, len(compiled.mean)
        linear = np.c_[np.arange(outputs), np.full(outputs, variables)]
        self.first, self.second = np.r_[linear, compiled.products][matrix.indices].T
        self.rows = np.repeat(np.arange(len(compiled)), np.diff(matrix.indptr))
        self.is_product = self.second < variables
        self.curved = compiled.curved
        self.origin = np.r_[compiled.origin, np.zeros(variables - outputs)]
        self.rounding = (4 + np.sqrt(np.diff(matrix.indptr))) * EPS

    def by_constraint(self, values: np.ndarray) -> np.ndarray:
        return _sum_at(self.rows, len(self.curved), values)


@dataclass(frozen=True)
class Curved:
    """`lower <= c(y) <= upper` for each sample, in the stated units."""

    terms: _Terms
    coefficients: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    lower_error: np.ndarray
    upper_error: np.ndarray

    @classmethod
    def of(cls, regions: Regions, variables: int) -> Self:
        compiled, bounds = regions.compiled, regions.bounds()
        coefficients = np.tile(compiled.scaled.data, (len(regions), 1))
        coefficients[:, compiled.varying] *= bounds.coefficients
        terms = _Terms(compiled, variables)
        return cls(terms, coefficients, bounds.lower, bounds.upper, *regions.errors())

    def __getitem__(self, samples: np.ndarray) -> Self:
        arrays = {name: array[samples] for name, array in vars(self).items() if name != "terms"}
        return replace(self, **arrays)

    def without_products(self) -> Self:
        """The linear constraints alone. A curved one stays only if its own bounds conflict."""
        free = self.terms.curved & (self.lower - self.upper <= self.lower_error + self.upper_error)
        lower, upper = np.where(free, -np.inf, self.lower), np.where(free, np.inf, self.upper)
        return replace(self, lower=lower, upper=upper)

    def widened(self, radius: float) -> Self:
        """Each curved inequality moved out by as much as its products change over this distance."""
        gap = radius**2 * self.bends() * (self.lower < self.upper)
        return replace(self, lower=self.lower - gap, upper=self.upper + gap)

    def bends(self) -> np.ndarray:
        """For each constraint, the sum of the sizes of its products' coefficients."""
        return self.terms.by_constraint(abs(self.coefficients) * self.terms.is_product)

    def at(self, y: np.ndarray) -> Values:
        terms, (count, n) = self.terms, y.shape
        u = np.c_[y + terms.origin, np.ones(count)]
        # A variable inherits the rounding of the two parts that it is the sum of.
        parts = np.c_[abs(y) + abs(terms.origin) + 1e-16, np.zeros(count)]
        left, right = u[:, terms.first], u[:, terms.second]
        left_parts, right_parts = parts[:, terms.first], parts[:, terms.second]
        sizes = abs(left) * right_parts + abs(right) * left_parts
        sizes += terms.is_product * EPS * (1 + left_parts) * (1 + right_parts)
        places = np.r_[terms.first, terms.second] + (n + 1) * np.tile(terms.rows, 2)
        slopes = np.c_[self.coefficients * right, self.coefficients * left]
        jacobian = _sum_at(places, len(terms.curved) * (n + 1), slopes)
        return Values(
            terms.by_constraint(self.coefficients * left * right),
            terms.rounding * terms.by_constraint(abs(self.coefficients) * sizes),
            jacobian.reshape(count, len(terms.curved), n + 1)[..., :n],
        )

    def slacks(self, c: np.ndarray) -> np.ndarray:
        """How far each value is inside its upper bound, and then inside its lower one."""
        return np.stack([self.upper - c, c - self.lower])

    def excess(self, c: np.ndarray) -> np.ndarray:
        """How far each value is above its upper bound, or if negative below its lower one."""
        return np.maximum(c - self.upper, 0) + np.minimum(c - self.lower, 0)

    def is_clearly_outside(self, y: np.ndarray) -> np.ndarray:
        c, errors, _ = self.at(y)
        missed = abs(self.excess(c)) > NEARLY_FEASIBLE * errors / self.terms.rounding
        return (missed & self.terms.curved).any(axis=1)

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """`Σ weights[i] ∇²c[i]`"""
        terms, size = self.terms, len(self.terms.origin) + 1
        entries = self.coefficients * weights[:, terms.rows]
        half = _sum_at(terms.first * size + terms.second, size**2, entries)
        half = half.reshape(-1, size, size)[:, :-1, :-1]
        return half + half.mT

    def tangents(self, y: np.ndarray, margin: float = 0) -> Normalised:
        """The linearised regions. A curved inequality loses `margin` times its rounding error."""
        terms, values = self.terms, self.at(y)
        errors = terms.curved * values.errors
        kept = np.clip((self.upper - self.lower) / 4, 0, margin * errors)
        u = np.c_[y + terms.origin, np.zeros(len(y))]
        # The Jacobian times `u` counts each product twice.
        twice = terms.by_constraint(self.coefficients * u[:, terms.first] * u[:, terms.second])
        lower, upper = self.lower + kept + twice, self.upper - kept + twice
        both = BoundErrors(self.lower_error + errors, self.upper_error + errors)
        return normalised(values.jacobian, lower, upper, both, terms.origin)

    def is_convex(self) -> np.ndarray:
        """Whether each side of each of a sample's constraints is convex."""
        convex = np.ones(len(self.lower), bool)
        for row in np.flatnonzero(self.terms.curved):
            own = self[convex]
            Q = own.curvature(np.tile(np.arange(own.lower.shape[1]) == row, (len(own.lower), 1)))
            # With a diagonal of one, variables in other units cannot hide a negative curvature.
            roots = np.sqrt(abs(np.einsum("sii->si", Q)) + 1e-300)
            values = np.linalg.eigvalsh(np.clip(Q / roots[:, None] / roots[..., None], -2, 2))
            above = (own.upper[:, row] == np.inf) | (values[:, 0] >= -64 * EPS)
            below = (own.lower[:, row] == -np.inf) | (values[:, -1] <= 64 * EPS)
            convex[convex] = above & below
        return convex


def _sum_at(places: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
    """For each sample, an array of this `size` to whose `places` its `values` have been added."""
    count = len(places)
    return values @ sparse.csr_array((np.ones(count), places, np.arange(count + 1)), (count, size))
