"""How dates and periods are written in cells, and the days since 1970 that they stand for."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal

import pandas as pd

Order = Literal["day first", "month first"]
"""Which number comes first in a date that ends with its year, such as 01/02/2024."""

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"\d\d?(\.|st|nd|rd|th)?"
_CLEAR_DATE = re.compile(
    rf"(\d{{4}}[-./](0?[1-9]|1[0-2])[-./]\d\d?|{_DAY}[- /]{_MONTH},?[- /](\d\d){{1,2}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})(,?[ T]\d[\d:.]*( ?[AP]M)?( ?(Z|UTC|[-+][\d:]+))?)?",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"(\d\d?)[-./](\d\d?)[-./](\d{4})(,?[ T].*)?")
# A day in any common notation, whether or not it is clear which number is the month.
ANY_DATE = re.compile(
    rf"(\d{{4}}[-./]\d\d?[-./]\d\d?|\d\d?/\d\d?/\d\d|\d\d?[- ][^\W\d]{{3,9}}[- ]\d{{4}})([ T].*)?"
    rf"|{_YEAR_LAST.pattern}|(?i:{_CLEAR_DATE.pattern})"
)

# Codes such as 4711-03 look like months too, so a period's year lies from 1600 to 2199.
_YEAR = r"(?P<year>(1[6-9]|2[01])\d\d)"
_NUMBERED_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
_MONTH_NAME = (
    r"(?P<name>jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}([-/]|[- ]?M){_NUMBERED_MONTH}",
        rf"{_NUMBERED_MONTH}[-/]{_YEAR}",
        rf"{_YEAR}[- /]{_MONTH_NAME}",
        rf"{_MONTH_NAME},?[- /]{_YEAR}",
        rf"{_YEAR}[- /]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[- /]?{_YEAR}",
        rf"{_YEAR}[- ]?W(?P<week>\d\d?)(-(?P<weekday>[1-7]))?",
        # This is how pandas writes a week.
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",
    )
]


def days(text: str, order: Order | None = None) -> float:
    """The days since 1970 of a date, or of the start of a period, and NaN for any other text.

    A date is in UTC unless it has a zone. One like 01/02/2024 is read only in a given `order`.
    """
    if order and (match := _YEAR_LAST.fullmatch(text)):
        day, month = match.group(1, 2) if order == "day first" else match.group(2, 1)
        text = f"{match[3]}/{month}/{day}{match[4] or ''}"
    try:
        if re.match(r"\d{4}-\d\d-\d\d(?!/|.*[AaPpUu])", text):
            moment = datetime.fromisoformat(text)
        elif _CLEAR_DATE.fullmatch(text):
            moment = pd.Timestamp(text).to_pydatetime(warn=False)
        elif period := match_period(text):
            moment = _start(period.groupdict())
        else:
            return math.nan
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def find_order(texts: Iterable[str]) -> Order | None:
    """The order that a number above 12 shows, or None if the texts show neither order or both."""
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    day_first = any(int(match[1]) > 12 for match in matches)
    month_first = any(int(match[2]) > 12 for match in matches)
    if day_first == month_first:
        return None
    return "day first" if day_first else "month first"


def resemble_dates(texts: Sequence[str]) -> list[bool]:
    """Which of a column's distinct texts are dates or periods, whether or not they can be read."""
    # Among the seasons 2011-12 and 2012-13, the first is no December.
    pairs = [(int(t[:4]), int(t[5:])) for t in texts if re.fullmatch(r"\d{4}[-/]\d\d", t)]
    seasons = len(pairs) > 1 and all((year + 1) % 100 == end for year, end in pairs)
    return [bool(ANY_DATE.fullmatch(t) or (not seasons and match_period(t))) for t in texts]


def match_period(text: str) -> re.Match[str] | None:
    """The parts of `text`, if it names a week, a month or a quarter of some year."""
    return next(filter(None, (pattern.fullmatch(text) for pattern in _PERIODS)), None)


def _start(parts: dict[str, str]) -> datetime:
    """The first day of the period that has these named parts. Weeks are those of ISO 8601."""
    year = int(parts["year"])
    if "week" in parts:
        return datetime.fromisocalendar(year, int(parts["week"]), int(parts["weekday"] or 1))
    if "quarter" in parts:
        return datetime(year, 3 * int(parts["quarter"]) - 2, 1)
    if "name" in parts:
        return datetime(year, _MONTHS.index(parts["name"][:3].lower()) + 1, 1)
    return datetime(year, int(parts["month"]), int(parts.get("day", 1)))
