"""Commands that look after a whole store."""

from dataclasses import asdict

from tiered_memory.cli import options
from tiered_memory.cli.choosing import chosen_scope
from tiered_memory.cli.store import Store
from tiered_memory.cli.terminal import report, wants_progress
from tiered_memory.display import tables
from tiered_memory.display.wording import counted
from tiered_memory.errors import InvalidInputError


def stats(
    store: Store,
    scope: options.Scope = None,
    all_scopes: options.AllScopes = False,
    as_json: options.Json = False,
) -> None:
    """Count the memories by scope and tier. Every scope by default."""
    with store.open() as memory:
        counts = memory.stats(scope=chosen_scope(scope, all_scopes or scope is None))
    # JSON has no null key, and no scope can be named "".
    report({name or "": tiers for name, tiers in counts.items()}, tables.stats(counts), as_json)


def consolidate(
    store: Store,
    scope: options.Scope = None,
    all_scopes: options.AllScopes = False,
    as_json: options.Json = False,
) -> None:
    """Promote and expire what is due. Every scope by default."""
    with store.open() as memory:
        moves = memory.consolidate(scope=chosen_scope(scope, all_scopes))
    report(asdict(moves), tables.consolidation(moves), as_json)


def compact(store: Store, yes: options.Unasked = False, as_json: options.Json = False) -> None:
    """Rewrite a folder, leaving no trace of what was deleted."""
    with store.open() as memory:
        memory.compact(progress=wants_progress())
    report({"compacted": True}, f"Compacted {store.location}.", as_json)


def reembed(store: Store, yes: options.Unasked = False, as_json: options.Json = False) -> None:
    """Move the whole store to the model given as --embedder.

    If it is interrupted, run it again: it goes on where it stopped.
    """
    if store.embedder is None:
        raise InvalidInputError("Name the new model: tiered-memory reembed STORE --embedder NAME")
    with store.open() as memory:
        count = memory.reembed(store.load_embedder(), progress=wants_progress())
    done = (
        f"Embedded {counted(count)} again. From now on, open this store with the embedder {store.embedder}."
    )
    report({"embedded": count, "embedder": store.embedder}, done, as_json)
