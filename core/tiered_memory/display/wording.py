"""Values as a person reads them."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

SHORT_ID: Final = 8

# What moves the cursor, ends a line, reorders text, hides in it, or cannot be encoded.
_UNSEEN: Final = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_UNITS: Final = {
    "y": timedelta(days=365),
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "min": timedelta(minutes=1),
}


def visible(text: str) -> str:
    r"""One line that does nothing but show: a control character is spelt out, as in `\x1b`."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def short_id(id: str) -> str:
    """Enough of a generated id or a UUID to tell it from the others."""
    return id[:SHORT_ID] if 32 <= len(id) <= 36 and not id.strip("0123456789abcdef-") else id


def counted(number: int, one: str = "memory", many: str = "memories") -> str:
    return f"{number:,} {one if number == 1 else many}"


def age(at: datetime, now: datetime) -> str:
    for name, unit in _UNITS.items():
        if abs(now - at) >= unit * (2 if name == "y" else 1):
            return f"{'in ' * (at > now)}{abs(now - at) // unit} {name}"
    return "now"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


def shares(why: Mapping[str, float]) -> dict[str, float]:
    """The signals behind a score as fractions of it, largest first, without those that round to nothing."""
    total = sum(why.values()) or 1.0
    ordered = sorted(why, key=why.__getitem__, reverse=True)
    return {signal: why[signal] / total for signal in ordered if why[signal] / total >= 0.005}
