"""Values as people write them, in a cell or on the command line. What could mean two things is refused."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product
from string import ascii_letters
from typing import Any, Final, Literal, TypeAlias

from dateutil import parser
from pydantic import TypeAdapter

from tiered_memory.errors import InvalidInputError
from tiered_memory.records import Tier

DateOrder: TypeAlias = Literal["dmy", "mdy"]

_LONGEST: Final = 100
_NUMERIC_DATE: Final = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_ADVICE: Final = "Write it like 2025-05-31 or 2025-05-31T09:30+02:00"
_SECONDS: Final = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3_600),
    **dict.fromkeys(["d", "day"], 86_400),
    **dict.fromkeys(["w", "week"], 604_800),
}
# How databases and data frames write an empty cell.
_NOTHING: Final = frozenset(
    ["", "-", "NULL", "null", "None", "NaN", "nan", "NaT", "NA", "N/A", "n/a", "#N/A", r"\N"]
)
_TRUTH: Final = TypeAdapter(bool)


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
    if "E+" in cell and _is_number(cell.replace("E+", "")):  # two users' numbers may now be the same
        raise ValueError("was rounded by a spreadsheet. Format the column as text, and fill it again")
    return cell


def _tier(cell: str) -> Tier:
    with suppress(ValueError):
        return Tier("_".join(cell.lower().replace("-", " ").split()))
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
    with suppress(ValueError):
        return cell.lower() == "x" or _TRUTH.validate_python(cell.removesuffix(".0"))
    raise ValueError("must be true or false")


def read_time(text: str, order: DateOrder | None = None) -> datetime:
    if _is_number(text) and "," not in text and (digits := len(text.partition(".")[0])) in (9, 10, 12, 13):
        return datetime.fromtimestamp(float(text) / (1000 if digits > 10 else 1), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # A bare number may be a spreadsheet's count of days.
    if len(text) > _LONGEST or _is_number(text):
        raise ValueError(f"is not a date. {_ADVICE}")
    text = _NUMERIC_DATE.sub(lambda date: _spelt_out(date, order), text)
    for zone, sign in product(("GMT", "GMT ", "UTC", "UTC "), "+-"):
        text = text.replace(zone + sign, sign)  # dateutil would take GMT+2 for two hours behind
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
        number = text.rstrip(ascii_letters)
        amount, unit = number.strip().replace(",", "."), text[len(number) :].lower() or "s"
        # Three digits after the mark may be thousands, and are left unread.
        if _is_number(amount) and len(amount.partition(".")[2]) < 3:
            return timedelta(seconds=float(amount) * _SECONDS[unit.removesuffix("s") if unit[2:] else unit])
        return TypeAdapter(timedelta).validate_python(text)
    raise ValueError("is not a duration. Write it like 90m, 12h or 30d, or as seconds")


def _is_number(text: str) -> bool:
    return text.replace(",", ".").replace(".", "", 1).isdecimal()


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
    with suppress(ValueError):
        return str(datetime.strptime(f"{year} {month} {day}", f"%{'Y' if year[2:] else 'y'} %m %d").date())
    raise ValueError(f"is not a date in the order {order or 'dmy'}. {_ADVICE}")


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:  # CST and IST each name several zones
        raise ValueError(f"names the zone {zone} without its offset. {_ADVICE}")
    return seconds
