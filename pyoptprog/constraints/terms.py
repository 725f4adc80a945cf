"""The values of a rule's expressions: polynomials in the targets, and envelopes of those.

Their coefficients may depend on the inputs. The arithmetic that computes them is recorded in the
scope's `Formulas`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.formulas import Constant, Formulas, Value

Token = re.Match[str]
Monomial = tuple[int, ...]
"""The places of the one or two targets in a product, in ascending order."""

MAX_TERMS = 1_000_000
"""The most terms of one rule, once its patterns and envelopes are written out."""
MAX_PIECES = 4096
_MOST_SHOWN = 500


def fail(token: Token, problem: str) -> NoReturn:
    """Raise ValueError, with the rule's text and a mark under `token`."""
    start, stop = token.span()
    first = max(start - _MOST_SHOWN, 0)
    text = token.string[first : start + _MOST_SHOWN]
    shown = re.sub(r"\s", " ", text)
    mark = "^" * min(max(stop - start, 1), _MOST_SHOWN)
    raise ValueError(
        f"in the constraint {text!r}, at character {start + 1}: {problem}\n"
        f"    {shown}\n    {' ' * (start - first)}{mark}"
    )


class Polynomial(NamedTuple):
    """`constant`, plus each monomial of the targets times its weight."""

    weights: dict[Monomial, Value]
    constant: Value


class Envelope(NamedTuple):
    """The largest of its `pieces` if `sign` is 1, and the least if it is -1. With one it is 0."""

    pieces: list[Polynomial]
    sign: int = 0

    @classmethod
    def of(cls, value: Value) -> "Envelope":
        return cls([Polynomial({}, value)])

    @property
    def has_targets(self) -> bool:
        return any(piece.weights for piece in self.pieces)

    @property
    def degree(self) -> int:
        return max((len(term) for piece in self.pieces for term in piece.weights), default=0)

    @property
    def value(self) -> Value:
        """That of an expression without targets, which always has one piece."""
        return self.pieces[0].constant


@dataclass
class Scope:
    """The columns that a rule may name, and the formulas of its coefficients and bounds.

    A rule with `each` is reduced once for each member. `members` then has, for each pattern,
    the column that it stands for. `terms` counts the work so far.
    """

    targets: Columns
    inputs: Columns
    formulas: Formulas
    members: dict[Token, Envelope] | None = None
    terms: int = 0

    def count(self, terms: int, token: Token) -> None:
        self.terms += terms
        if self.terms > MAX_TERMS:
            fail(token, f"written out, this has over {MAX_TERMS:,} terms: state it as a matrix")

    def add(self, first: Envelope, rest: Iterable[tuple[Token, str, Envelope]]) -> Envelope:
        """`first`, with each of the `rest` added or subtracted."""
        pieces, sign = [_copy(piece) for piece in first.pieces], first.sign
        for token, operator, term in rest:
            own_sign = term.sign if operator == "+" else -term.sign
            if sign * own_sign < 0:
                fail(token, f"this adds a largest and a least value of targets, {NOT_CONVEX}")
            sign = sign or own_sign
            if (
                min(len(pieces), len(term.pieces)) > 1
                and len(pieces) * len(term.pieces) > MAX_PIECES
            ):
                fail(token, f"the cases of this sum need over {MAX_PIECES:,} constraints")
            if len(term.pieces) > 1:
                self.count(len(term.pieces) * _size(pieces), token)
            self.count(len(pieces) * _size(term.pieces), token)
            # A sum of envelopes has a piece for each choice of one piece from each.
            pieces = [
                self._add_to(piece if len(term.pieces) == 1 else _copy(piece), operator, other)
                for piece in pieces
                for other in term.pieces
            ]
        return Envelope(pieces, sign)

    def _add_to(self, left: Polynomial, operator: str, right: Polynomial) -> Polynomial:
        """This changes the weights of `left`, so that a long sum takes linear time."""
        apply, weights = self.formulas.apply_to_weight, left.weights
        for term, weight in right.weights.items():
            weights[term] = apply(operator, weights.get(term, 0.0), weight)
        if right.constant == 0 and not isinstance(right.constant, Constant):
            return left
        return Polynomial(weights, self.formulas.apply(operator, left.constant, right.constant))

    def scale(self, term: Envelope, operator: str, factor: Value, token: Token) -> Envelope:
        """`term * factor` or `term / factor`"""
        sign, apply = term.sign, self.formulas.apply_to_weight
        if sign and not isinstance(factor, float):
            fail(
                token,
                "abs, min or max of targets can only be scaled by a number",
            )
        if isinstance(factor, float) and factor < 0:
            sign = -sign
        self.count(_size(term.pieces), token)
        pieces = [
            Polynomial(
                {key: apply(operator, weight, factor) for key, weight in weights.items()},
                0.0 if constant == 0 else self.formulas.apply(operator, constant, factor),
            )
            for weights, constant in term.pieces
        ]
        return Envelope(pieces, sign)

    def multiply(self, left: Envelope, right: Envelope, token: Token) -> Envelope:
        """The product of two expressions that both have targets, multiplied out."""
        if left.sign or right.sign:
            fail(token, "abs, min or max of targets can only be scaled by a number")
        if left.degree + right.degree > 2:
            fail(token, f"this multiplies more than two targets, {DEGREE_TWO}")
        (one,), (other,) = left.pieces, right.pieces
        self.count(len(one.weights) * len(other.weights), token)
        apply = self.formulas.apply_to_weight
        weights: dict[Monomial, Value] = {}
        for first, a in one.weights.items():
            for second, b in other.weights.items():
                term = tuple(sorted(first + second))
                weights[term] = apply("+", weights.get(term, 0.0), apply("*", a, b))
        # With constants c and d, (A + c)(B + d) is A B + (A + c) d + B c.
        parts = (left, other.constant), (Envelope([other._replace(constant=0.0)]), one.constant)
        rest = [(token, "+", self.scale(part, "*", by, token)) for part, by in parts if by != 0]
        return self.add(Envelope([Polynomial(weights, 0.0)]), rest)


NOT_CONVEX = "which would make the allowed region not convex"
DEGREE_TWO = "and a constraint may have at most degree two in the targets"


def _copy(piece: Polynomial) -> Polynomial:
    return Polynomial(dict(piece.weights), piece.constant)


def _size(pieces: list[Polynomial]) -> int:
    return sum(len(piece.weights) or 1 for piece in pieces)
