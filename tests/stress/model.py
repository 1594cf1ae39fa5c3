"""What one scope should do, and a check that a history of calls did it.

A history is right if it is linearizable: each call can be given one moment, between its start and its return,
so that the calls, taken in that order, return what they would from a plain dict. A call that failed may take
effect once, at any later moment, or never. That rules out a write lost, undone or applied twice, a forgotten
memory that is back, a read older than a write that had returned, and a write that shows in part.
"""

import heapq
import math
from dataclasses import dataclass
from itertools import combinations, count
from typing import NamedTuple

from tiered_memory import ALL_SCOPES, MemoryNotFoundError

SESSION = "chat"
DEFAULT_IMPORTANCE = 0.3


class Memory(NamedTuple):
    texts: tuple[str, ...] = ()  # of its versions, oldest first
    importance: float = DEFAULT_IMPORTANCE
    reinforcements: int = 0
    is_turn: bool = False


@dataclass
class Call:
    """`began` and `ended` are places in the schedule's trace. A call that failed never ends."""

    who: str
    scope: str
    action: tuple
    began: int
    ended: float = math.inf
    result: object = None


def perform(memory, scope, action):
    """Makes the call on a real store, and gives its result in the form that `expect` does."""
    match action:
        case "remember", tier, texts:
            items = [{"id": id, "text": text} for id, text in texts.items()]
            memory.remember(items, scope=scope, tier=tier)
        case "update", id, fields:
            try:
                return memory.update(id, scope=scope, **fields).text
            except MemoryNotFoundError:
                return None
        case "record", message, answer:
            _chat(memory, scope).record(message, answer)
        case "forget", ids:
            return memory.forget(ids, scope=scope)
        case ("clear",):
            return memory.clear(scope=scope)
        case ("clear the chat",):
            return memory.clear(scope=scope, session=SESSION)
        case ("clear every scope",):
            memory.clear(scope=ALL_SCOPES)
        case ("consolidate",):
            memory.consolidate(scope=scope)
        case ("compact",):
            memory.compact()
        case "reembed", embedder:
            memory.reembed(embedder)
        case ("records",):
            return sorted((r.text, r.importance, r.reinforcements) for r in memory.records(scope=scope))
        case "versions", id:
            return tuple(version.text for version in memory.history(id, scope=scope))
        case ("recall",):
            hits = memory.recall("note", scope=scope, tier=["semantic", "short_term"], k=1_000, threshold=-1)
            return sorted(hit.text for hit in hits)
        case ("history",):
            return [message["content"] for message in _chat(memory, scope).history()]
        case ("stats",):
            return sum(memory.stats().get(scope, {}).values())
        case _:
            raise ValueError(action)


def expect(state, action):
    """Makes the call on a dict of `Memory` by id, in place."""
    match action:
        case "remember", _, texts:
            for id, text in texts.items():
                old = state.get(id, Memory())
                if old.texts[-1:] == (text,):
                    state[id] = old._replace(reinforcements=old.reinforcements + 1)
                else:
                    state[id] = old._replace(texts=(*old.texts, text))
        case "update", id, fields if id in state:
            old = state[id]
            texts = (*old.texts, fields["text"]) if "text" in fields else old.texts
            state[id] = old._replace(texts=texts, importance=fields.get("importance", old.importance))
            return texts[-1]
        case "record", *said:
            state.update({text: Memory((text,), is_turn=True) for text in said})
        case "forget", ids:
            return _delete(state, ids)
        case ("clear",):
            return _delete(state, list(state))
        case ("clear the chat",):
            return _delete(state, [id for id, memory in state.items() if memory.is_turn])
        case ("clear every scope",):
            state.clear()
        case ("records",):
            return sorted((m.texts[-1], m.importance, m.reinforcements) for m in state.values())
        case "versions", id:
            return state.get(id, Memory()).texts
        case ("recall",):
            return sorted(memory.texts[-1] for memory in state.values() if not memory.is_turn)
        case ("history",):
            return {id for id, memory in state.items() if memory.is_turn}
        case ("stats",):
            return len(state)


def unexplained(calls):
    """None if one scope's calls are linearizable. If not, the call at which the longest attempt stopped."""
    if call := next((call for call in calls if _is_out_of_order(call, calls)), None):
        return call
    # Attempts that suppose fewer failed calls to have taken effect come first, and then the longest.
    seen, order, furthest = set(), count(), None
    attempts = [(0, 1, {}, frozenset(range(len(calls))))]
    while attempts:
        supposed, _, state, left = heapq.heappop(attempts)
        due = min((calls[at] for at in left), key=lambda call: call.ended, default=None)
        if due is None or due.ended == math.inf:
            return None
        if furthest is None or due.ended > furthest.ended:
            furthest = due
        for at in left:
            if (call := calls[at]).began > due.ended:
                continue
            result, failed = expect(after := dict(state), call.action), call.ended == math.inf
            key = frozenset(after.items()), left - {at}
            given = set(call.result or ()) if call.action == ("history",) else call.result
            if (after != state if failed else result == given) and key not in seen:
                seen.add(key)
                heapq.heappush(attempts, (supposed + failed, -next(order), after, left - {at}))
    return furthest


def _is_out_of_order(read, calls):
    """Turns whose calls overlapped may come in either order, but each answer follows its message."""
    if read.action != ("history",) or not read.result:
        return False
    recorded = {call.action[1:]: call for call in calls if call.action[0] == "record"}
    turns = [recorded.get(pair) for pair in zip(read.result[::2], read.result[1::2], strict=False)]
    return None in turns or any(later.ended < earlier.began for earlier, later in combinations(turns, 2))


def _delete(state, ids):
    return sum(state.pop(id, None) is not None for id in ids)


def _chat(memory, scope):
    return memory.conversation(scope=scope, session=SESSION, history_budget=100_000, on_error="raise")
