"""The form a memory takes inside the package: light, immutable, with times as microseconds since 1970."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.records import Origin, Record, Tier

Vectors: TypeAlias = NDArray[np.float32]
Span: TypeAlias = tuple[int, int]
Role: TypeAlias = Literal["user", "assistant"]
Voice: TypeAlias = Literal["user", "assistant", "tool"]
Kind: TypeAlias = Literal[
    "fact", "instruction", "withdrawal", "session_rule", "forget", "forget_last", "forget_all", "secret"
]

MICROSECOND: Final = timedelta(microseconds=1)
FOREVER: Final = 2**62
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_NOT_PEOPLE: Final[dict[str, Voice | None]] = {
    **dict.fromkeys(("assistant", "ai", "bot", "model", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), None),
}


def to_micros(moment: datetime) -> int:
    """A naive time means UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + MICROSECOND * micros


def utc_offset(moment: datetime) -> int:
    """In minutes east of UTC."""
    return (moment.utcoffset() or timedelta()) // timedelta(minutes=1)


def voice_of(speaker: str | None, role: Role | None = None) -> Voice | None:
    """A speaker is a person, unless it is named like "assistant" or "tool:search". A `role` settles it."""
    return role or (_NOT_PEOPLE.get(speaker.partition(":")[0].lower(), "user") if speaker else None)


class Statement(NamedTuple):
    """Words of a message that a reader marked, as offsets in its text."""

    start: int
    end: int
    kind: Kind = "fact"
    confidence: float = 1.0
    subjects: tuple[tuple[str, float], ...] = ()  # what a fact is about, likeliest first, with the chances
    keys: tuple[str, ...] = ()  # the words that carry its value, or that name what is to be forgotten
    role: str = ""  # "sister", in "my sister Eva"
    name: str = ""  # and "Eva"
    question: str = ""  # that it answers, if it makes no sense alone
    days: float | None = None  # about how long a temporary fact lasts
    restated: str = ""  # the fact in an LLM's own words
    replaces: str = ""  # and the id of the known one that it takes the place of

    def moved(self, by: int) -> "Statement":
        return self._replace(start=self.start + by, end=self.end + by)


class Mention(NamedTuple):
    """A statement, as one telling of a fact."""

    said: Statement
    fact: str
    noticed: bool = True  # within a message, rather than all of a note
    until: int | None = None  # when a temporary fact is over
    doubts: tuple[str, ...] = ()  # older facts that it may have replaced


class Stale(NamedTuple):
    """Words of a memory that no longer hold, and since when."""

    start: int
    end: int
    since: int
    by: str | None = None  # the fact that took their place
    cause: str | None = None  # and the memory that told it
    kept: tuple[str, ...] = ()  # those of their terms that it has too


class Hold(NamedTuple):
    """A request to forget, which keeps a memory from being shown until it is restored or deleted."""

    id: str
    until: int  # FOREVER if the application made it
    spares: tuple[str, ...] = ()  # the memory's facts that it did not mean


def flattened(mention: Mention) -> list[Any]:
    """For JSON, without the defaults at the end of each tuple."""

    def trimmed(values: Statement | Mention) -> list[Any]:
        pairs = enumerate(zip(values._fields, values, strict=True), 1)
        return list(
            values[: max(n for n, (name, value) in pairs if value != values._field_defaults.get(name, ...))]
        )

    return [trimmed(mention.said), *trimmed(mention)[1:]]


def as_mentions(rows: Iterable[Any]) -> tuple[Mention, ...]:
    return tuple(Mention(Statement(*said), *rest) for said, *rest in map(_tuples, rows))


def as_stale(rows: Iterable[Any]) -> tuple[Stale, ...]:
    return tuple(Stale(*row) for row in map(_tuples, rows))


def as_holds(rows: Iterable[Any]) -> tuple[Hold, ...]:
    return tuple(Hold(*row) for row in map(_tuples, rows))


