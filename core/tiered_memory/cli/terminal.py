"""Talking to the user. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

import typer

from tiered_memory.display.tables import Cell, Table, hit_row
from tiered_memory.display.wording import clipped, moment, shares, short_id, visible
from tiered_memory.errors import InvalidInputError

if TYPE_CHECKING:
    from tiered_memory.records import Hit

MAX_ROWS: Final = 200
MAX_CELL: Final = 400

_BAR: Final = 20
_LONGEST_EXPLAINED: Final = 1_000
_WRAPPED: Final = ("memory", "fact", "replaces", "why", "scope", "id")
_STYLES: Final = {"id": "dim", "tier": "cyan", "score": "bold", "why": "dim"}


def say(line: str) -> None:
    print(visible(line), flush=True)


def note(line: str) -> None:
    print(visible(line), file=sys.stderr)


def report(result: object, shown: str | Table, as_json: bool) -> None:
    """Print the result for a script, or what is `shown` of it to a person."""
    if as_json:
        say(json.dumps(result, default=_plain))  # in ASCII, so no character can act on a terminal
    elif isinstance(shown, str):
        say(shown)
    elif sys.stdout.isatty():
        _draw(shown)
    else:
        _write_lines(shown)


def wants_progress() -> bool:
    return sys.stderr.isatty()


def confirm(action: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidInputError(f"This would {action}. There is no terminal to ask on, so pass --yes.")
    print(visible(f"This will {action}. Go on? [y/N] "), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise typer.Abort


def _plain(value: Any) -> object:
    return value.isoformat() if isinstance(value, datetime) else value.model_dump(exclude={"embedding"})


def _write_lines(table: Table) -> None:
    """For grep and cut: a row a line, with tabs between the cells, and nothing shortened."""
    for number, row in enumerate(table.rows):
        if not number:
            print(*row, sep="\t")
        print(*(visible(str(cell)) for cell in row.values()), sep="\t")
    if not table.size:
        say(str(table.caption))


def _draw(table: Table) -> None:
    import rich.table
    from rich import box
    from rich.console import Console
    from rich.text import Text

    def text(column: str, cell: Cell) -> Text:  # Rich reads no markup in a Text
        value = f"{cell:,}" if isinstance(cell, int) else str(cell)
        return Text(visible(clipped(short_id(value) if column == "id" else value, MAX_CELL)))

    if rows := list(islice(table.rows, MAX_ROWS)):
        grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column, cell in rows[0].items():
            longest = max(len(text(column, row[column])) for row in rows)
            grid.add_column(
                column,
                style=_STYLES.get(column),
                justify="right" if isinstance(cell, int) else "left",
                no_wrap=column not in _WRAPPED or longest < 16,
                overflow="fold",
            )
        for row in rows:
            grid.add_row(*(text(column, cell) for column, cell in row.items()))
        Console().print(grid, "")
    rest = f". These are the first {len(rows)}: a pipe or --json gets them all." * (table.size > len(rows))
    say(f"{table.caption}{rest}")


def show_reasons(hits: Sequence["Hit"], scope: str | None) -> None:
    """Why each memory was recalled. One from another scope than the user's says so."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    console = Console(highlight=False, markup=False, emoji=False)
    block = "#" if console.options.ascii_only else "█"

    def show(text: Text, indent: int = 3) -> None:
        if console.is_terminal:
            console.print(Padding(text, (0, 0, 0, indent), expand=False))
        else:
            print(" " * indent + text.plain)

    for rank, hit in enumerate(hits, 1):
        row = hit_row(hit)
        show(Text(f"{rank}. {visible(clipped(str(row['memory']), _LONGEST_EXPLAINED))}", "bold"), 0)
        score, id = (f"score {hit.score:.2f}", "bold"), (f"id {visible(hit.id)}", "dim")
        show(Text.assemble(score, f", {row['tier']}, ", id))
        if hit.scope != scope:
            show(Text(f"From the shared scope {visible(str(hit.scope))}.", "yellow"))
        if hit.pinned:
            show(Text("Pinned, so it is recalled whatever the question.", "yellow"))
        for signal, share in shares(hit.why).items():
            bar = (block * max(round(share * _BAR), 1)).ljust(_BAR)
            reason = visible(_reason(signal, hit))
            show(Text.assemble(f"{signal:<11}{share:>4.0%} ", (bar, "cyan"), f" {reason}"))
        print()


def _reason(signal: str, hit: "Hit") -> str:
    return {
        "meaning": f"similarity {hit.similarity:.2f} to the question",
        "words": "shares words with the question",
        "fact": "a lasting fact, on a subject that the question needs",
        "newer": "the newer value of a fact that is shown",
        "instruction": "a standing instruction",
        "neighbours": "the turns around it match",
        "date": "near the date that the question names",
        "speaker": f"the question names {hit.speaker}",
        "session": f"its session matches: {hit.session}" if hit.session else "its own match: no session",
        "source": "the kind of memory, and who said it",
        "importance": f"marked {hit.importance:.2f} of 1",
        "use": f"recalls: {hit.access_count:,}, said again: {hit.reinforcements:,}",
        "recency": f"from {moment(hit.at)}",
        "reranker": "the reranker's judgement",
    }.get(signal, "")
