"""Commands that delete memories."""

from typing import Annotated, Any

from typer import Argument

from tiered_memory.cli import options
from tiered_memory.cli.choosing import explicit_scope, full_id
from tiered_memory.cli.store import Store
from tiered_memory.cli.terminal import confirm, report
from tiered_memory.display.wording import counted


def forget(
    store: Store,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The memories' ids, as `list` shows them.")],
    scope: options.Scope = None,
    yes: options.Unasked = False,
    as_json: options.Json = False,
) -> None:
    """Delete memories by id, with their history."""
    with store.open() as memory:
        count = memory.forget([full_id(memory, id, scope) for id in ids], scope=scope)
    report({"deleted": count}, f"Forgot {counted(count)}.", as_json)


def clear(
    store: Store,
    scope: options.Scope = None,
    all_scopes: options.AllScopes = False,
    tier: options.Tiers = None,
    session: options.Session = None,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Delete every memory that matches. Asks first."""
    filters: dict[str, Any] = dict(tier=tier, session=session, since=since, until=until)
    filters["where"] = options.metadata_of(where)
    with store.open() as memory:
        whose = explicit_scope(memory, scope, all_scopes)
        if not yes and (count := sum(1 for _ in memory.records(scope=whose, **filters))):
            place = "every scope" if all_scopes else f"the scope {scope!r}" if scope else store.location
            confirm(f"delete {counted(count)} from {place}")
            yes = True
        count = memory.clear(scope=whose, **filters) if yes else 0
    report({"deleted": count}, f"Deleted {counted(count)}.", as_json)
