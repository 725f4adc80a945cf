"""How numbers and dates are written in cells, and how to tell them from words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

# Among numbers these mean "no value". Among words they are words: "NA" is also Namibia.
NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})

_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}\s'’]\d{{3}})+)([{mark}]\d*)?"
        r"([eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", group: None, "'": None, "’": None, "−": "-"})
    for mark, group in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_ONE_GROUP = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_AMOUNT = re.compile(r"[-+−]?([(<>~$€£¥]?)\s?[-+−]?\d[\d.,'’\s]*(\D{0,8})")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OTHER_DATE = re.compile(
    r"(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{4})([ T].*)?"
)


@dataclass(frozen=True)
class Notation:
    """A decimal mark, and the marks of which it is not known what they mean in 1,234 or 1.234."""

    decimal: str = "."
    doubtful: str = ","

    @classmethod
    def infer(cls, texts: Iterable[str], doubtful: str = ",") -> "Notation":
        """Take the mark from those of `texts` that are numbers in one notation only."""
        votes = Counter(
            marks[0]
            for text in texts
            if ("." in text or "," in text)
            and len(marks := [mark for mark in ".," if _NUMBER[mark].fullmatch(text)]) == 1
        )
        return cls(max(".,", key=votes.__getitem__), "") if votes else cls(".", doubtful)

    def number(self, text: str) -> float:
        """The number that `text` spells, or NaN."""
        if _NUMBER[self.decimal].fullmatch(text):
            return float("".join(text.translate(_TO_PYTHON[self.decimal]).split()))
        return float(text) if _INFINITY.fullmatch(text) else math.nan

    def in_doubt(self, text: str) -> bool:
        """Whether the mark in `text` could be a decimal mark or a thousands mark."""
        match = _ONE_GROUP.fullmatch(text)
        return match is not None and match[1] in self.doubtful


def days(text: str) -> float:
    """The days since 1970 of an ISO date, which is in UTC unless it says otherwise, or NaN."""
    if not _ISO_DATE.match(text):
        return math.nan
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def resembles_date(text: str) -> bool:
    """Whether `text` is a date in some common notation."""
    return _OTHER_DATE.fullmatch(text) is not None


def resemble_numbers(texts: Sequence[str]) -> list[bool]:
    """Which of these distinct texts are numbers in some notation, or amounts in a shared unit."""
    matches = [_AMOUNT.fullmatch(text) for text in texts]
    units = [match and (match[1] + match[2]).strip() for match in matches]
    # "12 kg" among many other "kg" is an amount. "1st", "2nd" and "3rd" are names.
    counts = Counter(unit for unit in units if unit)
    shared = {unit for unit, count in counts.items() if count >= max(4, counts.total() / 2)}
    return [
        unit in shared or any(pattern.fullmatch(text) for pattern in _NUMBER.values())
        for text, unit in zip(texts, units, strict=True)
    ]
