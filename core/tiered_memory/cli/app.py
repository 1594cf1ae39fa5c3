"""The commands, in the order in which help lists them."""

from typing import Annotated

import typer

from tiered_memory.cli import memories, page, serving, upkeep
from tiered_memory.cli.store import on_store

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # Rich's help takes longer to import than all the rest
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tiered-memory {version('llm-tiered-memory')}")
        raise typer.Exit


@app.callback()
def tiered_memory(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Look into a memory store and look after it. The store, a folder or a URL, comes first:

    tiered-memory recall ./memory "dinner" --scope alice
    """


for command in (
    memories.remember,
    memories.recall,
    memories.profile,
    memories.list_,
    memories.history,
    memories.forget,
    memories.forget_about,
    memories.clear,
    upkeep.erase,
    upkeep.stats,
    upkeep.consolidate,
    upkeep.compact,
    upkeep.export,
    upkeep.import_,
    upkeep.reembed,
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(on_store(command))
app.command()(upkeep.download)
app.command()(serving.serve)
app.command()(on_store(serving.mcp))
app.command()(on_store(page.ui))
