"""The options that several commands share, and which scope, memory, time or filter they name."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import BadParameter, Option

from tiered_memory.display.wording import SHORT_ID, short_id
from tiered_memory.errors import InvalidInputError, MemoryNotFoundError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory
    from tiered_memory.records import AllScopes as EveryScope

_OPERATORS: Final = {"!=": "$ne", ">=": "$gte", "<=": "$lte", ">": "$gt", "<": "$lt"}
_COMPARISON: Final = re.compile(r"([^=<>{]+?) *(!=|>=|<=|>|<) *([^=]+)")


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


Scope = Annotated[str | None, Option("--scope", "-s", metavar="NAME", help="Whose memories.")]
AllScopes = Annotated[bool, Option("--all-scopes", "--all", help="Every scope of the namespace.")]
Tier = Annotated[
    str | None,
    Option(
        "--tier",
        "-t",
        metavar="TIER",
        parser=typed("tier"),
        help="semantic (the default), short_term, episodic or procedural.",
    ),
]
Tiers = Annotated[
    list[str] | None,
    Option("--tier", "-t", metavar="TIER", parser=typed("tier"), help="Only this tier. Repeatable."),
]
Session = Annotated[str | None, Option(metavar="NAME", help="The chat session.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="On metadata: topic=food, 'stars>=4', or a JSON filter. Repeatable."),
]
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
Since = Annotated[datetime | None, time_option("Only what happened from then on.")]
Until = Annotated[datetime | None, time_option("Only what happened up to then.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
Unasked = Annotated[bool, Option("--yes", "-y", hidden=True)]  # a careful script passes it where we never ask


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


def _where_of(conditions: list[str] | None) -> dict[str, Any] | None:
    """Each is what `metadata_of` takes, or a comparison such as stars>=4. All must hold."""
    parts = [
        {found[1]: {_OPERATORS[found[2]]: _json_or_text(found[3])}}
        if (found := _COMPARISON.fullmatch(condition))
        else metadata_of([condition])
        for condition in conditions or ()
    ]
    parts = [each for each in parts if each]
    return {"$and": parts} if len(parts) > 1 else next(iter(parts), None)


def filters(
    tier: list[str] | None,
    session: str | None,
    where: list[str] | None,
    timezone: str | None,
    **times: datetime | None,
) -> dict[str, Any]:
    return dict(tier=tier, session=session, where=_where_of(where)) | in_zone(timezone, **times)


def in_zone(timezone: str | None, **times: datetime | None) -> dict[str, Any]:
    """A time that was typed with no offset is the user's own."""
    from tiered_memory import arguments

    zone = arguments.zone.optional("--timezone", timezone)
    return {name: at and at.replace(tzinfo=at.tzinfo or zone) for name, at in times.items()}


def chosen_scope(scope: str | None, all_scopes: bool) -> "str | EveryScope | None":
    from tiered_memory.records import ALL_SCOPES

    if all_scopes and scope is not None:
        raise InvalidInputError("Give --scope or --all-scopes, not both.")
    return ALL_SCOPES if all_scopes else scope


def explicit_scope(memory: "TieredMemory", scope: str | None, all_scopes: bool) -> "str | EveryScope | None":
    if scope is None and not all_scopes and (scopes := memory.scopes()):
        raise InvalidInputError(f"This store has scopes ({_some(scopes)}). Pass --scope or --all-scopes.")
    return chosen_scope(scope, all_scopes)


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
