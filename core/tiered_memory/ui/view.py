"""One scope, as a visitor may see and change it. Every call on a scope is made here, within those limits."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import dropwhile, islice
from tempfile import TemporaryFile
from typing import IO, Any, Final, Generic, Literal, NamedTuple, TypeVar

from tiered_memory import (
    ALL_SCOPES,
    Explanation,
    Fact,
    Hit,
    InvalidInputError,
    MemoryNotFoundError,
    Record,
    TieredMemory,
)
from tiered_memory.entry import voice_of

T = TypeVar("T")

_MEMORIES_A_PAGE: Final = 50
_FACTS_A_PAGE: Final = 25
_GONE: Final = "That memory is not here. It may have been forgotten."
_FOUND: Final = 20
_SEARCH_BUDGETS: Final = (3_000, 100_000)  # the second, which is slow to fill, is for when too few are found
_SAME_MOMENT: Final = 500  # turns that are looked through when an imported chat gives them all one time


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    number: int = 1
    has_more: bool = False

    @staticmethod
    def read(listing: Callable[..., Iterable[T]], number: int, size: int) -> "Page[T]":
        items = list(listing(offset=(number - 1) * size, limit=size + 1))
        return Page(items[:size], number, len(items) > size)


class Known(NamedTuple):
    """A line of the profile. `memory` is None for a fact that is only part of a turn."""

    fact: Fact
    memory: Record | None
    exchange: list[Record]


@dataclass(frozen=True)
class View:
    """With an `origin`, the scope's other memories are treated as if they did not exist."""

    store: TieredMemory
    scope: str | None
    origin: Literal["chat", "application"] | None

    def counts(self) -> dict[str, int]:
        """By tier. The store counts whole scopes, so a view of a part of one has none."""
        return {} if self.origin else self.store.stats(scope=self.scope).get(self.scope, {})

    def profile(self, kind: Literal["fact", "instruction"], number: int) -> Page[Known]:
        def listing(**paging: Any) -> Iterable[Fact]:
            return self.store.profile(**self._limits, kind=kind, newest_first=True, **paging)

        page = Page.read(listing, number, _FACTS_A_PAGE)
        return Page(list(map(self._known, page.items)), number, page.has_more)

    def memories(self, number: int, **filters: Any) -> Page[Record]:
        def listing(**paging: Any) -> Iterable[Record]:
            return self.store.records(**filters | self._limits, **paging)

        return Page.read(listing, number, _MEMORIES_A_PAGE)

    def search(self, words: str, **filters: Any) -> list[Hit]:
        """What would be recalled, without counting a use, and without the pins that every block holds."""

        def is_named(hit: Hit) -> bool:
            return all(word in hit.text.casefold() for word in words.casefold().split())

        for budget in _SEARCH_BUDGETS:
            found = self.store.explain(words, budget=budget, **filters | self._limits)
            hits = [hit for hit in found.hits if is_named(hit) or not is_standing(hit)]
            if len({hit.id for hit in hits}) >= _FOUND:
                break
        hits += filter(is_named, found.misses)
        return list({hit.id: hit for hit in sorted(hits, key=is_named, reverse=True)}.values())[:_FOUND]

    def explain(self, message: str, **options: Any) -> Explanation:
        return self.store.explain(message, **options | self._limits)

    def memory(self, id: str) -> Record:
        if not (record := self._get(id)):
            raise MemoryNotFoundError(_GONE)
        return record

    def history(self, record: Record) -> list[Record]:
        return list(filter(self._shows, self.store.history(record.id, scope=self.scope)))

    def exchange(self, record: Record) -> list[Record]:
        """The turn that this memory is or came from, with its reply or the message that it answers."""
        source = record.metadata.get("source") if record.origin == "chat" else None
        turn = (self._get(source) if isinstance(source, str) and source.strip() else None) or record
        if not is_turn(turn) or turn.withheld:
            return []
        period: dict[str, Any] = (
            {"until": turn.at, "newest_first": True} if is_reply(turn) else {"since": turn.at}
        )
        chat = self.store.records(**self._limits | period, session=turn.session, limit=_SAME_MOMENT)
        beyond = islice(dropwhile(lambda each: each.id != turn.id, chat), 1, None)
        other = next(filter(is_turn, beyond), None)
        if other is None or other.withheld or is_reply(other) == is_reply(turn):
            return [turn]
        return sorted([turn, other], key=is_reply)

    def correct(self, id: str, text: str) -> Record:
        if (record := self._changeable(id)) and not self.may_correct(record):
            raise InvalidInputError("A reply can be forgotten, but not reworded.")
        return self.store.update(id, scope=self.scope, text=text)

    def may_correct(self, record: Record) -> bool:
        """A user who could reword a reply could make the assistant seem to have promised anything."""
        return not (self.origin and is_reply(record))

    def mark(self, id: str, **marks: Any) -> Record:
        self._changeable(id)
        return self.store.update(id, scope=self.scope, **marks)

    def promote(self, id: str) -> Record:
        self._changeable(id)
        return self.store.promote(id, scope=self.scope)

    def forget(self, id: str) -> None:
        self._changeable(id)
        if not self.store.forget(id, scope=self.scope):
            raise MemoryNotFoundError(_GONE)

    def forget_about(self, topic: str, *, dry_run: bool) -> list[Record]:
        return self.store.forget_about(topic, dry_run=dry_run, **self._limits)

    def forget_everything(self) -> None:
        if self.scope is None:  # `clear` would take that for a scope left out by mistake
            self.store.forget([record.id for record in self.store.records(**self._limits)])
        else:
            self.store.clear(**self._limits)

    def export(self, file: IO[bytes]) -> None:
        """The lines that `export_jsonl` writes for these memories."""
        ids = {record.id for record in self.store.records(**self._limits)}
        with TemporaryFile("w+", encoding="utf-8", newline="\n") as whole:
            self.store.export_jsonl(whole, scope=ALL_SCOPES if self.scope is None else self.scope)
            whole.seek(0)
            for line in whole:
                memory = json.loads(line)
                if memory["scope"] == self.scope and memory["id"] in ids:
                    file.write(line.encode())

    @property
    def _limits(self) -> dict[str, Any]:
        return {"scope": self.scope} | ({"origin": self.origin} if self.origin else {})

    def _shows(self, record: Record) -> bool:
        return self.origin in (None, record.origin)

    def _get(self, id: str) -> Record | None:
        record = self.store.get(id, scope=self.scope)
        return record if record and self._shows(record) else None

    def _known(self, fact: Fact) -> Known:
        holder = self._get(fact.source)
        return Known(
            fact, holder if fact.id == fact.source else None, self.exchange(holder) if holder else []
        )

    def _changeable(self, id: str) -> Record | None:
        """The memory with this id, or None for a fact that is part of a turn. Any other id is refused."""
        record = self._get(id)
        if not record and self.origin and all(fact.id != id for fact in self.store.profile(**self._limits)):
            raise MemoryNotFoundError(_GONE)
        return record


def is_turn(record: Record) -> bool:
    return record.origin == "chat" and record.tier == "episodic" and record.session is not None


def is_reply(record: Record) -> bool:
    return voice_of(record.speaker) == "assistant"


def is_standing(hit: Hit) -> bool:
    """Whether it is in every block, whatever the message."""
    return hit.pinned or "instruction" in hit.why
