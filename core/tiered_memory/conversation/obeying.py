"""Acting on a user's request to forget something, in the same commit as the turn that holds it."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple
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

_ASKED: Final = "The user has just asked you to forget something. "
FORGOTTEN: Final = _ASKED + "What they had told you of it is now forgotten."
NOT_FOUND: Final = _ASKED + "You remember nothing that they told you of it."
REFUSED: Final = _ASKED + "This chat cannot do that: nothing was forgotten."

# A deleted request leaves no trace, and "forget that", recorded twice, must not take a second exchange.
_obeyed: Final[WeakKeyDictionary[Engine, Latest[bool]]] = WeakKeyDictionary()


class Foreseen(NamedTuple):
    """What the model must be told before it replies, and the memories that it may no longer see."""

    notice: str = ""
    ids: Collection[str] = ()


class _Request(NamedTuple):
    message: Said
    kind: str
    topics: list[str]
    meant: list[tuple[Said, Statement]]  # what its speaker said earlier in the same turn, and it covers


def foreseen(chat: Transcript, asked: Sequence[Said], before: str, own: Collection[str] = ()) -> Foreseen:
    """`own` has the ids of the stored turn that this one takes the place of."""
    if not (requests := _requests(chat, asked, before)):
        return Foreseen()
    if chat.config.on_forget == "ignore" or not chat.config.remember:
        return Foreseen(REFUSED)
    ids = set(_loss(chat, chat.engine.known(chat.address, in_chat=True), requests, before, own).sure)
    return Foreseen(FORGOTTEN if ids or any(request.meant for request in requests) else NOT_FOUND, ids)


def commit_turn(
    chat: Transcript, changes: Sequence[ops.Operation], turn: Sequence[Said], before: str
) -> list[Entry]:
    """Commit the operations that store a live turn. Returns the entries that they wrote."""
    engine, on_forget = chat.engine, chat.config.on_forget
    if on_forget == "ignore" or not (requests := _requests(chat, turn, before)):
        return engine.commit(chat.address, changes)
    obeyed = _obeyed.setdefault(engine, Latest())
    new = [request for request in requests if not obeyed.get((chat.address, request.message[:4]))]
    # The request names what it is about, and so may the answer. Others' words in the turn are spared.
    speakers = {request.message.speaker for request in requests}
    own = {said.id: said for said in turn if said.id and (said.role != "user" or said.speaker in speakers)}

    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        takes = list(_loss(chat, snapshot, new, before, own).sure.values())
        facts = frozenset(fact for take in takes for fact in take.facts)
        for id, message in own.items():
            starts = frozenset(
                s.start for request in requests for said, s in request.meant if said is message
            )
            takes.append(Take(id, facts, True, starts=starts))
        if on_forget == "delete":
            return [*changes, *deleting.cutting(takes)]
        return [*changes, *deleting.withholding(takes, deleting.last_day(snapshot))]

    engine.known(chat.address, in_chat=True)
    commit = engine.apply(chat.address, plan)
    for request in new if on_forget == "delete" else ():
        obeyed.add((chat.address, request.message[:4]), True)
    return [entry for op, entry in commit.done if commit.changed[entry.id] and not isinstance(op, ops.Amend)]


def _requests(chat: Transcript, turn: Sequence[Said], before: str) -> list[_Request]:
    """A fact that follows a request is news, and stays. One that comes before it may be what it means."""
    reader, found, stated = chat.engine.options.reader, [], list[tuple[Said, Statement]]()
    for message in (said for said in turn if said.role == "user"):
        for said in (said for said in reader.read(message.text, before) if said.confidence >= SURE):
            meant = [(m, s) for m, s in stated if m.speaker == message.speaker]
            if said.kind == "forget":
                topics = [*said.keys] or [_words(message, said)]
                meant = [
                    each for each in meant if any(reader.concerns(t, _words(*each)) >= SURE for t in topics)
                ]
                found.append(_Request(message, said.kind, topics, meant))
            elif said.kind.startswith("forget"):
                found.append(_Request(message, said.kind, [_words(*each) for each in meant], meant))
            elif said.kind != "secret":
                stated.append((message, said))
    return found


def _words(message: Said, said: Statement) -> str:
    return message.text[said.start : said.end]


def _loss(
    chat: Transcript, snapshot: Snapshot, requests: Sequence[_Request], before: str, own: Collection[str]
) -> Loss:
    """The speakers' own exchanges, and what models and tools made of them. The application's are spared."""
    speakers = {request.message.speaker or "user" for request in requests}

    def may_take(entry: Entry) -> bool:
        # A user's turns are theirs even if the application stored them, but its notes about them are not.
        is_chats = is_message(entry) or entry.voice in ("assistant", "tool") or entry.origin == "chat"
        source = snapshot.profile.chat.get(entry.source or "", entry)
        return is_chats and entry.id not in own and (source.voice != "user" or source.speaker in speakers)

    loss = deleting.loss_in(chat.engine, snapshot, may_take)
    for message, kind, topics, _ in requests:
        if kind == "forget_all":
            loss.take_everything()
        elif not topics:
            loss.take_last(message.speaker or "user", chat.session, before)
        for topic in topics:
            deleting.take_topic(chat.engine, snapshot, loss, topic, may_take)
    loss.make_sure()
    return loss
