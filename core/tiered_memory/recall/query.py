"""A question, embedded and read, ready to be put to an index."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.filters import Filter
from tiered_memory.models.calibration import Chance
from tiered_memory.models.embedder import Embedder
from tiered_memory.models.reranker import Reranker
from tiered_memory.recall.dates import Period, periods
from tiered_memory.recall.passages import PASSAGE_BYTES
from tiered_memory.recall.terms import terms, words

_NO_FILTER = Filter()
_UNKNOWN = Chance(0.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Search:
    text: str
    vector: Vectors  # empty when the text is blank
    now: int
    embedder: Embedder
    filter: Filter = _NO_FILTER
    threshold: float | None = None
    as_of: int | None = None
    exclude: Collection[str] = ()  # ids never to return
    lead_up: str = ""  # the conversation's previous turn
    reranker: Reranker | None = None
    chance: Chance = _UNKNOWN
    words: frozenset[str] = frozenset()
    terms: Mapping[str, float] = field(default_factory=dict)  # and how much each counts
    periods: Sequence[Period] = ()


def prepare(
    text: str,
    *,
    embedder: Embedder,
    now: int,
    filter: Filter = _NO_FILTER,
    threshold: float | None = None,
    as_of: int | None = None,
    lead_up: str = "",
    reranker: Reranker | None = None,
) -> Search:
    """Does all of a search's work that needs no index, so that none of it needs a lock."""
    text = _ends(text.strip(), 2 * PASSAGE_BYTES)
    return Search(
        text=text,
        vector=embedder.query(text) if text else np.zeros(0, np.float32),
        now=now,
        embedder=embedder,
        filter=filter,
        threshold=threshold,
        as_of=as_of,
        lead_up=lead_up,
        reranker=reranker,
        chance=embedder.chance() if text else _UNKNOWN,
        words=frozenset(words(text)),
        terms=dict.fromkeys(terms(text), 1.0),
        periods=periods(text, now if as_of is None else as_of),
    )


def _ends(text: str, size: int) -> str:
    """What a long paste asks is at its start or at its end."""
    return text if len(text) <= size else f"{text[: size // 2]}\n{text[-size // 2 :]}"
