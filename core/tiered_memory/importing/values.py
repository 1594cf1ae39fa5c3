"""Values as people write them, in a cell or on the command line. What could mean two things is refused."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Final, Literal, TypeAlias

from dateutil import parser
from pydantic import TypeAdapter

from tiered_memory.errors import InvalidInputError
from tiered_memory.records import Tier

DateOrder: TypeAlias = Literal["dmy", "mdy"]

_LONGEST: Final = 100
_UNIX_TIME: Final = re.compile(r"\d{9,10}(\.\d+)?|(?P<milliseconds>\d{12,13})")
_NUMERIC_DATE: Final = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_ADVICE: Final = "Write it like 2025-05-31 or 2025-05-31T09:30+02:00"
_SECONDS: Final = {
    name: seconds
    for names, seconds in {
        "s sec second": 1,
        "m min minute": 60,
        "h hr hour": 3_600,
        "d day": 86_400,
        "w week": 604_800,
    }.items()
    for name in names.split()
}
# How databases and data frames write an empty cell.
_NOTHING: Final = frozenset(
    ["", "-", "NULL", "null", "None", "NaN", "nan", "NaT", "NA", "N/A", "n/a", "#N/A", r"\N"]
)
_TRUTH: Final = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0", "x"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False),
}


def read_field(place: str, field: str, cell: str, order: DateOrder | None) -> Any:
    """None for an empty cell. A value that cannot be read is reported with its place."""
    cell = cell.strip()
    if not cell or (cell in _NOTHING and field not in ("text", "scope")):
        return None
    try:
        return read_cell(field, cell, order)
    except ValueError as error:
        raise InvalidInputError(f"{place}: {field} {cell[:60]!r} {error}.") from None


def read_cell(field: str, cell: str, order: DateOrder | None = None) -> Any:
    """A ValueError finishes a sentence that starts with the value."""
    readers: dict[str, Callable[[str], Any]] = {
        "scope": _scope,
        "id": _key,
        "tier": _tier,
        "importance": _importance,
        "metadata": _metadata,
        "at": partial(read_time, order=order),
        "ttl": read_duration,
        "pinned": _truth,
    }
    return readers.get(field, str)(cell)


def _scope(cell: str) -> str:
    if cell in _NOTHING:
        raise ValueError("looks like a missing value. Name the scope, or leave the cell empty")
    return _key(cell)


def _key(cell: str) -> str:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", cell):  # two users' numbers may have been rounded to the same one
        raise ValueError(
            "is a number that a spreadsheet has rounded. Format the column as text, and fill it again"
        )
    return cell


def _tier(cell: str) -> Tier:
    with suppress(ValueError):
        return Tier(re.sub(r"[\s-]+", "_", cell.lower()))
    raise ValueError(f"is not a tier. Use one of {', '.join(Tier)}")


def _importance(cell: str) -> float:
    with suppress(ValueError):
        number = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
        if 0 <= number <= 1:
            return number
    raise ValueError("must be a number from 0 to 1, such as 0.8 or 80%")


def _metadata(cell: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(cell), dict):
            return value
    raise ValueError('must be a JSON object, such as {"topic": "food"}')


def _truth(cell: str) -> bool:
    if cell.lower() not in _TRUTH:
        raise ValueError("must be true or false")
    return _TRUTH[cell.lower()]


def read_time(text: str, order: DateOrder | None = None) -> datetime:
    if unix := _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text) / (1000 if unix["milliseconds"] else 1), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # A bare number may be a spreadsheet's count of days.
    if len(text) > _LONGEST or re.fullmatch(r"\d+([.,]\d+)?", text):
        raise ValueError(f"is not a date. {_ADVICE}")
    text = _NUMERIC_DATE.sub(lambda date: _spelt_out(date, order), text)
    text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)", "", text)  # dateutil would take GMT+2 for two hours behind
    try:
        # A part that the text lacks comes from the default, so two defaults reveal it.
        first, second = (
            parser.parse(text, default=default, tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (parser.ParserError, OverflowError):
        raise ValueError(f"is not a date. {_ADVICE}") from None
    if first != second:
        raise ValueError(f"needs a year, a month and a day. {_ADVICE}")
    return first


def evident_order(texts: Iterable[str]) -> DateOrder | None:
    """A 31/05/2025 shows how to read the 01/02/2025 in the same file."""
    dates = (_NUMERIC_DATE.search(text[:_LONGEST]) for text in texts)
    orders = {order for date in dates if date and (order := _only_order(date))}
    return orders.pop() if len(orders) == 1 else None


def read_duration(text: str) -> timedelta:
    with suppress(ValueError, KeyError, OverflowError):
        # Three digits after the mark may be thousands, and are left unread.
        if amount := re.fullmatch(r"(\d+(?:[.,]\d\d?)?) ?([a-z]*)", text.lower()):
            unit = amount[2].removesuffix("s") if len(amount[2]) > 2 else amount[2] or "s"
            return timedelta(seconds=float(amount[1].replace(",", ".")) * _SECONDS[unit])
        return TypeAdapter(timedelta).validate_python(text)
    raise ValueError("is not a duration. Write it like 90m, 12h or 30d, or as seconds")


def _only_order(date: re.Match[str]) -> DateOrder | None:
    if len(date[4]) < 4:  # the year might come first
        return None
    return "dmy" if int(date[1]) > 12 else "mdy" if int(date[3]) > 12 else None


def _spelt_out(date: re.Match[str], order: DateOrder | None) -> str:
    first, _, second, year = date.groups()
    order = order or _only_order(date)
    if order is None and (int(first) != int(second) or len(year) < 4):
        raise ValueError(f"could have the day or the month first. {_ADVICE}, or import with --date-order")
    day, month = (first, second) if order == "dmy" else (second, first)
    try:
        return (
            datetime.strptime(f"{year} {month} {day}", "%Y %m %d" if len(year) == 4 else "%y %m %d")
            .date()
            .isoformat()
        )
    except ValueError:
        raise ValueError(f"is not a date in the order {order or 'dmy'}. {_ADVICE}") from None


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:  # CST and IST each name several zones
        raise ValueError(f"names the zone {zone} without its offset. {_ADVICE}")
    return seconds
