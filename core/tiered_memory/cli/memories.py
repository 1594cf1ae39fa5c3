"""Commands that store, show and delete memories."""

import io
import sys
from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.options import time_option, typed
from tiered_memory.cli.store import StoreOptions
from tiered_memory.cli.terminal import confirm, note, report, say, show_reasons
from tiered_memory.display import tables
from tiered_memory.display.wording import clipped, counted
from tiered_memory.errors import InvalidInputError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory
    from tiered_memory.records import Context, Miss, Record

# With no --budget, --explain is about the best few memories, whatever their length.
_K: Final = 5
_AMPLE: Final = 100_000


def remember(
    store: StoreOptions,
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
    timezone: options.Timezone = None,
    as_json: options.Json = False,
) -> None:
    """Store one memory. Creates the store if there is none."""
    from tiered_memory.notes import as_note

    if text == "-":
        text = _standard_input()
    fields = dict(text=text, scope=scope, tier=tier, id=id, importance=importance, speaker=speaker)
    more = dict(metadata=options.metadata_of(metadata), session=session, ttl=ttl, pinned=pinned)
    checked = as_note(fields | more | options.in_zone(timezone, at=at))
    with store.open(create=True) as memory:
        record = memory.remember(dict(checked))
    if record.tier == "working":
        note("Warning: working memory ends with this command, unless it is important enough to move up.")
    report(record, f"Remembered {record.id} in {record.tier}.", as_json)


def recall(
    store: StoreOptions,
    query: Annotated[str, Argument(metavar="QUERY", help="A question, or a user's message.")],
    filters: options.Filters,
    scope: options.Scope = None,
    k: Annotated[
        int | None,
        Option("-k", "--k", "--limit", metavar="N", help="The most to recall. 5 without --budget."),
    ] = None,
    budget: Annotated[
        int | None, Option(metavar="TOKENS", help="Print the block for a prompt, within this many tokens.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show why each memory was recalled, and what just missed.")
    ] = False,
    threshold: Annotated[
        float | None, Option(metavar="COSINE", help="A floor on similarity, in place of the default gate.")
    ] = None,
    as_of: Annotated[datetime | None, time_option("Recall the values that held then.")] = None,
    shared: options.Shared = None,
    as_json: options.Json = False,
) -> None:
    """Find the memories that bear on a question, best first."""
    asked = filters.keywords(as_of=as_of)
    asked |= dict(scope=scope, shared=shared, timezone=filters.timezone, k=k, threshold=threshold)
    with store.open() as memory:
        block: Context | None = None
        misses: list[Miss] = []
        if explain:
            asked |= {"budget": _AMPLE, "k": _K if k is None else k} if budget is None else {"budget": budget}
            block = memory.explain(query, **asked)
            misses = block.misses
        elif budget is not None:
            block = memory.context(query, budget=budget, **asked)
        hits = memory.recall(query, **asked) if block is None else block.hits
        if not hits and not as_json:
            within = "" if budget is None else f" within {budget:,} tokens"
            advice = "" if explain else " To see the nearest memories, pass --explain."
            note(f"Nothing recalled{within}.{options.scope_hint(memory, scope) or advice}")
    if explain and not as_json:
        show_reasons(hits, scope)
        if misses:
            report(misses, tables.misses(misses), as_json)
    elif budget is None and (hits or as_json):
        report(hits, tables.hits(hits), as_json)
    if block is not None and budget is not None:
        _report_block(block, {"misses": misses} if explain else {}, as_json)


