"""The commands, in the order in which help lists them."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer

from tiered_memory.cli import memories, page, serving, upkeep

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


def _spread(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, in the parameter's place."""
    own, kinds = inspect.signature(command).parameters, command.__annotations__
    groups = {name: inspect.signature(kinds[name]).parameters for name in own if is_dataclass(kinds[name])}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = kinds[name](*map(given.pop, fields))
        command(**given)

    shown = [field for name in own for field in groups.get(name, {name: own[name]}).values()]
    # Which store it is matters least, so help lists those options last.
    shown.sort(key=lambda field: field.name in groups.get("store", ()) and field.default is None)
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {field.name: field.annotation for field in shown}
    return run


for command in (
    *(memories.remember, memories.recall, memories.profile, memories.list_, memories.history),
    *(memories.forget, memories.forget_about, memories.clear, upkeep.erase),
    *(upkeep.stats, upkeep.consolidate, upkeep.compact, upkeep.export, upkeep.import_),
    *(upkeep.reembed, upkeep.download, serving.serve, serving.mcp, page.ui),
):
    app.command(command.__name__.rstrip("_").replace("_", "-"))(_spread(command))
