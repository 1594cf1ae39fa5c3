"""Storing a turn once: what the users said, and the answer that they ended with."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count, takewhile
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.conversation.history import Transcript, is_form_of
from tiered_memory.conversation.learning import learn_later
from tiered_memory.conversation.obeying import commit_turn
from tiered_memory.conversation.observations import clipped, default_importance, is_worth_keeping
from tiered_memory.conversation.receipts import Receipt, Receipts
from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.turns import Said, Turn, as_turns
from tiered_memory.engine.operations import Delete, IfAbsent, IfPresent, Operation, Remember, Rewrite
from tiered_memory.entry import Entry, digest
from tiered_memory.errors import MemoryRefusedError
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.records import Tier


def record(
    chat: Transcript,
    receipts: Receipts,
    turn: Turn,
    earlier: Turn | None,
    results: Sequence[Said] = (),
    shown: Sequence[Said] = (),
) -> tuple[list[Entry], Receipt | None]:
    """`earlier` is the stored turn that it replaces, and `results` are those of the tools that succeeded.

    `shown` is the history, if the caller keeps it.
    """
    typed, engine, config = turn.cleaned(), chat.engine, chat.config
    for said in typed.messages:
        arguments.any_text("message" if said.role == "user" else "answer", said.text)
    told, before = answered(chat, shown, earlier)
    safe = without_secrets(engine, [*typed.messages, *results, *turn.steps], before, chat.key)
    size = len(typed.messages)
    key = (turn.asked[-1].id if turn.asked else None) or uuid4().hex
    new = [_identified(chat, said, key, earlier) for said in safe[:size]]
    if not config.remember:
        engine.transcripts.extend(chat.key, chat.snapshot.cleared, new)
        return [], None
    observe(chat, safe[size : size + len(results)])
    saving = {said.id: op for said in new if (op := _remembering(chat, said, told if said is new[0] else ""))}
    stored = Turn([said._replace(text=saving[said.id].note.text) for said in new if said.id in saving])
    changes: list[Operation]
    if earlier is None:
        changes = [op for id in stored.ids if not chat.entry(id) for op in (IfAbsent(id), saving[id])]
    elif _is_edit(chat, receipts, typed, stored, earlier, key):
        changes = _replacing(chat, earlier, stored, saving)
    elif _takes_answer(chat, receipts, typed, stored, earlier):
        stored = Turn([*earlier.asked, stored.messages[-1]])
        changes = _replacing(chat, earlier, stored, saving)
    else:
        changes, stored = [], earlier
    changed = {op.note.id for op in changes if isinstance(op, Remember)}
    changed |= {op.id for op in changes if isinstance(op, Rewrite)}
    is_asked_anew = any(said.id in changed for said in stored.asked)
    done = commit_turn(chat, changes, stored.messages if is_asked_anew else [], before) if changes else []
    written = list({entry.id: entry for entry in done if entry.id in saving}.values())
    if config.llm:
        learn_later(engine, config.llm, chat.address, written)
    # Scratch goes with nobody asking, which is no reason to cut a thread.
    lasts = stored.ids and config.remember_tier is not Tier.WORKING
    return written, receipts.issue(typed, stored) if lasts else None


def answered(chat: Transcript, shown: Sequence[Said], earlier: Turn | None) -> tuple[str, str]:
    """The last reply in a history that the caller keeps, and that or else the last one that is stored."""
    told = without_secrets(chat.engine, [_last(shown).answer or Said("assistant", "")], chat=chat.key)[0].text
    return told, told or chat.last_reply(earlier)


def observe(chat: Transcript, results: Sequence[Said]) -> list[Entry]:
    """Keep tools' results, which hold no secrets by now, in working memory."""
    saving, importance = [], chat.config.importance or default_importance
    for result in results:
        if is_worth_keeping(tool := result.speaker or "unknown", text := clipped(result.text)):
            fields = dict(text=text, id=digest(chat.session, tool, text), importance=importance(tool, text))
            source = dict(tier=Tier.WORKING, speaker=f"tool:{tool}", metadata={"source": tool})
            note = _allowed(chat, **fields, **source)
            saving += [Remember(note)] if note else []
    return chat.engine.commit(chat.address, saving) if saving else []


def replaced_by(
    chat: Transcript, receipts: Receipts, asked: Sequence[Said], before: Sequence[Said] | None
) -> Turn | None:
    """The stored turn that this question edits or regenerates, or that another agent has already answered.

    It is known by the id of the user's message. Failing that, it is the session's last turn, if that has the
    same question and the caller's history, `before`, stops just short of it.
    """

    def stored(key: str | None, role: str = "user") -> Said | None:
        return chat.said(digest(chat.session, key, role), withheld=True) if key else None

    key = asked[-1].id if asked else None
    if (answer := stored(key, "assistant")) or stored(key):
        numbered = takewhile(bool, (stored(digest(key, number)) for number in count()))
        found = filter(None, (*numbered, *(stored(said.id) for said in asked), answer))
        return Turn(list(dict.fromkeys(found)))
    if before is None or not chat.turns or not _asks(last := chat.turns[-1], Turn(asked).cleaned()):
        return None
    shown = _last(receipts.revised(before))
    if not shown.asked:
        return last if len(chat.turns) == 1 else None
    if len(chat.turns) < 2 or not _asks(chat.turns[-2], shown):
        return None
    # If the user said the same twice in a row, only the answers tell which turn the history ends with.
    is_left_out = is_form_of(chat.turns[-2].reply, shown.reply) and not is_form_of(last.reply, shown.reply)
    return last if is_left_out or not _asks(last, shown) else None


