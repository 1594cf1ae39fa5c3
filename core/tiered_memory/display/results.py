"""Lists and dicts that a notebook shows as tables. They equal plain ones, and do no work until shown."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tiered_memory.display import html, tables

if TYPE_CHECKING:
    from tiered_memory.records import Hit, Record


class Hits(list["Hit"]):
    def _repr_html_(self) -> str:
        return html.render(tables.hits(self))


class Records(list["Record"]):
    """`now` is the store's time when they were read, from which their ages are counted."""

    def __init__(self, records: Iterable["Record"], now: datetime | None = None) -> None:
        super().__init__(records)
        self._now = now or datetime.now(UTC)  # `dataclasses.asdict` rebuilds a list from its items alone

    def _repr_html_(self) -> str:
        return html.render(tables.records(self, self._now))


class History(Records):
    def _repr_html_(self) -> str:
        return html.render(tables.history(self, self._now))


class Stats(dict[str | None, dict[str, int]]):
    def _repr_html_(self) -> str:
        return html.render(tables.stats(self))
