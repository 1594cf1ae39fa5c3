"""Acting on a user's request to forget something, in the same commit as the turn that holds it."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Literal, TypeAlias
from weakref import WeakKeyDictionary

from tiered_memory.engine import Engine, Snapshot, operations
from tiered_memory.entry import Address, Entry, voice_of
from tiered_memory.facts.forgetting import ForgetRequest, request_to_forget
from tiered_memory.knowing.exchanges import exchanges, with_replies
from tiered_memory.knowing.forgetting import current
from tiered_memory.knowing.topics import about
from tiered_memory.notes import Note

OnForget: TypeAlias = Literal["withhold", "delete", "ignore"]

# A deleted request leaves no trace, and "forget that", recorded twice, must not take a second exchange.
_obeyed: Final[WeakKeyDictionary[Engine, deque[tuple[Address, str | None]]]] = WeakKeyDictionary()
_REQUESTS_KEPT: Final = 1_000


def commit_turn(
    engine: Engine, address: Address, changes: Sequence[operations.Operation], on_forget: OnForget
) -> list[Entry]:
    """Commit the operations that store a live turn. Returns the turn's entries that were stored."""
    started = time.perf_counter()
    turn = [change for change in changes if isinstance(change, operations.Remember)]
    requests = [] if on_forget == "ignore" else _requests(engine, turn)
    if not requests:
        return engine.commit(address, changes)

    snapshot, obeyed = engine.snapshot(address), _obeyed.setdefault(engine, deque(maxlen=_REQUESTS_KEPT))
    new = [(note, request) for note, request in requests if (address, note.id) not in obeyed]
    taken = {entry.id: None for note, request in new for entry in _meant(engine, snapshot, note, request)}
    # The request names what it is about, and so may the answer. Others' words in the turn are spared.
    speakers = {note.speaker for note, _ in requests}
    asked = {change.note.id for change in turn if not _is_user(change) or change.note.speaker in speakers}

    def is_request(change: operations.Operation) -> bool:
        return isinstance(change, operations.Remember) and change.note.id in asked

    if on_forget == "delete":
        written = engine.commit(
            address,
            [*(change for change in changes if not is_request(change)), *map(operations.Delete, taken)],
        )
        obeyed.extend((address, note.id) for note, _ in new)
    else:
        marked = [_withheld(change) if is_request(change) else change for change in changes]
        written = engine.commit(
            address, [*marked, *(operations.Mark(id, {"withheld": True}) for id in taken)]
        )
        engine.report("withhold", address, [e.id for e in written if e.withheld], started, if_any=True)
    return [entry for entry in written if entry.id not in taken]


def _requests(engine: Engine, turn: Sequence[operations.Remember]) -> list[tuple[Note, ForgetRequest]]:
    said = (change.note for change in turn if _is_user(change))
    return [
        (note, found) for note in said if (found := request_to_forget(note.text, engine.options.embedder))
    ]


def _is_user(change: operations.Remember) -> bool:
    return voice_of(change.note.speaker, change.marks.get("role")) == "user"


def _withheld(change: operations.Operation) -> operations.Operation:
    assert isinstance(change, operations.Remember)
    return replace(change, marks={**change.marks, "withheld": True})


def _meant(engine: Engine, snapshot: Snapshot, note: Note, request: ForgetRequest) -> list[Entry]:
    """The speaker's own exchanges, and what models and tools made of them. The application's are spared."""
    entries = current(snapshot)
    own = [exchange for exchange in exchanges(entries) if exchange.said_by(note.speaker)]
    if request.kind == "previous":
        in_session = [exchange for exchange in own if exchange.messages[0].session == note.session]
        meant = [message for exchange in in_session[-1:] for message in exchange.said_by(note.speaker)]
        # The model may have saved it with its tool.
        saved = [entry for entry in entries if _is_by_product(entry)]
        ids = {message.id for message in meant}
        ids |= {id for said in meant if saved for id in about(engine, snapshot, said.text, saved)}
    else:
        candidates = [entry for each in own for entry in (*each.said_by(note.speaker), *each.replies)]
        candidates += [entry for entry in entries if _is_by_product(entry)]
        everything = request.kind == "everything"
        ids = {e.id for e in candidates} if everything else about(engine, snapshot, request.topic, candidates)
    return with_replies(entries, ids)


def _is_by_product(entry: Entry) -> bool:
    """A model's own note, or a tool's result. A learned fact follows the turn that it came from instead."""
    return (entry.by_model and not entry.source) or entry.voice == "tool"
