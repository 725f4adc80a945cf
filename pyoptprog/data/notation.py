"""How numbers, durations and dates are written in cells, and how to tell them from words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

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
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", group: None, "'": None, "’": None, "−": "-"})
    for mark, group in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_ONE_GROUP = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_AMOUNT = re.compile(r"[-+−]?([(<>~$€£¥]?)\s?[-+−]?\d[\d.,'’\s]*(\D{0,8})")
_DURATION = re.compile(r"(?=.)(?:(-?\d+) days?,? ?\+?)?(?:(-?)(\d+):(\d\d):(\d\d(?:\.\d+)?))?")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_TIME = r"(?:,?[ T](?P<hour>\d\d?)(?P<rest>\S*?) ?(?P<half>[AP]M)?(?: UTC| (?P<zone>[-+][\d:]+))?)?"
_DATES = [
    re.compile(pattern + _TIME, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-./](?P<month>\d\d?)[-./](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)(?:\.|st|nd|rd|th)?[- /]{_MONTH},?[- /](?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH} (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})",
    )
]
_ANY_DATE = re.compile(
    r"(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{4})([ T].*)?"
)


@dataclass(frozen=True)
class Notation:
    """A decimal mark, and the marks of which it is not known what they mean in 1,234 or 1.234."""

    decimal: str = "."
    doubtful: str = ","

    @classmethod
    def infer(cls, columns: Iterable[pa.Array], doubtful: str = ",") -> "Notation":
        """Take the mark from all the cells that are numbers in one notation only."""
        lead = 0
        for texts in columns:
            for mark, vote in (".", 1), (",", -1):
                numbers = pc.match_substring_regex(texts, f"^{_NUMBER[mark].pattern}$")
                lead += vote * (pc.sum(numbers).as_py() or 0)
        return cls("." if lead > 0 else ",", "") if lead else cls(".", doubtful)

    def number(self, text: str) -> float:
        """The number that `text` spells, or NaN."""
        if _NUMBER[self.decimal].fullmatch(text):
            return float("".join(text.translate(_TO_PYTHON[self.decimal]).split()))
        return float(text) if _INFINITY.fullmatch(text) else math.nan

    def cast(self, texts: pa.Array) -> pa.Array | None:
        """A whole column at once, if `number` would find only finite, plain numbers in it."""
        dots_mislead = self.decimal == "," or "." in self.doubtful
        if dots_mislead and pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        plain = pc.replace_substring(texts, ",", ".") if self.decimal == "," else texts
        try:
            numbers = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        return numbers if pc.all(pc.is_finite(numbers)).as_py() else None

    def in_doubt(self, text: str) -> bool:
        """Whether the mark in `text` could be a decimal mark or a thousands mark."""
        match = _ONE_GROUP.fullmatch(text)
        return match is not None and match[1] in self.doubtful


def seconds(text: str) -> float:
    """The seconds in a duration or a time of day, like 1:30:00 or 2 days 01:30:00, or NaN."""
    if not (match := _DURATION.fullmatch(text)):
        return math.nan
    whole_days, hours, minutes, rest = (float(match[group] or 0) for group in (1, 3, 4, 5))
    return 86_400 * whole_days + (-1 if match[2] else 1) * (3600 * hours + 60 * minutes + rest)


def days(text: str) -> float:
    """The days since 1970 of a date whose month is clear, in UTC unless it has a zone, or NaN."""
    if match := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None):
        year, month, day, hour = match.group("year", "month", "day", "hour")
        # Two digits mean 1969 to 2068, as in POSIX.
        year = year if len(year) == 4 else 1969 + (int(year) - 69) % 100
        month = month if month.isdigit() else _MONTHS.index(month.casefold()) + 1
        hour = int(hour) % 12 + 12 * (match["half"].upper() == "PM") if match["half"] else hour
        text = f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}"
        text += (match["rest"] or "") + (match["zone"] or "")
    elif not re.match(r"\d{4}-\d\d-\d\d", text):
        return math.nan
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def resembles_date(text: str) -> bool:
    """Whether `text` is a date in some common notation."""
    return any(pattern.fullmatch(text) for pattern in (_ANY_DATE, *_DATES))


def resemble_numbers(texts: Sequence[str]) -> list[bool]:
    """Which of these distinct texts are numbers, durations, or amounts in a shared unit."""
    matches = [_AMOUNT.fullmatch(text) for text in texts]
    units = [match and (match[1] + match[2]).strip() for match in matches]
    # "12 kg" among many other "kg" is an amount. "1st", "2nd" and "3rd" are names.
    counts = Counter(unit for unit in units if unit)
    shared = {unit for unit, count in counts.items() if count >= max(4, counts.total() / 2)}
    patterns = (*_NUMBER.values(), _DURATION)
    return [
        unit in shared or any(pattern.fullmatch(text) for pattern in patterns)
        for text, unit in zip(texts, units, strict=True)
    ]
