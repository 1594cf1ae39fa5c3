"""JSON objects that know the line on which they start."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Final

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing.cells import read_field
from tiered_memory.importing.files import bounded
from tiered_memory.importing.request import bad_line
from tiered_memory.importing.times import DateOrder

MAX_DEPTH: Final = 64
_LISTS: Final = ("results", "memories", "messages")  # the keys under which a wrapper holds the items
_INHERITED: Final = ("scope", "user_id", "session", "session_id")
_STRING_OR_BRACKET: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')
_ADVICE: Final = {
    "'": " Write it with json.dump, not print",
    "/": " Remove the comments",
    **dict.fromkeys("]}", " Look for a comma too many"),
}
_BLANK: Final = re.compile(r"\s*")


class Item(dict[str, Any]):
    line: int

    def first(self, *keys: str) -> Any:
        return next((self[key] for key in keys if self.get(key) not in (None, "")), None)

    def time(self, *keys: str, order: DateOrder | None) -> datetime | None:
        """The first of these keys that holds a time."""
        times = (read_field(self.line, "at", str(self[key]), order) for key in keys if key in self)
        return next(filter(None, times), None)


def looks_like_json(text: str) -> bool:
    return (
        re.match(r"\s*(\{|//.*\s+[\[{]|\[\s*([\[\]{\"]|$))", text) is not None
    )  # and not a CSV's "[Draft] Title"


def first_keys(text: str) -> set[str]:
    """Those of the first value, if it is an object."""
    first = next(_values(text)) if text.lstrip().startswith("{") else ()
    return set(first)


def items(text: str) -> list[Item]:
    """The objects of a list, of a wrapper around one, or of a file with one on each line."""
    found = []
    for value in _values(text):
        found += (
            _unwrapped(value) if isinstance(value, Item) else value if isinstance(value, list) else [value]
        )
    for number, item in enumerate(found, 1):
        if not isinstance(item, Item):
            raise InvalidInputError(
                f"item {number} of the list is not an object. Give messages with a role and a content, "
                "or the output of mem0's get_all."
            )
    return found


def _unwrapped(wrapper: Item) -> list[Any]:
    """The items take the wrapper's word for whose they are."""
    inner = next((wrapper[key] for key in _LISTS if isinstance(wrapper.get(key), list)), [wrapper])
    for item in inner:
        if isinstance(item, Item):
            item |= {key: wrapper[key] for key in _INHERITED if key in wrapper and item.first(key) is None}
    return list(inner)


def _values(text: str) -> Iterator[Any]:
    lines = bounded(_object_lines(text), "objects")

    def as_item(pairs: list[tuple[str, Any]]) -> Item:
        item = Item(pairs)
        item.line = next(lines)
        if len(item) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise bad_line(item.line, f"the key {key[:60]!r} is given twice. Remove one")
        return item

    decoder, end = json.JSONDecoder(object_pairs_hook=as_item, strict=False), 0
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError as error:
            near = text[error.pos : error.pos + 20]
            advice = _ADVICE.get(near[:1], "")
            raise bad_line(
                error.lineno, f"this is not JSON: {error.msg}, at {near!r}.{advice}".rstrip(".")
            ) from None
        except InvalidInputError:
            raise
        except ValueError as error:  # an integer of thousands of digits
            raise InvalidInputError(f"The file cannot be read: {str(error).partition(';')[0]}.") from None
        except RecursionError:
            raise _too_deep() from None
        yield value


def _object_lines(text: str) -> Iterator[int]:
    """Where each object starts, in the order in which they end: the order in which the decoder makes them."""
    starts, line, counted_to = [], 1, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if (mark := text[token.start()]) in "[{":
            line, counted_to = line + text.count("\n", counted_to, token.start()), token.start()
            starts.append(line)
            if len(starts) > MAX_DEPTH:
                raise _too_deep()
        elif mark == "]":
            starts.pop()
        elif mark == "}":
            yield starts.pop()


def _too_deep() -> InvalidInputError:
    return InvalidInputError(f"The file is nested deeper than the limit of {MAX_DEPTH} levels.")
