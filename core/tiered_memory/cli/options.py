"""The options that several commands share, and which scope, memory, time or filter they name."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import BadParameter, Option

from tiered_memory.display.wording import SHORT_ID, short_id
from tiered_memory.errors import InvalidInputError, MemoryNotFoundError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory
    from tiered_memory.records import Whose

_OPERATORS: Final = {"!=": "$ne", ">=": "$gte", "<=": "$lte", ">": "$gt", "<": "$lt"}


def typed(kind: str) -> Callable[[str], Any]:
    """Reads an option's value just as `import` reads the column of that name."""

    def parse(text: str) -> Any:
        from tiered_memory.importing.values import read_cell

        try:
            return read_cell(kind, text)
        except ValueError as error:
            raise BadParameter(f"{text!r} {error}.") from None

    return parse


def time_option(help: str) -> Any:
    return Option(metavar="TIME", parser=typed("at"), help=help)


def _tier_option(help: str) -> Any:
    return Option("--tier", "-t", metavar="TIER", parser=typed("tier"), help=help)


Scope = Annotated[str | None, Option("--scope", "-s", metavar="NAME", help="Whose memories.")]
Tier = Annotated[str | None, _tier_option("semantic (the default), short_term, episodic or procedural.")]
Session = Annotated[str | None, Option(metavar="NAME", help="The chat session.")]
Shared = Annotated[
    list[str] | None, Option("--shared", metavar="NAME", help="Read this scope too. Repeatable.")
]
Timezone = Annotated[
    str | None,
    Option(
        metavar="ZONE",
        envvar="TIERED_MEMORY_TIMEZONE",
        show_envvar=False,
        help="The user's zone, such as Europe/Lisbon or -07:00. UTC by default.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
Unasked = Annotated[bool, Option("--yes", "-y", hidden=True)]  # a careful script passes it where we never ask


@dataclass(frozen=True)
class Scopes:
    scope: Scope = None
    all_scopes: Annotated[bool, Option("--all-scopes", "--all", help="Every scope of the namespace.")] = False

    def chosen(self) -> "Whose":
        from tiered_memory.records import ALL_SCOPES

        if self.all_scopes and self.scope is not None:
            raise InvalidInputError("Give --scope or --all-scopes, not both.")
        return ALL_SCOPES if self.all_scopes else self.scope

    def explicit(self, memory: "TieredMemory") -> "Whose":
        if self.chosen() is None and (scopes := memory.scopes()):
            raise InvalidInputError(f"This store has scopes ({_some(scopes)}). Pass --scope or --all-scopes.")
        return self.chosen()


@dataclass(frozen=True)
class Filters:
    tier: Annotated[list[str] | None, _tier_option("Only this tier. Repeatable.")] = None
    session: Session = None
    where: Annotated[
        list[str] | None,
        Option(metavar="CONDITION", help="On metadata: topic=food, 'stars>=4', or JSON. Repeatable."),
    ] = None
    since: Annotated[datetime | None, time_option("Only what happened from then on.")] = None
    until: Annotated[datetime | None, time_option("Only what happened up to then.")] = None
    timezone: Timezone = None

    def keywords(self, **more: datetime | None) -> dict[str, Any]:
        """`more` are further times that the user typed."""
        parts = list(filter(None, map(_condition, self.where or ())))
        where = {"$and": parts} if len(parts) > 1 else next(iter(parts), None)
        times = in_zone(self.timezone, since=self.since, until=self.until, **more)
        return dict(tier=self.tier, session=self.session, where=where) | times


def metadata_of(pairs: list[str] | None) -> dict[str, Any] | None:
    """Each is a JSON object, or KEY=VALUE with a value that is JSON or else plain text."""
    if not pairs:
        return None
    metadata: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if pair.lstrip().startswith("{"):
            metadata |= typed("metadata")(pair)
        elif key and equals:
            metadata[key] = _json_or_text(value)
        else:
            raise InvalidInputError(f"Give metadata as KEY=VALUE or as a JSON object, not {pair!r:.60}.")
    return metadata


def _condition(text: str) -> dict[str, Any] | None:
    """What `metadata_of` takes, or a comparison such as stars>=4."""
    for sign, operator in _OPERATORS.items():
        key, _, value = text.partition(sign)
        if key and value and "=" not in value and set(key).isdisjoint("=<>{"):
            return {key.rstrip(): {operator: _json_or_text(value.lstrip())}}
    return metadata_of([text])


def in_zone(timezone: str | None, **times: datetime | None) -> dict[str, Any]:
    """A time that was typed with no offset is the user's own."""
    from tiered_memory import arguments

    zone = arguments.zone.optional("--timezone", timezone)
    return {name: at and at.replace(tzinfo=at.tzinfo or zone) for name, at in times.items()}


def scope_hint(memory: "TieredMemory", scope: str | None) -> str:
    """A forgotten or mistyped scope is the usual reason for finding nothing."""
    if memory.stats(scope=scope):
        return ""
    empty = "Every memory here has a scope" if scope is None else f"The scope {scope!r} is empty"
    scopes = memory.scopes()
    if scopes:
        return f" {empty}: pass --scope with one of {_some(scopes)}."
    return " The store is empty." if scope is None else f" {empty}."


def full_id(memory: "TieredMemory", id: str, scope: str | None) -> str:
    """Tables show only the start of a generated id, so that is enough if no other id shares it."""
    if memory.get(id, scope=scope):
        return id
    ids = {record.id for record in memory.records(scope=scope)} if len(id) == SHORT_ID else set()
    ids |= {fact.id for fact in memory.profile(scope=scope)}
    match [id] if id in ids else sorted(each for each in ids if short_id(each) == id):
        case [only]:
            return only
        case []:
            raise MemoryNotFoundError(f"There is no memory with the id {id!r}.{scope_hint(memory, scope)}")
        case several:
            raise InvalidInputError(f"Several ids start with {id}: {_some(several)}. Give the whole id.")


def _json_or_text(value: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value, parse_constant=str)
    return value


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
