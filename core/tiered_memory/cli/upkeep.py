"""Commands that look after a whole store, and move memories in and out of it."""

import io
import shutil
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.store import StoreOptions
from tiered_memory.cli.terminal import confirm, note, report, wants_progress
from tiered_memory.display import tables
from tiered_memory.display.wording import counted
from tiered_memory.errors import InvalidInputError


def erase(
    store: StoreOptions,
    scope: Annotated[str, Option("--scope", "-s", metavar="NAME", help="The user.")],
    items: Annotated[
        list[str] | None,
        Option(metavar="PREFIX", help="LangGraph items that go too, as memories.alice. Repeatable."),
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Erase a user's memories and items, bytes included. Asks first."""
    _require_default_database(store)
    with store.open() as memory:
        if not yes:
            count = sum(memory.stats(scope=scope).get(scope, {}).values())
            also = f", and every item under {', '.join(items)}" if items else ""
            confirm(f"erase {counted(count)} from the scope {scope!r}{also}")
        prefixes = [prefix.split(".") for prefix in items or ()]
        erasure = memory.erase(scope=scope, items=prefixes, progress=wants_progress())
    report(asdict(erasure), str(erasure), as_json)


def stats(store: StoreOptions, scopes: options.Scopes, as_json: options.Json = False) -> None:
    """Count the memories by scope and tier. Every scope by default."""
    with store.open() as memory:
        counts = memory.stats() if scopes.chosen() is None else memory.stats(scope=scopes.chosen())
    # JSON has no null key, and no scope can be named "".
    report({name or "": tiers for name, tiers in counts.items()}, tables.stats(counts), as_json)


def consolidate(store: StoreOptions, scopes: options.Scopes, as_json: options.Json = False) -> None:
    """Promote and expire what is due. Every scope by default."""
    with store.open() as memory:
        moves = memory.consolidate(scope=scopes.chosen())
    report(asdict(moves), tables.consolidation(moves), as_json)


def compact(store: StoreOptions, yes: options.Unasked = False, as_json: options.Json = False) -> None:
    """Rewrite a folder, leaving no trace of what was deleted."""
    _require_default_database(store)
    with store.open() as memory:
        memory.compact(progress=wants_progress())
    report({"compacted": True}, f"Compacted {store.location}.", as_json)


def reembed(store: StoreOptions, yes: options.Unasked = False, as_json: options.Json = False) -> None:
    """Move the whole store to the model given as --embedder.

    If it is interrupted, run it again: it goes on where it stopped.
    """
    if store.embedder is None:
        raise InvalidInputError("Name the new model: tiered-memory reembed STORE --embedder NAME")
    with store.open() as memory:
        count = memory.reembed(store.load_embedder(), progress=wants_progress())
    done = f"Embedded {counted(count)} again. From now on, open this store with --embedder {store.embedder}."
    report({"embedded": count, "embedder": store.embedder}, done, as_json)


def download(
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Also copy the model here, for another machine.")
    ] = None,
) -> None:
    """Fetch all that the defaults download: the base model, and the vocabulary for counting tokens."""
    from tiered_memory.models import encoder, hub
    from tiered_memory.models.tokens import as_token_counter

    encoder.base(), as_token_counter(None)("")
    if folder is not None and folder.resolve() != hub.base_folder().resolve():
        folder.mkdir(parents=True, exist_ok=True)
        for name in hub.SAFETENSORS, hub.SENTENCEPIECE:
            shutil.copyfile(hub.base_folder() / name, folder / name)
    use = "" if folder is None else f" To use it, set {hub.FOLDER_VARIABLE} to that folder."
    print(f"{hub.DEFAULT_MODEL} is in {folder or hub.base_folder()}.{use}")


def export(
    store: StoreOptions,
    scopes: options.Scopes,
    file: Annotated[str, Argument(metavar="[FILE]", help="Where to write; - is standard output.")] = "-",
    as_json: options.Json = False,
) -> None:
    """Write memories and their history as JSON lines.

    Unless you name a namespace or a scope, that is every namespace, and import puts each back.
    """
    from tiered_memory.engine import transfer

    if file == "-" and sys.stdout.isatty():
        raise InvalidInputError("Name a file to write, or redirect the output. To read memories, use list.")
    with store.open() as memory:
        write = partial(memory.export_jsonl, scope=scopes.explicit(memory))
        if store.namespace is None and scopes.scope is None:
            write = partial(transfer.back_up, memory._engine())
        if file == "-":
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="\n")
            note(f"Exported {counted(write(sys.stdout))}.")
        else:
            count = write(file)
            report({"exported": count}, f"Exported {counted(count)} to {file}.", as_json)


def import_(
    store: StoreOptions,
    file: Annotated[str, Argument(metavar="FILE", help="A file, a zip or its folder; - is standard input.")],
    scope: Annotated[
        str | None, Option("--scope", "-s", metavar="NAME", help="The scope, where the file names none.")
    ] = None,
    tier: options.Tier = None,
    session: options.Session = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="Whether 01/02/2025 has the day or the month first.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's encoding, such as cp1252. Detected by default.")
    ] = None,
    people: Annotated[
        Literal["one", "several"] | None,
        Option(help="Whether chats under different names are one person's, or each get a scope."),
    ] = None,
    yes: options.Unasked = False,
    as_json: options.Json = False,
) -> None:
    """Read chats or memories from another tool, a CSV or an export.

    It reads ChatGPT's and Claude's exports, JSON messages, LangChain's and LlamaIndex's saved messages,
    mem0's memories, the MCP memory server's file and a LangGraph store's items. The whole file is checked
    before anything is stored. Creates the store if there is none.
    """
    from tiered_memory import importing

    reading = importing.Reading(scope, tier, session, date_order, encoding, people)
    source = sys.stdin.buffer if file == "-" else file
    with importing.checked(source, reading, progress=wants_progress()) as found:
        for reason, count in reading.skipped.items():
            note(f"Skipped {count:,}: {reason}.")
        for message in reading.warnings:
            note(f"Warning: {message}")
        with store.open(create=True) as memory:  # only now, so that a bad file creates no store
            count = found.store(memory._engine(), progress=wants_progress())
            memory.consolidate()
            if scratch := sum(tiers["working"] for tiers in memory.stats().values()):
                note(f"Warning: {counted(scratch)} will not be kept, because the working tier is scratch.")
    if isinstance(found, importing.Export):
        done = f"Imported {counted(count)} that the store lacked."
    else:
        done = f"Imported {counted(count)} into {counted(len(found.scopes), 'scope', 'scopes')}."
    report({"imported": count}, done, as_json)


def _require_default_database(store: StoreOptions) -> None:
    """A folder ignores these options, so we would report the erasure of a store that we never touched."""
    if store.folder and {store.tenant, store.database} - {None, "default_tenant", "default_database"}:
        raise InvalidInputError("In a folder, only the default tenant and database can be reached.")
