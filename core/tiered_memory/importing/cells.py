"""From the text in a cell to the value of one of `remember`'s fields."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

from tiered_memory.importing.request import bad_line
from tiered_memory.importing.times import DateOrder, read_duration, read_time
from tiered_memory.records import Tier

# How databases and data frames write an empty cell.
_NOTHING: Final = frozenset(
    ["", "-", "NULL", "null", "None", "NaN", "nan", "NaT", "NA", "N/A", "n/a", "#N/A", r"\N"]
)
_TRUTH: Final = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0", "x"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0"], False),
}


def read_field(line: int, field: str, cell: str, order: DateOrder | None) -> Any:
    """None for an empty cell. A value that cannot be read is reported with its line."""
    cell = cell.strip()
    if not cell or (cell in _NOTHING and field not in ("text", "scope")):
        return None
    try:
        return read_cell(field, cell, order)
    except ValueError as error:
        raise bad_line(line, f"{field} {cell[:60]!r} {error}") from None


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