def _tuples(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([_tuples(value) if type(value) is list else value for value in values])


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One version of one memory. A memory is its versions by `order`, and the last is the current one."""

    id: str
    seq: int  # rises with each version written in a scope, so turns with one timestamp keep their order
    text: str
    tier: Tier
    importance: float
    at: int
    created_at: int
    valid_from: int  # when this value began to hold
    spans: tuple[Span, ...]  # its passages, as offsets in `text`; each has a vector
    metadata: str = "{}"  # JSON, so that no caller can change a cached copy
    episode: str | None = None  # JSON: event, context, outcome, participants
    speaker: str | None = None
    session: str | None = None
    pinned: bool = False
    accessed_at: int | None = None
    access_count: int = 0
    reinforcements: int = 0
    expires_at: int | None = None  # the sooner of `ttl_ends_at` and the end of its stay in short-term
    ttl_ends_at: int | None = None
    archived: bool = False  # a turn whose conversation has ended: recalled, but no longer history
    role: Role | None = None  # the side of the chat that a named speaker is on
    by_model: bool = False  # written by a model's tool call, or learned by one: never an instruction
    source: str | None = None  # the turn that a learned, corrected or pinned fact came from
    withheld: bool = False  # the user asked to forget it: listed and exported, but never recalled
    offset: int = 0  # the minutes east of UTC that `at` came with
    stale: tuple[Stale, ...] = ()
    holds: tuple[Hold, ...] = ()  # why it is withheld, unless an earlier release did that
    mentions: tuple[Mention, ...] | None = None  # None until the text has been read
    # A unit vector for each of `parts`. None once the scope's index holds them.
    vectors: Vectors | None = field(default=None, compare=False, repr=False)
    row: str = field(default="", compare=False, repr=False)  # the id of the row that it was read from

    @property
    def key(self) -> tuple[str, int]:
        return self.id, self.seq

    @property
    def parts(self) -> tuple[Span, ...]:
        """Its passages, and then the statements that were noticed in them."""
        if not self.mentions:
            return self.spans
        return (*self.spans, *(mention.said[:2] for mention in self.mentions if mention.noticed))

    @property
    def order(self) -> tuple[int, int]:
        return self.valid_from, self.seq

    @property
    def held_until(self) -> int:
        """When it is deleted for being withheld: once nothing in it can be restored any more."""
        return max((hold.until for hold in self.holds), default=FOREVER)

    @property
    def voice(self) -> Voice | None:
        """Who spoke. Nobody did if it is a note, whether the application's or a model's."""
        return None if self.by_model else voice_of(self.speaker, self.role)

    @property
    def origin(self) -> Origin:
        # A chat gives a role to each speaker that it names, so a name with none is the application's.
        in_session = self.session is not None and self.speaker in ("user", "assistant")
        return "chat" if self.role or in_session or self.by_model or self.source else "application"

    def record(self, scope: str | None) -> Record:
        return Record(**self.record_fields(scope))

    def record_fields(self, scope: str | None) -> dict[str, Any]:
        """The arguments of a `Record` or a `Hit`."""
        return {
            "id": self.id,
            "text": self.text,
            "tier": self.tier,
            "scope": scope,
            "importance": self.importance,
            "metadata": {} if self.metadata == "{}" else json.loads(self.metadata),
            "speaker": self.speaker,
            "session": self.session,
            "at": to_datetime(self.at),
            "created_at": to_datetime(self.created_at),
            "accessed_at": None if self.accessed_at is None else to_datetime(self.accessed_at),
            "access_count": self.access_count,
            "reinforcements": self.reinforcements,
            "expires_at": None if self.expires_at is None else to_datetime(self.expires_at),
            "pinned": self.pinned,
            "withheld": self.withheld,
            "origin": self.origin,
            **(json.loads(self.episode) if self.episode else {}),
        }


Versions: TypeAlias = tuple[Entry, ...]
"""One memory: its versions by `order`. Empty when there is no such memory."""


class Address(NamedTuple):
    """Whose memories. None is a namespace and a scope like any other."""

    namespace: str | None
    scope: str | None

    @property
    def key(self) -> str:
        return digest(self.namespace, self.scope)


def digest(*parts: str | int | None) -> str:
    """128 bits, the same in every process and release: ids and keys are stored."""
    return blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()
