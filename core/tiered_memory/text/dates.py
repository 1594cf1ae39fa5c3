"""The periods that a question names: "on 7 May 2023", "in June", "yesterday", "two weeks ago"."""

import re
from calendar import isleap
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import TypeAlias

from dateutil.relativedelta import relativedelta

from tiered_memory.entry import Entry, to_datetime, to_micros, utc_offset
from tiered_memory.text import english

Period: TypeAlias = tuple[int, int]  # from its first microsecond up to, not including, its end

DAY = 86_400_000_000
_MINUTE = 60_000_000
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_SATURDAY = 5
_MOST_PERIODS = 4

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_WEEKDAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
_COUNTS = "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_ROUGH_COUNTS = {"a": 1, "an": 1, "couple": 2, "few": 3}
_STEPS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}

_MONTH = rf"(?P<month>{_MONTHS}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)(?!\d)"
_UNIT = r"(?P<unit>day|week|month|year)s?\b"
# The most exact form comes first, and takes its words out of the text.
_FORMS = [
    re.compile(rf"(?<![\w-]){form}", re.ASCII)
    for form in (
        rf"{_YEAR}[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?))?(?!\d)",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"(?:in|of|during|(?P<before>last)|this|early|late|mid|since|and)[ -]{_MONTH}",
        rf"{_YEAR}(?![\w-])",
        rf"(?P<count>\d{{1,3}}|{_COUNTS}|{'|'.join(_ROUGH_COUNTS)}) (?:of )?{_UNIT} ago\b",
        rf"(?:last|past) (?P<within>\d{{1,3}}|{_COUNTS}|couple|few) (?:of )?{_UNIT}",
        rf"(?P<which>last|past|previous|this) {_UNIT}",
        rf"(?:last|past|previous|(?P<either_way>on|this)) (?P<weekday>{_WEEKDAYS}|weekend)\b",
        r"(?P<recent>day before yesterday|yesterday|last night|today|this morning)\b",
    )
]
_DAYS_BACK = {"day before yesterday": 2, "yesterday": 1, "last night": 1, "today": 0, "this morning": 0}
# Most messages name no date, and one look is cheaper than trying every form.
_HINT = re.compile(
    r"\d|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|ago|last|past|previous|this)|day\b"
)


@dataclass(frozen=True, slots=True)
class Calendar:
    """Whose days a recall counts in. `clock` is the time now, and `zone` is the one that the caller chose."""

    clock: datetime
    zone: tzinfo | None = None

    def now(self, latest_offset: int = 0) -> datetime:
        """The user's own time. `latest_offset` is that of their newest memory."""
        if self.zone is None and utc_offset(self.clock):
            return self.clock
        return to_datetime(to_micros(self.clock)).astimezone(self.zone or _fixed(latest_offset))

    def day(self, entry: Entry) -> int:
        """The day on which it happened, counted from 1970."""
        offset = entry.offset
        zone = self.zone or (None if offset else self.clock.tzinfo)
        if zone is not None and zone is not UTC:
            with suppress(OverflowError):  # the first and last days of the calendar
                offset = utc_offset(to_datetime(entry.at).astimezone(zone))
        elif zone is self.zone is UTC:
            offset = 0
        return min(max((entry.at + offset * _MINUTE) // DAY, _FIRST_DAY), _LAST_DAY)


def _fixed(offset: int) -> tzinfo:
    return timezone(timedelta(minutes=offset))


def periods(text: str, now: datetime) -> list[Period]:
    """Days begin at midnight in the zone of `now`. A date without a year is the latest that has begun.

    Dates in words are read in English.
    """
    text = text.lower()
    if not _HINT.search(text):
        return []
    today = datetime.combine(now.date(), time(), now.tzinfo)  # steps from it follow the wall clock
    found: list[Period] = []
    for form in _FORMS:
        while len(found) < _MOST_PERIODS and (match := form.search(text)):
            text = f"{text[: match.start()]}|{text[match.end() :]}"
            parts = {name: part for name, part in match.groupdict().items() if part}
            if "either_way" in parts and english.LOOKS_AHEAD.search(text):  # "What should I wear on Friday?"
                continue
            with suppress(ValueError, OverflowError):  # 31 February is no date
                start, end = _period(parts, today)
                found.append((to_micros(start), to_micros(end)))
    return found


def _period(parts: dict[str, str], today: datetime) -> tuple[datetime, datetime]:
    day = _STEPS["day"]
    if "recent" in parts:
        start = today - day * _DAYS_BACK[parts["recent"]]
        return start, start + day
    if name := parts.get("weekday"):
        weekday = _SATURDAY if name == "weekend" else _WEEKDAYS.split("|").index(name)
        back = (today.weekday() - weekday) % 7
        under_way = back <= (name == "weekend")
        if under_way and parts.get("either_way") != "this":
            back += 7
        start = today - day * back
        return start, start + day * (2 if name == "weekend" else 1)
    if "unit" in parts:
        return _relative(parts, today)
    unit = next(unit for unit in ("day", "month", "year") if unit in parts)
    month, number = _month(parts.get("month", "1")), int(parts.get("day", 1))
    if "year" in parts:
        start = today.replace(int(parts["year"]), month, number)
    else:
        # Asked in November, "last November" is a year ago. 29 February may be several.
        year = today.year - ((month + ("before" in parts), number) > (today.month, today.day))
        while (month, number) == (2, 29) and not isleap(year):
            year -= 1
        start = today.replace(year, month, number)
    return start, start + _STEPS[unit]


def _relative(parts: dict[str, str], today: datetime) -> tuple[datetime, datetime]:
    unit, tomorrow = parts["unit"], today + _STEPS["day"]
    step = _STEPS[unit]
    if "count" in parts:  # "two weeks ago" is meant give or take half a week
        then = today - step * _count(parts["count"])
        slack = _STEPS["day"] * ((then + step - then).days // 2)
        return then - slack, then + slack + _STEPS["day"]
    if "within" in parts or parts["which"] == "past":
        return today - step * _count(parts.get("within", "1")), tomorrow
    start = {
        "day": today,
        "week": today - _STEPS["day"] * today.weekday(),
        "month": today.replace(day=1),
        "year": today.replace(month=1, day=1),
    }[unit]
    return (start, tomorrow) if parts["which"] == "this" else (start - step, start)


def _month(name: str) -> int:
    return int(name) if name.isdigit() else [month[:3] for month in _MONTHS.split("|")].index(name[:3]) + 1


def _count(word: str) -> int:
    return int(word) if word.isdigit() else _ROUGH_COUNTS.get(word) or _COUNTS.split("|").index(word)
