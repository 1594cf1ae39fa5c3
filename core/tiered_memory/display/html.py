"""Tables for notebooks. Colours are translucent or inherited, so they suit light and dark themes alike."""

import html
from dataclasses import replace
from itertools import islice
from typing import Final

from tiered_memory import records
from tiered_memory.conversation import Conversation
from tiered_memory.display import tables
from tiered_memory.display.tables import Cell, Meter, Table
from tiered_memory.display.wording import clipped, short_id, visible
from tiered_memory.events import Consolidation
from tiered_memory.records import Context, Explanation, Hit, Record, RecordStream, as_html

MAX_ROWS: Final = 50
MAX_CELL: Final = 400
MAX_BLOCK: Final = 20_000

_PROSE: Final = ("memory", "fact", "replaces", "message", "value", "scope", "id")  # these may wrap anywhere
_CELL: Final = "padding:4px 10px;vertical-align:top;border-bottom:1px solid rgba(128,128,128,.25)"
_BADGE: Final = "padding:1px 7px;border-radius:9px"
_TIER_COLOURS: Final = {
    "working": "150,150,150",
    "short_term": "230,159,0",
    "semantic": "0,130,220",
    "episodic": "0,170,120",
    "procedural": "204,110,180",
}


def render(table: Table, prompt: str = "") -> str:
    """The table, and under it the text of a prompt, folded away."""
    rows = list(islice(table.rows, MAX_ROWS))
    parts = [f'<div style="margin:4px 0;font-weight:600">{_content(table.caption)}</div>']
    if rows:
        head = "".join(_cell("th", name, cell, _escaped(name)) for name, cell in rows[0].items())
        body = "".join(
            f"<tr>{''.join(_cell('td', name, cell, _content(cell, name)) for name, cell in row.items())}</tr>"
            for row in rows
        )
        parts.append(
            '<table style="border-collapse:collapse;table-layout:auto;margin:0">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )
    if table.size > len(rows):
        parts.append(f'<div style="margin:4px 0;opacity:.7">… and {table.size - len(rows):,} more</div>')
    if prompt:
        lines = "\n".join(map(_escaped, clipped(prompt, MAX_BLOCK).split("\n")))
        parts.append(
            '<details style="margin:6px 0"><summary style="cursor:pointer">Text for the prompt</summary>'
            f'<pre style="white-space:pre-wrap;overflow-wrap:anywhere;margin:6px 0">{lines}</pre></details>'
        )
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


@as_html.register
def _record(record: Record) -> str:
    return render(tables.hits([record]) if isinstance(record, Hit) else tables.details(record))


@as_html.register
def _context(block: Context) -> str:
    missed = render(tables.misses(block.misses)) if isinstance(block, Explanation) else ""
    return render(tables.context(block), prompt=block.text) + missed


@as_html.register
def _stream(stream: RecordStream) -> str:
    """Only the first are read, since a store may hold millions."""
    first = list(islice(stream.read(), MAX_ROWS + 1))
    table = tables.records(first[:MAX_ROWS], stream.now)
    return render(replace(table, caption=f"The first {table.caption}") if len(first) > MAX_ROWS else table)


as_html.register(records.Hits, lambda hits: render(tables.hits(hits)))
as_html.register(records.Records, lambda listed: render(tables.records(listed, listed.now)))
as_html.register(records.History, lambda versions: render(tables.history(versions, versions.now)))
as_html.register(records.Fact, lambda fact: render(tables.profile([fact])))
as_html.register(records.Facts, lambda facts: render(tables.profile(facts)))
as_html.register(Conversation, lambda chat: render(tables.messages(chat.history(), repr(chat))))
as_html.register(records.Stats, lambda counts: render(tables.stats(counts)))
as_html.register(Consolidation, lambda report: render(tables.consolidation(report)))


def _cell(tag: str, column: str, cell: Cell, content: str) -> str:
    wrap = tag == "td" and column in _PROSE and len(str(cell)) > 32
    flow = "overflow-wrap:anywhere;min-width:18em;max-width:44em" if wrap else "white-space:nowrap"
    if column == "why":
        flow = "min-width:8em"
    align = "right" if isinstance(cell, int) else "left"
    return f'<{tag} style="{_CELL};text-align:{align};{flow}">{content}</{tag}>'


def _content(cell: Cell, column: str = "") -> str:
    if isinstance(cell, int):
        return f"{cell:,}" if cell else '<span style="opacity:.4">0</span>'
    if isinstance(cell, Meter):
        bar = "display:inline-block;height:8px;border-radius:4px;vertical-align:middle"
        return (
            f'{_escaped(cell.label)} <span style="{bar};width:48px;line-height:0;font-size:0;'
            f'background-color:rgba(128,128,128,.25)"><span style="{bar};width:{cell.fraction:.0%};'
            'background-color:rgb(0,130,220)"></span></span>'
        )
    text = _escaped(clipped(short_id(cell) if column == "id" else cell, MAX_CELL))
    if column in ("tier", "from", "to") and (colour := _TIER_COLOURS.get(cell.partition(",")[0])):
        return f'<span style="{_BADGE};background-color:rgba({colour},.25)">{text}</span>'
    return text


def _escaped(text: str) -> str:
    # Some viewers typeset $...$ and \(...\) whatever the class says, but none does across elements.
    return html.escape(visible(text)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")
