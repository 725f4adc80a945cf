"""The values of a rule's expressions: affine functions of the targets, and envelopes of those.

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


class Affine(NamedTuple):
    """`Σ weights[j] y[j] + constant`"""

    weights: dict[int, Value]
    constant: Value


class Envelope(NamedTuple):
    """The largest of its `pieces` if `sign` is 1, and the least if it is -1. With one it is 0."""

    pieces: list[Affine]
    sign: int = 0

    @classmethod
    def of(cls, value: Value) -> "Envelope":
        return cls([Affine({}, value)])

    @property
    def has_targets(self) -> bool:
        return any(piece.weights for piece in self.pieces)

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

    def _add_to(self, left: Affine, operator: str, right: Affine) -> Affine:
        """This changes the weights of `left`, so that a long sum takes linear time."""
        apply, weights = self.formulas.apply_to_weight, left.weights
        for target, weight in right.weights.items():
            weights[target] = apply(operator, weights.get(target, 0.0), weight)
        if right.constant == 0 and not isinstance(right.constant, Constant):
            return left
        return Affine(weights, self.formulas.apply(operator, left.constant, right.constant))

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
            Affine(
                {target: apply(operator, weight, factor) for target, weight in weights.items()},
                0.0 if constant == 0 else self.formulas.apply(operator, constant, factor),
            )
            for weights, constant in term.pieces
        ]
        return Envelope(pieces, sign)


NOT_CONVEX = "which would make the allowed region not convex"


def _copy(piece: Affine) -> Affine:
    return Affine(dict(piece.weights), piece.constant)


def _size(pieces: list[Affine]) -> int:
    return sum(len(piece.weights) or 1 for piece in pieces)
