"""Commands that store memories and show them."""

import sys
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.choosing import chosen_scope, full_id, scope_hint
from tiered_memory.cli.explaining import explain as explain_hits
from tiered_memory.cli.options import metadata_of, time_option, typed
from tiered_memory.cli.store import Store
from tiered_memory.cli.terminal import note, report, say
from tiered_memory.display import tables


def remember(
    store: Store,
    text: Annotated[str, Argument(metavar="TEXT", help="What to remember, or - to read standard input.")],
    scope: options.Scope = None,
    tier: options.Tier = None,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Name it. A new text under one id replaces the old.")
    ] = None,
    importance: Annotated[float | None, Option(metavar="0..1", help="0.3 by default.")] = None,
    metadata: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Repeatable.")] = None,
    speaker: Annotated[str | None, Option(metavar="NAME", help="Who said it.")] = None,
    session: options.Session = None,
    at: Annotated[datetime | None, time_option("When it happened. Now by default.")] = None,
    ttl: Annotated[
        timedelta | None,
        Option(metavar="DURATION", parser=typed("ttl"), help="Forget it after this long: 90m, 12h, 30d."),
    ] = None,
    pinned: Annotated[
        bool | None, Option("--pinned/--unpinned", help="Put it in every context of its scope, or stop.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Store one memory. Creates the store if there is none."""
    from tiered_memory.arguments import MAX_TEXT
    from tiered_memory.notes import as_note

    if text == "-":
        text = sys.stdin.read(MAX_TEXT + 2).removesuffix("\n")
    fields = dict(text=text, scope=scope, tier=tier, id=id, importance=importance, speaker=speaker)
    checked = as_note(
        fields | dict(metadata=metadata_of(metadata), session=session, at=at, ttl=ttl, pinned=pinned)
    )
    with store.open(create=True) as memory:
        record = memory.remember(dict(checked))
    if record.tier == "working":
        note("Warning: working memory ends with this command, unless it is important enough to move up.")
    report(record, f"Remembered {record.id} in {record.tier}.", as_json)


def recall(
    store: Store,
    query: Annotated[str, Argument(metavar="QUERY", help="A question, or a user's message.")],
    scope: options.Scope = None,
    k: Annotated[
        int | None,
        Option("-k", "--k", "--limit", metavar="N", help="The most to recall. 5 without --budget."),
    ] = None,
    budget: Annotated[
        int | None, Option(metavar="TOKENS", help="Print the block for a prompt, within this many tokens.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Show why each memory was recalled.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="COSINE", help="A floor on similarity, in place of the default gate.")
    ] = None,
    tier: options.Tiers = None,
    session: options.Session = None,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    as_of: Annotated[datetime | None, time_option("Recall the values that held then.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find the memories that bear on a question, best first."""
    filters: dict[str, Any] = dict(scope=scope, k=k, threshold=threshold, tier=tier, session=session)
    filters |= dict(where=metadata_of(where), since=since, until=until, as_of=as_of)
    with store.open() as memory:
        block = None if budget is None else memory.context(query, budget=budget, **filters)
        hits = memory.recall(query, **filters) if block is None else block.hits
        if not hits and not as_json:
            advice = " To see the nearest memories, pass --threshold -1." * (threshold is None)
            within = "" if budget is None else f" within {budget:,} tokens"
            note(f"Nothing recalled{within}.{scope_hint(memory, scope) or advice}")
            return
    if explain and not as_json:
        explain_hits(hits)
    elif block is None:
        report(hits, tables.hits(hits), as_json)
    if block is not None and as_json:
        report(dict(text=block.text, tokens=block.tokens, budget=block.budget, hits=hits), "", as_json)
    elif block is not None:
        for line in block.text.split("\n"):
            say(line)
        note(str(tables.context(block).caption))


def list_(
    store: Store,
    scope: options.Scope = None,
    all_scopes: options.AllScopes = False,
    tier: options.Tiers = None,
    session: options.Session = None,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int | None, Option("--limit", "-n", metavar="N", min=0, help="Only the last N.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show a scope's memories, oldest first."""
    whose, metadata = chosen_scope(scope, all_scopes), metadata_of(where)
    with store.open() as memory:
        found = memory.records(
            scope=whose, tier=tier, session=session, where=metadata, since=since, until=until
        )
        records = list(deque(found, limit))
        if not records and not all_scopes and (hint := scope_hint(memory, scope)):
            note(hint.strip())
    report(records, tables.records(records, datetime.now(UTC)), as_json)


def history(
    store: Store,
    id: Annotated[str, Argument(metavar="ID", help="The memory's id, as `list` shows it.")],
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Show every version of a memory."""
    with store.open() as memory:
        versions = memory.history(full_id(memory, id, scope), scope=scope)
    report(versions, tables.history(versions, datetime.now(UTC)), as_json)
