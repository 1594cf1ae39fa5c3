"""Commands that move memories between a store and a file."""

import io
import sys
from typing import Annotated, Literal

from typer import Argument, Option

from tiered_memory.cli import options
from tiered_memory.cli.choosing import explicit_scope
from tiered_memory.cli.store import Store
from tiered_memory.cli.terminal import note, report, wants_progress
from tiered_memory.display.wording import counted
from tiered_memory.errors import InvalidInputError


def export(
    store: Store,
    file: Annotated[str, Argument(metavar="[FILE]", help="Where to write; - is standard output.")] = "-",
    scope: options.Scope = None,
    all_scopes: options.AllScopes = False,
    as_json: options.Json = False,
) -> None:
    """Write memories and their history as JSON lines."""
    if file == "-" and sys.stdout.isatty():
        raise InvalidInputError("Name a file to write, or redirect the output. To read memories, use list.")
    with store.open() as memory:
        whose = explicit_scope(memory, scope, all_scopes)
        if file == "-":
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="\n")
            note(f"Exported {counted(memory.export_jsonl(sys.stdout, scope=whose))}.")
        else:
            count = memory.export_jsonl(file, scope=whose)
            report({"exported": count}, f"Exported {counted(count)} to {file}.", as_json)


def import_(
    store: Store,
    file: Annotated[str, Argument(metavar="FILE", help="What to read; - is standard input.")],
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
    yes: options.Unasked = False,
    as_json: options.Json = False,
) -> None:
    """Read an export, a CSV, chat messages or mem0's memories.

    The whole file is checked before anything is stored. Creates the store if there is none.
    """
    from tiered_memory.importing import Export, Request, read

    found = read(file, Request(scope, tier, session, date_order, encoding, remark=note))
    with store.open(create=True, before_write=found.check if isinstance(found, Export) else None) as memory:
        if isinstance(found, Export):
            count = memory.import_jsonl(found.file, progress=wants_progress())
            done = f"Imported {counted(count)} that the store lacked."
        else:
            records = memory.remember(map(dict, found), progress=wants_progress())
            count = len({(record.scope, record.id) for record in records})
            scopes = counted(len({record.scope for record in records}), "scope", "scopes")
            done = f"Imported {counted(count)} into {scopes}."
        memory.consolidate()
        if scratch := sum(tiers["working"] for tiers in memory.stats().values()):
            note(f"Warning: {counted(scratch)} will not be kept, because the working tier is scratch.")
    report({"imported": count}, done, as_json)
