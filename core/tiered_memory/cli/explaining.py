"""Why each memory was recalled."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from tiered_memory.display.tables import hit_row
from tiered_memory.display.wording import clipped, moment, shares, visible

if TYPE_CHECKING:
    from tiered_memory.records import Hit

_BAR: Final = 20
_LONGEST: Final = 1_000


def explain(hits: Sequence["Hit"]) -> None:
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
        show(Text(f"{rank}. {visible(clipped(str(row['memory']), _LONGEST))}", "bold"), 0)
        show(
            Text.assemble(
                (f"score {hit.score:.2f}", "bold"), f", {row['tier']}, ", (f"id {visible(hit.id)}", "dim")
            )
        )
        if hit.pinned:
            show(Text("Pinned, so it is recalled whatever the question.", "yellow"))
        for signal, share in shares(hit.why).items():
            bar = (block * max(round(share * _BAR), 1)).ljust(_BAR)
            show(
                Text.assemble(
                    f"{signal:<11}{share:>4.0%} ", (bar, "cyan"), f" {visible(_reason(signal, hit))}"
                )
            )
        print()


def _reason(signal: str, hit: "Hit") -> str:
    return {
        "meaning": f"similarity {hit.similarity:.2f} to the question",
        "words": "shares words with the question",
        "neighbours": "the turns around it match",
        "date": "near the date that the question names",
        "speaker": f"the question names {hit.speaker}",
        "session": f"its session matches: {hit.session}"
        if hit.session
        else "its own match, as it has no session",
        "source": "the kind of memory, and who said it",
        "importance": f"marked {hit.importance:.2f} of 1",
        "use": f"recalls: {hit.access_count:,}, said again: {hit.reinforcements:,}",
        "recency": f"from {moment(hit.at)}",
        "reranker": "the reranker's judgement",
    }.get(signal, "")