def follow_edit(chat: Transcript, receipts: Receipts, before: Sequence[Said]) -> None:
    """If the caller's history ends with the session's last turn but another answer, store that answer."""
    shown = _last(receipts.revised(as_turns(before)[-1].messages))
    if not (chat.turns and (last := chat.turns[-1]).answer and _asks(last, shown) and shown.reply):
        return
    is_known = any(_asks(turn, shown) and is_form_of(turn.reply, shown.reply) for turn in chat.turns)
    # An answer that has only gained words may be the one from which they were cut.
    is_uncut = _words(last.reply) <= _words(shown.reply)
    if not (is_known or is_uncut or shown.reply.endswith(("…]", "…", "..."))):
        record(chat, receipts, shown, last)


def _is_edit(chat: Transcript, receipts: Receipts, typed: Turn, new: Turn, old: Turn, key: str) -> bool:
    """Whether the user changed the question. The store's may differ because it was cut or corrected."""
    has_its_id = any(digest(chat.session, key, role) in old.ids for role in ("user", "assistant"))
    at_first = [chat.snapshot.get(id)[0].text for id in Turn(old.asked).ids]
    is_repeat = receipts.latest(old).question == receipts.hashes(typed)[0]
    is_repeat = is_repeat or at_first == [said.text for said in new.asked]
    return has_its_id and not is_repeat and new.question != old.question


def _takes_answer(chat: Transcript, receipts: Receipts, typed: Turn, new: Turn, old: Turn) -> bool:
    """Answering again never undoes a cut, a correction or a request to forget."""
    is_intact = new.question == old.question or is_form_of(old.question, typed.question)
    is_touched = any(len(held) > 1 or held[-1].withheld for held in map(chat.snapshot.get, old.ids))
    is_repeat = receipts.latest(old).turn == receipts.hashes(typed)[1]
    return bool(new.answer) and is_intact and not is_touched and not is_repeat


def _replacing(chat: Transcript, old: Turn, new: Turn, saving: dict[str | None, Remember]) -> list[Operation]:
    """A `Rewrite` of each message whose words differ. A withheld turn, or one of others, is stored afresh."""
    speakers = [[(said.id, said.speaker) for said in turn.asked] for turn in (old, new)]
    if speakers[0] != speakers[1] or not all(map(chat.said, old.ids)):
        return [*map(Delete, old.ids), *saving.values()]
    held = {said.id: said.text for said in old.messages}
    changes: list[Operation] = [*map(IfPresent, old.ids), *map(Delete, {*old.ids} - {*new.ids})]
    for id, said in zip(new.ids, new.messages, strict=True):
        if id not in held:
            changes += IfAbsent(id), saving[id]
        elif held[id] != said.text:
            changes.append(Rewrite(id, said.text))
    return changes


def _identified(chat: Transcript, said: Said, key: str, earlier: Turn | None) -> Said:
    """With the id of its memory, which follows from the message's own. `key` is the last question's."""
    if said.role == "assistant":
        old = earlier and earlier.answer
        return Said(said.role, said.text, id=old.id if old else digest(chat.session, key, said.role))
    return Said(said.role, said.text, said.speaker, digest(chat.session, said.id or uuid4().hex, said.role))


def _remembering(chat: Transcript, said: Said, before: str) -> Remember | None:
    fields = dict(text=said.text, speaker=said.speaker or said.role, tier=chat.config.remember_tier)
    note = _allowed(chat, id=said.id, **fields)
    return Remember(note, {"role": "user"} if said.speaker else {}, before or None) if note else None


def _allowed(chat: Transcript, **fields: object) -> Note | None:
    """None if `before_write` refuses it: that is its job, and no reason to fail the chat."""
    with suppress(MemoryRefusedError):
        note = as_note(fields | {"scope": chat.address.scope, "session": chat.session})
        return screen(note, chat.engine.options.before_write)
    return None


def _last(messages: Sequence[Said]) -> Turn:
    return as_turns(messages)[-1].cleaned() if messages else Turn([])


def _asks(stored: Turn, typed: Turn) -> bool:
    return bool(stored.asked) and is_form_of(stored.question, typed.question)


def _words(text: str) -> set[str]:
    return {"".join(filter(str.isalnum, word)) for word in text.split()}
