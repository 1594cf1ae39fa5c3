"""The objects of a JSON file, one at a time: from a list, a wrapper around one, or a line each."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import IO, Any, Final

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing import files
from tiered_memory.importing.reading import FORMATS, Reading, refusal
from tiered_memory.importing.values import DateOrder, read_field

_CHUNK: Final = 2**20  # characters
_LONGEST_TOKEN: Final = 12  # the two escapes of one emoji
_NOT_BLANK: Final = re.compile(r"\S")
# Where a wrapper holds its items.
_LISTS: Final = ("results", "memories", "messages", "items", "conversations", "conversation")
SESSION_KEYS: Final = ("session", "session_id", "conversation_id", "thread_id", "chat_id")
TIME_KEYS: Final = ("at", "timestamp", "created_at")
_INHERITED: Final = (("scope",), SESSION_KEYS, TIME_KEYS)
_OWNERS: Final = ("user", "owner", "customer", "account", "client", "tenant", "person", "member")
_ADVICE: Final = {
    "'": "Write it with json.dump, not print",
    "/": "Remove the comments",
    "": "The file may have been cut short",
    **dict.fromkeys("]}", "Look for a comma too many"),
}


class Item(dict[str, Any]):
    """An object and its `place` in the file. Items that stand in the same list have the same `group`."""

    def __init__(self, value: object, place: str, group: object = None) -> None:
        if not isinstance(value, Mapping):
            raise refusal(place, f"this is not a JSON object. {FORMATS}")
        super().__init__(value)
        self.place, self.group = place, group

    def first(self, *keys: str) -> Any:
        return next((self[key] for key in keys if self.get(key) not in (None, "")), None)

    def owner(self) -> str | None:
        """Whose it is, by a key such as "username" or "account"."""
        value = self.first(*filter(names_owner, self))
        value = Item(value, self.place).first("id", "uuid", "name") if isinstance(value, dict) else value
        return None if value is None else str(value)

    def time(self, *keys: str, order: DateOrder | None = None) -> datetime | None:
        """The first of these keys that holds a time."""
        times = (read_field(self.place, "at", str(self[key]), order) for key in keys if key in self)
        return next(filter(None, times), None)

    def inner(self, key: str) -> "Item":
        """The object under a key. It is empty if there is none."""
        return Item(self.get(key) or {}, f"{self.place}, {key[:60]}")

    def each(self, key: str) -> list["Item"]:
        """The objects of the list under a key."""
        if not isinstance(values := self.get(key) or [], list):
            raise refusal(self.place, f"{key[:60]} must be a list")
        return list(_numbered(values, self.place))


def names_owner(key: str) -> bool:
    return key.lower().removesuffix("id").removesuffix("name").rstrip(" _-") in _OWNERS


def looks_like_json(start: str) -> bool:
    """True of JSON with a comment on top, so that the error can name it. False of a CSV's "[Draft] Title"."""
    if (start := start.lstrip()).startswith("//"):
        return start.partition("\n")[2].lstrip().startswith(("[", "{"))
    return start.startswith(("{", '"{\\"')) or (start[:1] == "[" and start[1:].lstrip()[:1] in '[]{"')


def read(text: IO[str], reading: Reading, name: str = "") -> Iterator[Item]:
    window = _Window(files.rewound(text), name)
    while window.peek():
        if window.peek() == "[":
            group, values = object(), window.elements()
        else:
            group, values = None, iter([(window.place(), window.value())])
        for place, value in values:
            yield from _unwrapped(value, place, group, reading)


def _unwrapped(value: object, place: str, group: object, reading: Reading) -> Iterator[Item]:
    if isinstance(value, list):
        yield from _numbered(value, place)
        return
    if isinstance(value, str) and value.startswith('{"'):  # LlamaIndex used to encode its chat store twice
        value = _decoded(value, place)
    wrapper = Item(value, place, group)
    key = next((key for key in _LISTS if isinstance(wrapper.get(key), list)), None)
    if key is None or wrapper.keys() & {"memory", "content"}:
        yield wrapper
        return
    if wrapper.get("next"):
        reading.warn('This is one page of several: its "next" is set. Save and import the other pages too.')
    inherited = [*_INHERITED, *zip(filter(names_owner, wrapper))]
    for item in wrapper.each(key):  # the items take the wrapper's word for whose they are, and when
        for names in inherited:
            if item.first(*names) is None:
                item |= {name: wrapper[name] for name in names if name in wrapper}
        yield item


def _numbered(values: list[Any], place: str) -> Iterator[Item]:
    group = object()
    return (Item(value, f"{place}, item {number}", group) for number, value in enumerate(values, 1))


def _decoded(text: str, place: str) -> object:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise refusal(place, f"this is not JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:60]!r} is given twice. Remove one")
    return found


_DECODER: Final = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


class _Window:
    """Feeds a file to Python's own decoder, a value at a time.

    The streaming parser ijson refuses or garbles what real files hold: half an emoji, NaN, a raw line break.
    """

    def __init__(self, source: IO[str], name: str) -> None:
        self._source, self._name = source, f"{name}, " if name else ""
        self._text, self._at, self._line = "", 0, 1
        self._item = ""

    def place(self) -> str:
        return f"{self._name}line {self._line}{self._item}"

    def peek(self) -> str:
        """The next character that is not blank. Empty at the end."""
        while not (found := _NOT_BLANK.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unclosed = error.msg.startswith("Unterminated")
                if (unclosed or error.pos > len(self._text) - _LONGEST_TOKEN) and self._read_more():
                    continue
                self._advance(len(self._text) if unclosed else error.pos)
                raise self._not_json(error.msg.removesuffix(" at").removesuffix(" starting")) from None
            except ValueError as error:  # a repeated key, or an integer of thousands of digits
                raise refusal(self.place(), str(error).partition(";")[0]) from None
            except RecursionError:
                raise refusal(self.place(), "this is nested too deeply to read") from None
            self._advance(end)
            return value

    def elements(self) -> Iterator[tuple[str, Any]]:
        """Those of the list that starts here, each with its place."""
        self._advance(self._at + 1)
        number = 0
        while (mark := self.peek()) != "]":
            if number:
                if mark != ",":
                    raise self._not_json("Expecting ',' delimiter")
                self._advance(self._at + 1)
                self.peek()
            number += 1
            self._item = f", item {number}"  # an export is one long line
            yield self.place(), self.value()
        self._advance(self._at + 1)
        self._item = ""

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Doubles what is held, so that a large value is decoded only a few times."""
        held = len(self._text) - self._at
        if held > (limit := files.MAX_PIECE):
            raise refusal(self.place(), f"this is larger than the limit of {limit:,} characters. Split it")
        if more := self._source.read(min(max(held, _CHUNK), limit + 1 - held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _not_json(self, problem: str) -> InvalidInputError:
        near = self._text[self._at : self._at + 20]
        found = f"this is not JSON: {problem}, at {repr(near) if near else 'the end'}"
        return refusal(self.place(), ". ".join(filter(None, (found, _ADVICE.get(near[:1])))))
