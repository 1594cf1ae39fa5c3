"""Working memories, which are recalled by recency and pass no gate."""

from collections.abc import Sequence

from tiered_memory.entry import Entry
from tiered_memory.recall import weights
from tiered_memory.recall.match import Match, only
from tiered_memory.recall.query import Search

_BY_RECENCY = only("recency")


def newest_first(scratch: Sequence[Entry], search: Search) -> list[Match]:
    matches: list[Match] = []
    for entry in reversed(scratch):
        if not entry.withheld and entry.id not in search.exclude and search.filter.matches(entry):
            passage, similarity = 0, 0.0
            if search.question and entry.vectors is not None:
                cosines = entry.vectors.dot(search.vector).tolist()
                passage, similarity = cosines.index(max(cosines)), min(max(cosines), 1.0)
            score = weights.NEWEST_WORKING * weights.WORKING_DECAY ** len(matches)
            matches.append(Match(entry, entry.spans[passage], score, similarity, _BY_RECENCY))
    return matches