def profile(
    store: StoreOptions,
    scope: options.Scope = None,
    topic: Annotated[
        str | None, Option(metavar="NAME", help="Only one topic, such as health or work.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show what is known of a user now: facts and standing instructions."""
    with store.open() as memory:
        facts = memory.profile(scope=scope, topic=topic)
        if not facts and (hint := options.scope_hint(memory, scope)):
            note(hint.strip())
    report(facts, tables.profile(facts), as_json)


def list_(
    store: StoreOptions,
    scopes: options.Scopes,
    filters: options.Filters,
    limit: Annotated[int | None, Option("--limit", "-n", metavar="N", min=0, help="Only the last N.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show a scope's memories, oldest first.

    Those that the user asked to forget are marked as withheld.
    """
    whose, asked = scopes.chosen(), filters.keywords()
    with store.open() as memory:
        if limit is None or scopes.all_scopes:
            records = list(deque(memory.records(scope=whose, **asked), limit))
        else:
            records = list(memory.records(scope=whose, limit=limit, newest_first=True, **asked))[::-1]
        if not records and not scopes.all_scopes and (hint := options.scope_hint(memory, scopes.scope)):
            note(hint.strip())
    report(records, tables.records(records, datetime.now(UTC)), as_json)


def history(
    store: StoreOptions,
    id: Annotated[str, Argument(metavar="ID", help="The memory's id, as `list` shows it.")],
    scope: options.Scope = None,
    as_json: options.Json = False,
) -> None:
    """Show every version of a memory."""
    with store.open() as memory:
        versions = memory.history(options.full_id(memory, id, scope), scope=scope)
    report(versions, tables.history(versions, datetime.now(UTC)), as_json)


def forget(
    store: StoreOptions,
    ids: Annotated[
        list[str], Argument(metavar="ID...", help="The memories' ids, as `list` or `profile` shows them.")
    ],
    scope: options.Scope = None,
    yes: options.Unasked = False,
    as_json: options.Json = False,
) -> None:
    """Delete memories or facts by id, with their history, replies and echoes."""
    with store.open() as memory:
        ids = [options.full_id(memory, id, scope) for id in ids]
        taken = memory.preview_forget(ids, scope=scope)
        report({"deleted": memory.forget(ids, scope=scope)}, _outcome(memory, taken), as_json)


def forget_about(
    store: StoreOptions,
    topic: Annotated[str, Argument(metavar="TOPIC", help='What to forget, such as "my medication".')],
    scope: options.Scope = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be deleted.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Delete the exchanges and memories about a topic. Shows them and asks first."""
    with store.open() as memory:
        about = partial(memory.forget_about, topic, scope=scope)
        found = about(dry_run=dry_run or not yes)
        if found and not (dry_run or yes):
            for record in found:
                note(f"  {record.speaker or record.tier}: {clipped(record.text, 200)}")
            confirm(f"delete the {counted(len(found))} above")
            # Only what was shown: on a served store, more may have been said meanwhile.
            since = {record.id for record in about(dry_run=True)} - {record.id for record in found}
            found = about(spare=sorted(since))
        if not found:
            note(f"Nothing is about that.{options.scope_hint(memory, scope)}")
        report(found, tables.records(found, datetime.now(UTC)), as_json)
        if found:
            note("Nothing was deleted: this is a dry run." if dry_run else _outcome(memory, found))


def clear(
    store: StoreOptions,
    scopes: options.Scopes,
    filters: options.Filters,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Delete every memory that matches. Asks first."""
    asked = filters.keywords()
    with store.open() as memory:
        asked["scope"] = scopes.explicit(memory)
        if not yes and (count := sum(1 for _ in memory.records(**asked))):
            place = f"the scope {scopes.scope!r}" if scopes.scope else store.location
            confirm(f"delete {counted(count)} from {'every scope' if scopes.all_scopes else place}")
            yes = True
        count = memory.clear(**asked) if yes else 0
    report({"deleted": count}, f"Deleted {counted(count)}.", as_json)


def _outcome(memory: "TieredMemory", taken: list["Record"]) -> str:
    """A message keeps its other facts, and what only a model linked to a fact can be restored."""
    now = (memory.get(record.id, scope=record.scope) for record in taken)
    counts = Counter("Deleted" if not r else "Withheld" if r.withheld else "Cut words out of" for r in now)
    return " ".join(f"{done} {counted(count)}." for done, count in counts.items()) or "Deleted nothing."


def _report_block(block: "Context", more: dict[str, object], as_json: bool) -> None:
    if as_json:
        fields = dict(text=block.text, tokens=block.tokens, budget=block.budget, hits=block.hits)
        report(fields | more, "", as_json)
    elif block.text:
        for line in block.text.split("\n"):
            say(line)
        note(str(tables.context(block).caption))


def _standard_input() -> str:
    """Programs write UTF-8 to a pipe, while Python on Windows would read it in the system's code page."""
    import chardet

    from tiered_memory.arguments import MAX_TEXT

    if not isinstance(source := sys.stdin, io.TextIOWrapper):
        return str(source.read(MAX_TEXT + 2)).removesuffix("\n")
    if len(data := source.buffer.read(limit := 4 * (MAX_TEXT + 2))) == limit:
        raise InvalidInputError(f"The text is longer than the limit of {MAX_TEXT:,} characters.")
    guess = chardet.detect(data, max_bytes=limit, include_encodings=["utf-8", "utf-8-sig", source.encoding])
    try:
        return io.TextIOWrapper(io.BytesIO(data), guess["encoding"]).read().removesuffix("\n")
    except UnicodeError:
        raise InvalidInputError("Standard input is not UTF-8 text. Convert it first.") from None
