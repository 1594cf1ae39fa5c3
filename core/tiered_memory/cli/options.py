"""The options that several commands share, and how their values are read."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from typer import BadParameter, Option

from tiered_memory.errors import InvalidInputError


def typed(kind: str) -> Callable[[str], Any]:
    """Reads an option's value just as `import` reads the column of that name."""

    def parse(text: str) -> Any:
        from tiered_memory.importing.cells import read_cell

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
Where = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Only with this metadata. Repeatable.")]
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
            metadata[key] = value
            with suppress(ValueError, RecursionError):
                metadata[key] = json.loads(value, parse_constant=str)
        else:
            raise InvalidInputError(f"Give metadata as KEY=VALUE or as a JSON object, not {pair!r:.60}.")
    return metadata
