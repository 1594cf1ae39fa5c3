"""Acting on a user's request to forget something, in the same commit as the turn that holds it."""

from collections.abc import Sequence
from typing import Final
from weakref import WeakKeyDictionary

from tiered_memory.conversation.history import Transcript
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine, Snapshot, deleting
from tiered_memory.engine import operations as ops
from tiered_memory.entry import Entry, Statement
from tiered_memory.profile.forgetting import Loss
from tiered_memory.profile.known import is_message
from tiered_memory.profile.removal import Take
from tiered_memory.reading.reader import SURE
from tiered_memory.threads import Latest

FORGOTTEN: Final = "What the user has just asked you to forget is now out of your memory."
NOT_FOUND: Final = "The user has just asked you to forget something. Your memory holds nothing about it."
REFUSED: Final = (
    "The user has just asked you to forget something. This chat cannot do that: nothing was forgotten."
)

# A deleted request leaves no trace, and "forget that", recorded twice, must not take a second exchange.
_obeyed: Final[WeakKeyDictionary[Engine, Latest[bool]]] = WeakKeyDictionary()


def foreseen(chat: Transcript, message: Said, before: str) -> tuple[str, list[str]]:
    """What the model must be told before it replies, and the memories that it may no longer see."""
    if not (requests := _requests(chat, [message], before)):
        return "", []
    if chat.config.on_forget == "ignore" or not chat.config.remember:
        return REFUSED, []
    ids = [entry.id for entry in _loss(chat, chat.snapshot, requests, before).entries]
    return FORGOTTEN if ids else NOT_FOUND, ids


def commit_turn(
    chat: Transcript, changes: Sequence[ops.Operation], turn: Sequence[Said], before: str
) -> list[Entry]:
    """Commit the operations that store a live turn. Returns the entries that they wrote."""
    engine, on_forget = chat.engine, chat.config.on_forget
    if on_forget == "ignore" or not (requests := _requests(chat, turn, before)):
        return engine.commit(chat.address, changes)
    obeyed = _obeyed.setdefault(engine, Latest())
    new = [
        (said, request) for said, request in requests if not obeyed.get((chat.address, said.id, said.text))
    ]
    # The request names what it is about, and so may the answer. Others' words in the turn are spared.
    speakers = {said.speaker for said, _ in requests}
    own = [said.id for said in turn if said.id and (said.role != "user" or said.speaker in speakers)]

    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        loss = _loss(chat, snapshot, new, before)
        facts = frozenset[str]().union(*(take.facts for take in loss.sure.values()))
        takes = [
            *(take for take in loss.sure.values() if take.id not in own),
            *(Take(id, facts, True) for id in own),
        ]
        if on_forget == "delete":
            return [*changes, *deleting.cutting(takes)]
        return [*changes, *deleting.withholding(takes, deleting.last_day(snapshot))]

    engine.known(chat.address, in_chat=True)
    commit = engine.apply(chat.address, plan)
    for said, _ in new if on_forget == "delete" else ():
        obeyed.add((chat.address, said.id, said.text), True)
    return [
        entry
        for change, entry in commit.done
        if commit.changed[entry.id] and not isinstance(change, ops.Amend)
    ]


def _requests(chat: Transcript, turn: Sequence[Said], before: str) -> list[tuple[Said, Statement]]:
    return [
        (said, statement)
        for said in turn
        if said.role == "user"
        for statement in chat.engine.options.reader.read(said.text, before)
        if statement.kind.startswith("forget") and statement.confidence >= SURE
    ]


def _loss(
    chat: Transcript, snapshot: Snapshot, requests: Sequence[tuple[Said, Statement]], before: str
) -> Loss:
    """The speakers' own exchanges, and what models and tools made of them. The application's are spared."""
    speakers = {said.speaker or "user" for said, _ in requests}

    def may_take(entry: Entry) -> bool:
        # A user's turns are theirs even if the application stored them, but its notes about them are not.
        is_theirs = is_message(entry) or entry.voice in ("assistant", "tool") or entry.origin == "chat"
        return is_theirs and (entry.voice != "user" or entry.speaker in speakers)

    loss = deleting.loss_in(chat.engine, snapshot, may_take)
    for said, request in requests:
        if request.kind == "forget_all":
            loss.take_everything()
        elif request.kind == "forget_last":
            loss.take_last(said.speaker or "user", chat.session, before)
        else:
            for topic in request.keys or [said.text[request.start : request.end]]:
                deleting.take_topic(chat.engine, snapshot, loss, topic, may_take)
    loss.make_sure()
    return loss
