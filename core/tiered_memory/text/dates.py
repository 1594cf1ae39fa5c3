"""The periods that a request names, and the day on which a temporary fact ends.

A date comes as its parts, each under one of the letters that `date_words` explains.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from math import inf
from typing import TypeAlias

from dateutil.relativedelta import relativedelta

from tiered_memory.entry import Entry, to_datetime, to_micros, utc_offset
from tiered_memory.text import english
from tiered_memory.text.date_words import Parts, dates_in

Period: TypeAlias = tuple[int, int]  # from its first microsecond up to, not including, its end

DAY = 86_400_000_000
_MINUTE = 60_000_000
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_MOST_PERIODS = 4
_STEPS = [relativedelta(days=1), relativedelta(weeks=1), relativedelta(months=1), relativedelta(years=1)]


@dataclass(frozen=True, slots=True)
class Calendar:
    """Whose days a recall counts in. `clock` is the time now, and `zone` is the one that the caller chose."""

    clock: datetime
    zone: tzinfo | None = None

    def now(self, latest_offset: int = 0) -> datetime:
        """The user's own time. `latest_offset` is that of their newest memory."""
        if self.zone is None and utc_offset(self.clock):
            return self.clock
        zone = self.zone or timezone(timedelta(minutes=latest_offset))
        return to_datetime(to_micros(self.clock)).astimezone(zone)

    def today(self, latest_offset: int = 0) -> int:
        return (self.now(latest_offset).date() - date(1970, 1, 1)).days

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


def periods(text: str, now: datetime) -> list[Period]:
    """Days begin at midnight in the zone of `now`. A date without a year is the latest that has begun."""
    today, found = datetime.combine(now.date(), time(), now.tzinfo), []  # steps from it follow the wall clock
    dates = list(dates_in(text, thorough=False))
    looks_ahead = dates and english.LOOKS_AHEAD.search(text.lower())
    for language, parts in dates:
        has, step = parts.keys(), parts.get("L")
        if "W" in has and step != -1 and not has >= {"L", "U"}:  # only in English can we tell which Friday
            is_date = language == "en" and has & {"i", "L"} and not ("T" in has or looks_ahead)
        else:  # alone, a month may be a name and a year a number
            is_date = has & set("yncLij") if "M" in has else has & {"L", "A"} or has >= {"y", "i"}
        is_over = "W" in has and step is None  # asked on a Sunday, "on Sunday" is a week ago
        if is_date and step != 1 and (spans := [s for s in _spans(parts, today) if s[is_over] <= today]):
            start, end = spans[-1]
            end = min(end, today + _STEPS[0]) if step == 0 and "U" in has else end
            found.append((to_micros(start), to_micros(end)))
    return list(dict.fromkeys(found))[:_MOST_PERIODS]


def end_of(text: str, said_at: datetime, about_days: float) -> datetime | None:
    """The midnight that ends a temporary fact, if its words give a time that is near enough to the guess."""
    today, found = datetime.combine(said_at.date(), time(), said_at.tzinfo), []
    for _, parts in dates_in(text, thorough=True):
        has, step = parts.keys(), parts.get("L", 0)
        is_date = has & set("ijFTLWz") or has >= {"M", "n"}
        if not is_date or "A" in has or step < 0 or ("N" in has and "T" not in has):
            continue
        # "On Saturday" and "today" may say when it began, so they must agree well with the guess.
        is_vague = not (has & set("TFM") or step or ("L" in has and parts.get("U") != 0))
        low, high = (0.55, 4) if is_vague else (0.1, 10)
        # "Friday" is within a week, and a "3 March" that is eleven months off has just gone.
        reach = 7 * (1 + step) if "W" in has else 270 if "M" in has and not has & set("TLy") else inf
        for start, end in _spans(parts, today):
            ratio = ((end - said_at) / timedelta(days=1) + 1) / (max(about_days, 0) + 1)
            if end > said_at and (start - today).days <= reach and low <= ratio <= high:
                found.append(("T" not in has, is_vague, max(ratio, 1 / ratio), end))
    return min(found)[-1] if found else None


def _spans(parts: Parts, today: datetime) -> list[tuple[datetime, datetime]]:
    """Each period that the parts could mean, earliest first."""
    has, step, unit, day = parts.keys(), parts.get("L"), _STEPS[parts.get("U", 0)], _STEPS[0]
    number = parts.get("n", parts.get("c"))
    with suppress(ValueError, OverflowError):  # a 13th month, or beyond the calendar
        firsts = [today, today - day * today.weekday(), today.replace(day=1), today.replace(month=1, day=1)]
        first = firsts[parts.get("U", 0)] + unit * (step or 0)
        if "W" in has:
            starts = [firsts[1] + day * (parts["W"] - 1 + 7 * weeks) for weeks in range(-2, 3)]
            spans = [(start, start + day * (1 + ("E" in has))) for start in starts]
        elif has & {"M", "y"}:
            length = day if number else _STEPS[2 if "M" in has else 3]
            years = [parts["y"]] if "y" in has else range(today.year - 8, today.year + 2)  # for 29 February
            starts = [today.replace(y, parts.get("M", 1), 1) + day * ((number or 1) - 1) for y in years]
            spans = [(start, start + length) for start in starts if number in (None, start.day)]
        elif number and not has & {"U", "A", "L"} and ("T" in has or "d" not in has):  # "until the 14th"
            starts = [firsts[2] + _STEPS[2] * months + day * (number - 1) for months in range(3)]
            return [(start, start + day) for start in starts if start.day == number and start >= today][:1]
        elif step is not None and not number and "P" not in has:
            return [(first, first + unit)]
        elif not (count := number or parts.get("k", int("P" in has))):
            return []
        elif "A" in has:  # "two weeks ago" is meant give or take half a week
            then = today - unit * count
            slack = day * ((then + unit - then).days // 2)
            return [(then - slack, then + slack + day)]
        else:  # "the last 3 days", or "for 3 days"
            first, last = (today - unit * count, today) if step == -1 else (today, today + unit * count)
            return [(first, last + day)]
        if step is not None and "U" in has:  # "Friday next week", "June last year"
            return [span for span in spans if first <= span[0] < first + unit]
        return [span for span in spans if not step or (span[1] <= today if step < 0 else span[0] > today)]
    return []
