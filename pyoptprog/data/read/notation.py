"""How numbers and durations are written in cells, and how to tell them from words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Among numbers these mean "no value". Among words they are words: "NA" is also Namibia.
NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})

# Arrow reads these two patterns too, and it has no look-ahead and no Unicode in \s.
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?((\d+|[1-9]\d?\d?([{group}\s'’{chr(0xA0)}{chr(0x202F)}]\d{{3}})+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_AMOUNT = re.compile(r"[-+−]?([(<>~$€£¥]?)\s?[-+−]?\d[\d.,'’\s]*(\D{0,8})")
_DURATION = re.compile(r"(?=.)(?:(-?\d+) days?,? ?\+?)?(?:(-?)(\d+):(\d\d):(\d\d(?:\.\d+)?))?")


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers.

    `ambiguous` has the marks that could be decimal or thousands marks in 1,234 or 1.234.
    """

    decimal: str = "."
    ambiguous: str = ","

    def inferred(self, columns: Iterable[pa.Array]) -> "Notation":
        """The notation that most cells show, or this one if no cell tells the two marks apart."""
        votes = np.zeros(2, int)
        for texts in columns:
            texts = texts.filter(pc.invert(_absent(texts)))
            dots, commas = (
                np.asarray(pc.match_substring_regex(texts, f"^{pattern.pattern}$"), bool)
                for pattern in _NUMBER.values()
            )
            # A "3.5" among remarks says nothing of how the file writes numbers.
            if 2 * (dots | commas).sum() >= len(texts):
                votes += (dots > commas).sum(), (commas > dots).sum()
        return Notation(".,"[votes.argmax()], "") if votes.any() else self

    def number(self, text: str) -> float:
        """The number that `text` spells, or NaN."""
        if _NUMBER[self.decimal].fullmatch(text):
            digits = re.sub(rf"[^-+\deE{self.decimal}]", "", text.replace("−", "-"))
            return float(digits.replace(",", "."))
        return float(text) if re.fullmatch(r"(?i)[-+]?inf(inity)?", text) else math.nan

    def cast(self, texts: pa.Array, missing: Sequence[str]) -> np.ndarray | None:
        """Convert a whole column at once, or return None unless it holds only ordinary numbers."""
        texts = pc.if_else(_absent(texts, missing), None, texts)
        misleading = self.ambiguous + ".,".replace(self.decimal, "")
        if any(pc.any(pc.match_substring(texts, mark)).as_py() for mark in misleading):
            return None
        try:
            numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        return np.asarray(numbers) if pc.all(pc.is_finite(numbers)).as_py() else None

    def is_ambiguous(self, text: str) -> bool:
        """Whether the mark in `text` could be a decimal mark or a thousands mark."""
        match = re.fullmatch(r"[-+−]?[1-9]\d?\d?([.,])\d{3}", text)
        return match is not None and match[1] in self.ambiguous


def _absent(texts: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    return pc.is_in(texts, pa.array([None, *missing, *NO_NUMBER, "NA", "N/A", "NaN", "NULL"]))


def seconds(text: str) -> float:
    """The seconds in a duration or a time of day, like 1:30:00 or 2 days 01:30:00, or NaN."""
    if not (match := _DURATION.fullmatch(text)):
        return math.nan
    whole_days, hours, minutes, rest = (float(match[group] or 0) for group in (1, 3, 4, 5))
    return 86_400 * whole_days + (-1 if match[2] else 1) * (3600 * hours + 60 * minutes + rest)


def resemble_numbers(texts: Sequence[str]) -> list[bool]:
    """Which of these distinct texts are numbers, durations, or amounts in a shared unit."""
    matches = [_AMOUNT.fullmatch(text) for text in texts]
    units = [match and (match[1] + match[2]).strip() for match in matches]
    # "12 kg" among many other "kg" is an amount. "1st", "2nd" and "3rd" are names.
    counts = Counter(unit for unit in units if unit)
    shared = {unit for unit, count in counts.items() if count >= max(4, counts.total() / 2)}
    patterns = (*_NUMBER.values(), re.compile(f"(?=.*:){_DURATION.pattern}"))
    return [
        unit in shared or any(pattern.fullmatch(text) for pattern in patterns)
        for text, unit in zip(texts, units, strict=True)
    ]


def is_qualified_number(text: str) -> bool:
    """Whether `text` is a number with a unit or a mark, as <5, 3* and 12 kg are. 12B is a code."""
    return bool(_AMOUNT.fullmatch(text)) and not re.fullmatch(r"\d+[A-Z]+", text)
